//! The names that a program's or library's file has for its addresses.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use luge_format::binary::Binary;
use luge_format::process::Loaded;
use luge_format::symbol::compiled_name;
use luge_format::xray;
use rustc_hash::FxHashMap;

use crate::Error;

const NOT_ELF: &str =
    "is not a whole Linux program, library or debug file; give one that is not stripped";

/// The name that users see for a function that the compiler gave sleds, or for an import.
pub(crate) fn demangle(symbol: &str) -> String {
    compiled_name(symbol, &|it| cpp_demangle::Symbol::new(it).ok()?.demangle().ok())
}

pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// A trace may name any path, and a pipe's would block.
fn open_regular(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok()).flatten()
}

pub(crate) struct Symbols {
    pub path: PathBuf,
    /// As [`xray::identity`] has it.
    pub identity: String,
    /// In order of link address, with their symbols.
    functions: Vec<(Range<u64>, String)>,
    /// How many of them have each name.
    uses: OnceLock<FxHashMap<String, usize>>,
}

impl Symbols {
    /// Those of the file at `path`, or of its debug file.
    pub fn of(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(|cause| Error::Read { path: path.into(), cause })?;
        let binary =
            Binary::new(file).ok_or(Error::Binary { path: path.into(), problem: NOT_ELF })?;
        let real_path = path.canonicalize().unwrap_or_else(|_| path.into());
        let (mut binary, mut functions) =
            (binary.with_symbols(&real_path, &open_regular), Vec::new());
        binary.symbols(&mut |symbol| {
            if symbol.is_function {
                functions.push((symbol.range, String::from_utf8_lossy(symbol.name).into_owned()));
            }
        });
        // Of several for one function, the last is the best.
        functions.reverse();
        functions.sort_by_key(|it| it.0.start);
        functions.dedup_by_key(|it| it.0.start);
        let identity = xray::identity(&binary.build_id(), &file_name(path));
        Ok(Self { path: path.into(), identity, functions, uses: OnceLock::new() })
    }

    /// The function that holds a link address.
    pub fn name_at(&self, address: u64) -> Option<String> {
        let before = &self.functions[..self.functions.partition_point(|it| it.0.start <= address)];
        before.last().filter(|it| it.0.contains(&address)).map(|it| demangle(&it.1))
    }

    /// The same, with the address added if others have that name. A recording that knew only their
    /// addresses has counted their times apart, and where they nest, the sum would be too much.
    pub fn unique_name_at(&self, address: u64) -> Option<String> {
        let uses = self.uses.get_or_init(|| {
            let mut uses = FxHashMap::default();
            self.functions.iter().for_each(|it| *uses.entry(demangle(&it.1)).or_default() += 1);
            uses
        });
        self.name_at(address)
            .map(|name| if uses[&name] > 1 { format!("{name}@{address:#x}") } else { name })
    }
}

/// Names the callers of imports, from the files that were given or else from those that were loaded.
pub(crate) struct Callers<'a> {
    given: &'a [Symbols],
    found: FxHashMap<String, Option<Symbols>>,
}

pub(crate) fn identity_of(object: &Loaded) -> String {
    xray::identity(&object.build_id, &file_name(object.path.as_ref()))
}

impl<'a> Callers<'a> {
    pub fn new(given: &'a [Symbols]) -> Self {
        Self { given, found: FxHashMap::default() }
    }

    /// The function that made the call which returns to `address`, among a process's `objects`.
    pub fn name(&mut self, objects: &[Loaded], address: u64) -> String {
        // A call may be its function's last instruction.
        let call = address.wrapping_sub(1);
        let Some(object) = objects.iter().find(|it| it.code.contains(&call)) else {
            return format!("{address:#x}");
        };
        let (identity, path) = (identity_of(object), Path::new(&object.path));
        // With no build id, the file that is there now may be another.
        let in_place = || {
            let symbols =
                (path.is_file() && !object.build_id.is_empty()).then(|| Symbols::of(path));
            symbols?.ok().filter(|it| it.identity == identity)
        };
        let given = self.given.iter().find(|it| it.identity == identity);
        let symbols =
            given.or_else(|| self.found.entry(identity.clone()).or_insert_with(in_place).as_ref());
        let name = symbols.and_then(|it| it.name_at(call.wrapping_sub(object.bias)));
        name.unwrap_or_else(|| {
            xray::address_name(&file_name(path), address.wrapping_sub(object.bias))
        })
    }
}
