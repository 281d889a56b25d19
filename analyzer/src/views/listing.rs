//! The functions that a program or library has sleds in, and those that can be probed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::File;
use std::path::Path;

use luge_format::binary::Binary;
use luge_format::filter::{Filter, Glob};
use luge_format::function::{Function, Origin};
use luge_format::symbol::bare_name;
use luge_format::xray::{self, Body};
use object::ReadCache;
use serde::Serialize;

use crate::binary::debug_info::DebugInfo;
use crate::binary::generics::{Instance, merged_names};
use crate::binary::sled_table;
use crate::binary::symbols::{Symbols, file_name};
use crate::binary::{Builds, SourceLine};
use crate::probes::{FunctionSymbol, ProbedFile, Refusal};
use crate::table::Table;
use crate::{Error, SCHEMA, text};

const NO_SLEDS: &str = "has no sleds, and no symbols to probe; list its libraries one by one, or install its debug file. In Rust, put `#[luge::instrument_sled]` on the functions to trace or use \
                        `luge build`, and build it for x86-64 or AArch64 Linux without `--cfg luge_off`. Spans of \
                        `tracing` are listed only by `luge list -p PID`";
const OTHER_TABLE: &str = "has an XRay sled table of a version other than 2, as from before LLVM 11, \
                           which cannot be traced; build it with LLVM 11 or later";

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
    /// The function's source file, or its program or library if the line is not known.
    pub file: String,
    /// The line of the function's name; zero if that is not known.
    pub line: u32,
    /// How many sleds the function has, in all its inlined and generic copies.
    pub sleds: usize,
    /// Whether the function is traced poll by poll.
    #[serde(rename = "async")]
    pub is_async: bool,
    /// Whether the function is async code with the compiler's sleds, each of whose calls is one poll.
    pub counts_polls: bool,
    /// The names of the values that the function records on entry.
    pub args: Vec<String>,
    /// The names of the values that the function records on return.
    pub results: Vec<String>,
    /// For a function without sleds, whether it can be probed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<Probing>,
}

/// Whether a function can be probed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Probing {
    /// The size of the function's code.
    pub bytes: u64,
    /// Whether it can be probed while other threads run, and not only from the program's start.
    pub live: bool,
    /// Why it cannot be probed at all; `None` if it can.
    pub refused: Option<String>,
}

/// Whether the file at `path` has sleds from the compiler in a version that cannot be traced.
fn has_other_table_version(path: &Path) -> bool {
    let Some(mut binary) = File::open(path).ok().and_then(Binary::new) else { return false };
    let table = binary.contents(xray::SECTION).unwrap_or_default();
    xray::entries(table, 0).any(|entry| entry.version() != xray::RELATIVE_VERSION)
}

/// The functions that have the compiler's sleds in the file at `path`, by name.
fn compiled_functions(path: &Path) -> Result<BTreeMap<String, ListedFunction>, Error> {
    let Some(sleds) = sled_table::sleds(path) else { return Ok(BTreeMap::new()) };
    let starts: Vec<_> = sleds.iter().map(|sled| sled.function).collect();
    let lines = DebugInfo::of_file(path).map(|it| it.source_lines(&starts)).unwrap_or_default();
    let (symbols, file) = (Symbols::of(path)?, file_name(path));
    let mut functions = BTreeMap::<_, ListedFunction>::new();
    for sleds in sleds.chunk_by(|a, b| a.function == b.function) {
        let start = sleds[0].function;
        let name = symbols.name_at(start).unwrap_or_else(|| xray::address_name(&file, start));
        let function = Function {
            symbol: name.as_bytes(),
            detail: file.as_bytes(),
            counts_polls: sleds[0].body != Body::Plain,
            origin: Origin::Compiler,
            ..Function::default()
        };
        let copy = ListedFunction::new(&function, sleds.len(), lines.get(&start).cloned());
        functions.entry(name).and_modify(|known| known.sleds += copy.sleds).or_insert(copy);
    }
    Ok(functions)
}

/// The functions of `file` that have no sleds and match any of `globs`.
fn without_sleds(file: &ProbedFile, globs: &[Glob]) -> Vec<ListedFunction> {
    let is_wanted =
        |function: &FunctionSymbol| globs.iter().any(|glob| function.name_for(glob).is_some());
    if !file.functions().iter().any(is_wanted) {
        return Vec::new();
    }
    let all = file.functions().iter().zip(file.detours());
    let wanted =
        Vec::from_iter(all.filter(|(function, detour)| {
            is_wanted(function) && **detour != Err(Refusal::HasSleds)
        }));
    let starts = Vec::from_iter(wanted.iter().map(|(function, _)| function.address));
    let lines =
        DebugInfo::of_file(&file.path).map(|it| it.source_lines(&starts)).unwrap_or_default();
    let (object, mut listed) = (file_name(&file.path), Vec::new());
    for (function, detour) in wanted {
        let (symbol, detail) = (function.name.as_bytes(), object.as_bytes());
        let described =
            Function { symbol, detail, origin: Origin::Compiler, ..Function::default() };
        let probe = Probing {
            bytes: function.size,
            live: detour.as_ref().is_ok_and(|it| it.is_live()),
            refused: detour.as_ref().err().map(|refusal| refusal.reason()),
        };
        let source = lines.get(&function.address).cloned();
        listed.push(ListedFunction {
            probe: Some(probe),
            ..ListedFunction::new(&described, 0, source)
        });
    }
    listed
}

impl ListedFunction {
    fn new(function: &Function, sleds: usize, source: Option<SourceLine>) -> Self {
        let [args, results] = function.value_names();
        let (file, line) = match source {
            Some(source) => (source.file.to_string(), source.line),
            None => (function.file(), function.line),
        };
        let Function { is_async, counts_polls, .. } = *function;
        Self {
            name: function.name(),
            file,
            line,
            sleds,
            is_async,
            counts_polls,
            args,
            results,
            probe: None,
        }
    }

    /// Makes this row stand for another `instance` of the same generic function too.
    fn add_instance(&mut self, instance: &Self) {
        self.sleds += instance.sleds;
        self.counts_polls |= instance.counts_polls;
        if (&self.file, self.line) != (&instance.file, instance.line) {
            (self.file, self.line) = (String::new(), 0);
        }
    }

    /// The function's file and line. For a terminal, a path that leads into a crate starts at the crate's
    /// folder.
    fn source(&self, is_for_terminal: bool) -> String {
        let crate_folder = self.file.rfind("/src/").and_then(|at| self.file[..at].rfind('/'));
        let start = crate_folder.filter(|_| is_for_terminal).map_or(0, |slash| slash + 1);
        let file = &self.file[start..];
        if self.line == 0 { file.into() } else { format!("{file}:{}", self.line) }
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
        let unfit = |problem| Error::Binary { path: path.into(), problem };
        let mut found = BTreeMap::new();
        for (_, function) in sled_table::attribute_sleds(&file).map_err(unfit)? {
            let (known, sleds) = found.entry(function.symbol).or_insert((function, 0));
            *known = if known.detail.is_empty() { function } else { *known };
            *sleds += 1;
        }
        let mut compiled = compiled_functions(path)?;
        let annotated = BTreeSet::from_iter(found.values().map(|(function, _)| function.name()));
        compiled
            .retain(|name, _| !annotated.contains(name) && !annotated.contains(&bare_name(name)));
        let annotated = found.values().map(|(it, sleds)| ListedFunction::new(it, *sleds, None));
        let found: Vec<_> = annotated.chain(compiled.into_values()).collect();
        if found.is_empty() {
            return Err(unfit(if has_other_table_version(path) { OTHER_TABLE } else { NO_SLEDS }));
        }
        Ok(Self::sorted(found))
    }

    /// Adds the functions of `files` that have no sleds and match any of `globs`, with whether each can be probed.
    #[doc(hidden)]
    pub fn with_probes(mut self, files: &[&ProbedFile], globs: &[String]) -> Result<Self, Error> {
        let globs = Vec::from_iter(globs.iter().map(|glob| Glob::new(glob)));
        let all = || files.iter().flat_map(|file| file.functions());
        if let Some(glob) = globs.iter().find(|glob| all().all(|it| it.name_for(glob).is_none())) {
            return Err(Error::NoMatch(glob.explain_miss(all().map(|it| it.name.as_str()))));
        }
        self.functions.extend(files.iter().flat_map(|file| without_sleds(file, &globs)));
        Ok(Self::sorted(self.functions))
    }

    /// Lists functions that a live process has described, each with the number of its sleds.
    #[doc(hidden)]
    pub fn of_functions(found: Vec<(Function, usize)>) -> Self {
        let mut builds = Builds::default();
        let declared: Vec<_> = found.iter().map(|(function, _)| builds.add(function)).collect();
        let lines = builds.look_up(declared.iter(), &[]);
        let mut functions = Vec::new();
        for ((function, sleds), declared) in found.iter().zip(declared) {
            functions.push(ListedFunction::new(function, *sleds, declared.source(&lines)));
        }
        Self::sorted(functions)
    }

    fn sorted(mut functions: Vec<ListedFunction>) -> Self {
        functions.sort_by(|a, b| (&a.name, &a.file, a.line).cmp(&(&b.name, &b.file, b.line)));
        Self { schema: SCHEMA, functions }
    }

    /// Makes all instances of a generic function one, whose name has no generic arguments.
    #[must_use]
    pub fn merge_generics(self) -> Self {
        let mut instances = Vec::new();
        for ListedFunction { name, file, line, .. } in &self.functions {
            let source =
                (*line > 0).then(|| SourceLine { file: file.as_str().into(), line: *line });
            instances.push(Instance { name, lines: Vec::from_iter(source) });
        }
        let (names, mut merged) = (merged_names(&instances), BTreeMap::<_, ListedFunction>::new());
        for (mut function, name) in self.functions.into_iter().zip(names) {
            function.name = name;
            let known = merged.entry(function.name.clone());
            known.and_modify(|known| known.add_instance(&function)).or_insert(function);
        }
        Self::sorted(merged.into_values().collect())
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
        // For a file or a pipe, the command gives the greatest width that a format can have.
        let is_for_terminal = f.width().is_some_and(|width| width < u16::MAX.into());
        for it in &self.functions {
            let (sleds, remark) = match &it.probe {
                None => (it.sleds.to_string(), text::polls(it.counts_polls).into()),
                Some(Probing { refused: Some(reason), .. }) => {
                    ("-".into(), format!(" [not probed, as {reason}]"))
                }
                Some(Probing { live: false, .. }) => {
                    ("probe".into(), " [only from the program's start]".into())
                }
                Some(_) => ("probe".into(), String::new()),
            };
            table.push([sleds, it.source(is_for_terminal), format!("{}{remark}", it.name)]);
        }
        table.write(f)
    }
}
