//! The functions that a program or library has sleds in.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::path::Path;

use luge_format::binary::Binary;
use luge_format::filter::Filter;
use luge_format::function::{Function, Origin};
use luge_format::sites::{self, Image, Site};
use luge_format::xray;
use object::elf::{FileHeader64, PF_W, PT_LOAD, PT_NOTE};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache};
use serde::Serialize;

use crate::symbols::{Symbols, file_name};
use crate::table::Table;
use crate::{Error, SCHEMA};

const NOT_ELF: &str = "is not a 64-bit Linux program or shared library; give the built file, such \
                       as `target/release/NAME`";
const NO_SLEDS: &str = "has no sleds; put `#[luge::instrument_sled]` on the functions to trace or use \
                        `luge build`, and build it for x86-64 Linux without `--cfg luge_off`";
const NEWER: &str = "has sleds from a later luge; install a newer `luge` command";
const DAMAGED: &str = "is cut off or damaged; build it again";

/// What can be traced in one binary. It displays as a table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Listing {
    schema: u32,
    /// In order of name.
    pub functions: Vec<ListedFunction>,
}

/// One function of a [`Listing`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ListedFunction {
    /// The name that globs match and reports show.
    pub name: String,
    /// Its source file; if the compiler gave it its sleds, its program or library.
    pub file: String,
    /// The line of its name; zero if that is not known.
    pub line: u32,
    /// How many sleds it has, in all its inlined and generic copies.
    pub sleds: usize,
    /// Whether it is traced poll by poll.
    #[serde(rename = "async")]
    pub is_async: bool,
    /// The names of the values that it records on entry.
    pub args: Vec<String>,
    /// The names of the values that it records on return.
    pub results: Vec<String>,
}

/// The read-only segments of a file, by link address.
struct Segments<'a>(Vec<(u64, &'a [u8])>);

impl<'a> Image<'a> for Segments<'a> {
    fn bytes_at(&self, address: u64) -> Option<&'a [u8]> {
        self.0.iter().find_map(|&(start, bytes)| {
            bytes
                .get(usize::try_from(address.checked_sub(start)?).ok()?..)
                .filter(|it| !it.is_empty())
        })
    }
}

/// Each of the attribute's sleds with its function, or what is wrong with the file.
pub(crate) fn attribute_sleds(
    file: &ReadCache<File>,
) -> Result<Vec<(Site, Function<'_>)>, &'static str> {
    let header =
        FileHeader64::<LE>::parse(file).ok().filter(|it| it.endian().is_ok()).ok_or(NOT_ELF)?;
    let headers = header.program_headers(LE, file).map_err(|_| DAMAGED)?;
    let of_kind = |kind| {
        let wanted =
            headers.iter().filter(|it| it.p_type(LE) == kind && !it.p_flags(LE).contains(PF_W));
        let segments =
            wanted.map(|it| Ok((it.p_vaddr(LE), it.data(LE, file).map_err(|()| DAMAGED)?)));
        segments.collect::<Result<Vec<_>, &str>>()
    };
    let image = Segments(of_kind(PT_LOAD)?);
    let mut sleds = Vec::new();
    for note in
        of_kind(PT_NOTE)?.into_iter().flat_map(|(address, bytes)| sites::notes(bytes, address))
    {
        if note.is_newer_table() {
            return Err(NEWER);
        }
        if note.kind == sites::SITES_NOTE {
            for site in sites::table(&note, &image).ok_or(DAMAGED)? {
                sleds.push(
                    site.and_then(|site| Some((site, site.function(&image)?))).ok_or(DAMAGED)?,
                );
            }
        }
    }
    if headers.is_empty() { Err(NOT_ELF) } else { Ok(sleds) }
}

/// The sleds that the compiler left in the file at `path`.
pub(crate) fn compiled_sleds(path: &Path) -> Option<Vec<xray::Sled>> {
    let mut binary = Binary::new(File::open(path).ok()?)?;
    let address = binary.xray_table()?.start;
    Some(xray::sleds(binary.contents(xray::SECTION)?, address).collect())
}

/// The name of each function that has such sleds, and how many it has.
fn compiled_functions(path: &Path) -> Result<BTreeMap<String, usize>, Error> {
    let (mut functions, Some(sleds)) = (BTreeMap::new(), compiled_sleds(path)) else {
        return Ok(BTreeMap::new());
    };
    let symbols = Symbols::of(path)?;
    for sleds in sleds.chunk_by(|a, b| a.function == b.function) {
        let start = sleds[0].function;
        let name =
            symbols.name_at(start).unwrap_or_else(|| xray::address_name(&file_name(path), start));
        *functions.entry(name).or_default() += sleds.len();
    }
    Ok(functions)
}

impl Listing {
    /// Lists the binary at `path`, which may be stripped. It is not run.
    ///
    /// # Errors
    /// If it cannot be read, is not a binary, or has no sleds.
    pub fn of(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let file = File::open(path).map_err(|cause| Error::Read { path: path.into(), cause })?;
        let file = ReadCache::new(file);
        let unfit = |problem| Error::Binary { path: path.into(), problem };
        let mut found = BTreeMap::new();
        for (_, function) in attribute_sleds(&file).map_err(unfit)? {
            let (known, sleds) = found.entry(function.symbol).or_insert((function, 0));
            *known = if known.detail.is_empty() { function } else { *known };
            *sleds += 1;
        }
        let (mut compiled, file) = (compiled_functions(path)?, file_name(path));
        found.values().for_each(|(function, _)| _ = compiled.remove(&function.name()));
        let compiled = compiled.iter().map(|(name, &sleds)| {
            let (symbol, detail) = (name.as_bytes(), file.as_bytes());
            (Function { symbol, detail, origin: Origin::Compiler, ..Function::default() }, sleds)
        });
        let found: Vec<_> = found.into_values().chain(compiled).collect();
        if found.is_empty() { Err(unfit(NO_SLEDS)) } else { Ok(Self::of_functions(found)) }
    }

    /// Lists functions that a live process has described, each with the number of its sleds.
    #[doc(hidden)]
    pub fn of_functions(found: Vec<(Function, usize)>) -> Self {
        let describe = |(function, sleds): (Function, usize)| {
            let ([args, results], Function { line, is_async, .. }) =
                (function.value_names(), function);
            ListedFunction {
                name: function.name(),
                file: function.file(),
                line,
                sleds,
                is_async,
                args,
                results,
            }
        };
        let mut functions: Vec<_> = found.into_iter().map(describe).collect();
        functions.sort_by(|a, b| (&a.name, &a.file, a.line).cmp(&(&b.name, &b.file, b.line)));
        Self { schema: SCHEMA, functions }
    }

    /// Keeps the functions that a recording with these globs would trace.
    ///
    /// # Errors
    /// If an `only` glob matches nothing.
    pub fn filter(mut self, only: &[String], skip: &[String]) -> Result<Self, Error> {
        let filter = Filter::new(only, skip);
        let misses = filter.misses(self.functions.iter().map(|function| function.name.as_str()));
        if let Some((_, miss)) = misses.into_iter().next() {
            return Err(Error::NoMatch(miss));
        }
        self.functions.retain(|function| filter.takes(&function.name));
        Ok(self)
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut table = Table::new(&["sleds", "source", "function"], &["sleds", "source"]);
        for it in &self.functions {
            let source =
                if it.line == 0 { it.file.clone() } else { format!("{}:{}", it.file, it.line) };
            table.push([it.sleds.to_string(), source, it.name.clone()]);
        }
        table.write(f)
    }
}
