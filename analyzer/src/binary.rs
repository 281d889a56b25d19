//! The functions that a program or library has sleds in.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::path::Path;

use luge_format::filter::Filter;
use luge_format::function::Function;
use luge_format::sites::{self, Image};
use object::elf::{FileHeader64, PF_W, PT_LOAD, PT_NOTE};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache};
use serde::Serialize;

use crate::table::Table;
use crate::{Error, SCHEMA};

const NOT_ELF: &str = "is not a 64-bit Linux program or shared library; give the built file, such \
                       as `target/release/NAME`";
const NO_SLEDS: &str = "has no sleds; put `#[luge::instrument_sled]` on the functions to trace, \
                        and build it for x86-64 Linux without `--cfg luge_off`";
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
    /// Its source file.
    pub file: String,
    /// The line of its name.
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

/// Each function with the number of its sleds, or what is wrong with the file.
fn read(file: &ReadCache<File>) -> Result<Vec<(Function<'_>, usize)>, &'static str> {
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
    let mut functions = BTreeMap::new();
    for note in
        of_kind(PT_NOTE)?.into_iter().flat_map(|(address, bytes)| sites::notes(bytes, address))
    {
        if note.is_newer_table() {
            return Err(NEWER);
        }
        if note.kind == sites::SITES_NOTE {
            for site in sites::table(&note, &image).ok_or(DAMAGED)? {
                let function = site.and_then(|site| site.function(&image)).ok_or(DAMAGED)?;
                let (known, sleds) = functions.entry(function.symbol).or_insert((function, 0));
                *known = if known.detail.is_empty() { function } else { *known };
                *sleds += 1;
            }
        }
    }
    match (headers.is_empty(), functions.is_empty()) {
        (true, _) => Err(NOT_ELF),
        (_, true) => Err(NO_SLEDS),
        _ => Ok(functions.into_values().collect()),
    }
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
        let found = read(&file).map_err(|problem| Error::Binary { path: path.into(), problem })?;
        Ok(Self::of_functions(found))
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
            table.push([it.sleds.to_string(), format!("{}:{}", it.file, it.line), it.name.clone()]);
        }
        table.write(f)
    }
}
