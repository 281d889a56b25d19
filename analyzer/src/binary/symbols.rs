//! The names that a program's or library's file has for its addresses.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use luge_format::binary::Binary;
use luge_format::process::Loaded;
use luge_format::symbol::{Compiled, SourceFile, compiled_name, name_all, split_suffix, with_tag};
use luge_format::xray::{self, Body};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Error;

const NOT_ELF: &str =
    "is not a whole Linux program, library or debug file; give one that is not stripped";

pub(crate) fn demangle_cpp(symbol: &str) -> Option<String> {
    cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok()
}

/// The name of `symbol` by itself, without generic arguments. A note that a recording has added stays.
pub(crate) fn demangle(symbol: &str) -> String {
    let (symbol, suffix) = split_suffix(symbol);
    compiled_name(symbol, &demangle_cpp) + suffix
}

pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// A trace may name any path, and a pipe's would block.
pub(crate) fn open_regular(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok()).flatten()
}

/// One function of a file.
struct Defined {
    /// The function's link addresses.
    range: Range<u64>,
    symbol: String,
    /// The name and the index of the function's [`SourceFile`].
    source_file: Option<(String, usize)>,
    is_weak: bool,
    /// What the function's sleds say it is the body of; `None` if it has no sleds, or the file no table.
    body: Option<Body>,
}

impl Defined {
    fn compiled(&self) -> Compiled<'_> {
        let source_file = self.source_file.as_ref();
        Compiled {
            symbol: &self.symbol,
            source_file: source_file.map(|(name, index)| SourceFile { name, index: *index }),
            is_weak: self.is_weak,
            body: self.body.unwrap_or_default(),
        }
    }
}

/// The names of some of a file's functions.
struct NameTable {
    /// By the link address at which each starts.
    names: FxHashMap<u64, String>,
    /// The names that several copies of a function have.
    shared: FxHashSet<String>,
}

impl NameTable {
    fn of(functions: Vec<&Defined>) -> Self {
        let compiled: Vec<_> = functions.iter().map(|it| it.compiled()).collect();
        let named = name_all(&compiled, &demangle_cpp);
        let mut seen = FxHashSet::default();
        let repeats = named.iter().filter(|it| !seen.insert(&it.name));
        let shared = repeats.map(|it| it.name.clone()).collect();
        let starts = functions.iter().map(|it| it.range.start);
        Self { names: starts.zip(named.into_iter().map(|it| it.name)).collect(), shared }
    }
}

pub(crate) struct Symbols {
    pub path: PathBuf,
    /// The build's [`xray::identity`].
    pub identity: String,
    /// In order of link address.
    functions: Vec<Defined>,
    /// The functions that have sleds are named among themselves, as a recording names them.
    with_sleds: OnceLock<NameTable>,
    /// Any other function is named among all.
    all: OnceLock<NameTable>,
}

impl Symbols {
    /// The symbols of the file at `path`, or of its debug file.
    pub fn of(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(|cause| Error::Read { path: path.into(), cause })?;
        let mut binary =
            Binary::new(file).ok_or(Error::Binary { path: path.into(), problem: NOT_ELF })?;
        let table_address = binary.xray_table().unwrap_or_default().start;
        let table = binary.contents(xray::SECTION).unwrap_or_default();
        let instrumented = xray::functions(table, table_address);

        let real_path = path.canonicalize().unwrap_or_else(|_| path.into());
        let (mut binary, mut functions) =
            (binary.with_symbols(&real_path, &open_regular), Vec::new());
        binary.symbols(&mut |symbol| {
            if symbol.is_function {
                let index = instrumented.binary_search_by_key(&symbol.range.start, |it| it.start);
                functions.push(Defined {
                    range: symbol.range,
                    symbol: String::from_utf8_lossy(symbol.name).into(),
                    source_file: symbol.source_file.map(|it| (it.name.into(), it.index)),
                    is_weak: symbol.is_weak,
                    body: index.ok().map(|index| instrumented[index].body),
                });
            }
        });
        // Of several symbols for one function, the last is the best.
        functions.reverse();
        functions.sort_by_key(|it| it.range.start);
        functions.dedup_by_key(|it| it.range.start);
        let identity = xray::identity(&binary.build_id(), &file_name(path));
        let (with_sleds, all) = Default::default();
        Ok(Self { path: path.into(), identity, functions, with_sleds, all })
    }

    /// The name of the function that holds a link address, and the table that has it.
    fn look_up(&self, address: u64) -> Option<(&String, &NameTable)> {
        let end = self.functions.partition_point(|it| it.range.start <= address);
        let function = self.functions[..end].last()?;
        if address != function.range.start && !function.range.contains(&address) {
            return None;
        }
        let table = match function.body {
            Some(_) => self.with_sleds.get_or_init(|| {
                NameTable::of(self.functions.iter().filter(|it| it.body.is_some()).collect())
            }),
            None => self.all.get_or_init(|| NameTable::of(self.functions.iter().collect())),
        };
        Some((table.names.get(&function.range.start)?, table))
    }

    /// The function that holds a link address, by the name that a recording gives it.
    pub fn name_at(&self, address: u64) -> Option<String> {
        self.look_up(address).map(|(name, _)| name.clone())
    }

    /// The name from [`Self::name_at`], tagged with the address if the function has several copies. A
    /// recording that knew only their addresses has timed the copies apart, and where they nest, the sum
    /// would be too much.
    pub fn unique_name_at(&self, address: u64) -> Option<String> {
        let (name, table) = self.look_up(address)?;
        Some(if table.shared.contains(name) { with_tag(name, address) } else { name.clone() })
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
