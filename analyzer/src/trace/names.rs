//! The functions of a trace, and the ids that each process knows them by.

use std::collections::BTreeMap;

use luge_format::filter::Glob;
use luge_format::function::{Function, Origin};
use luge_format::xray;
use rustc_hash::FxHashMap;

use super::Process;
use crate::Error;
use crate::symbols::{Symbols, demangle};

pub(crate) struct Names {
    pub functions: Vec<String>,
    by_name: FxHashMap<String, usize>,
    symbols: Vec<Symbol>,
    /// Many processes run one program, whose symbols need demangling only once.
    by_description: FxHashMap<(Vec<u8>, Vec<u8>), u32>,
    /// The files that the user gave for what was stripped.
    pub files: Vec<Symbols>,
    /// The builds that had functions with only an address, and whether any of those stays so.
    pub stripped: BTreeMap<String, bool>,
}

/// A function as one program described it.
#[derive(Default)]
pub(crate) struct Symbol {
    /// Its place in [`Names::functions`].
    pub function: usize,
    pub is_async: bool,
    /// If so, its last argument is its caller's address.
    pub is_import: bool,
    pub arguments: Vec<String>,
    pub results: Vec<String>,
}

/// The place in [`Names::symbols`] of each id of one process.
pub(crate) struct Ids {
    /// The low ids, as far as a table of them is not much larger than the map.
    low: Vec<u32>,
    all: FxHashMap<u32, u32>,
}

impl Ids {
    pub fn new(all: FxHashMap<u32, u32>) -> Self {
        let len = all.keys().max().map_or(0, |id| id + 1).min(8 * all.len() as u32 + 64);
        let low = (0..len).map(|id| all.get(&id).copied().unwrap_or(Names::UNKNOWN as u32));
        Self { low: low.collect(), all }
    }

    /// Whether `id` is that of a function, and not unknown or a further id of an async one.
    pub fn contains(&self, id: u32) -> bool {
        self.all.contains_key(&id)
    }

    #[cold]
    fn high(&self, id: u32) -> u32 {
        self.all.get(&id).copied().unwrap_or(Names::UNKNOWN as u32)
    }
}

impl Default for Names {
    fn default() -> Self {
        let (functions, by_name, symbols, by_description, files, stripped) = Default::default();
        let mut names = Self { functions, by_name, symbols, by_description, files, stripped };
        for name in ["[name lost]", "[outer calls]", "[deeper calls]"] {
            let function = names.intern(name.into());
            names.symbols.push(Symbol { function, ..Symbol::default() });
        }
        names
    }
}

impl Names {
    /// Stands for a function whose block of names was damaged.
    pub const UNKNOWN: usize = 0;
    /// Stands for the calls outside those that a block lists, when the block before is missing.
    pub const OUTER: usize = 1;
    /// Stands for the calls beyond the greatest depth of a tree.
    pub const DEEPER: usize = 2;

    fn intern(&mut self, name: String) -> usize {
        *self.by_name.entry(name).or_insert_with_key(|name| {
            self.functions.push(name.clone());
            self.functions.len() - 1
        })
    }

    fn name(&mut self, function: &Function) -> String {
        let address = xray::split_address_symbol(function.symbol);
        match (function.origin, address, function.name()) {
            (Origin::Compiler, Some((identity, address)), unnamed) => {
                let mut files = self.files.iter().filter(|it| it.identity == identity);
                let name = files.find_map(|it| it.unique_name_at(address));
                *self.stripped.entry(identity.into()).or_default() |= name.is_none();
                name.unwrap_or(unnamed)
            }
            // The process had no C++ library to demangle it with.
            (Origin::Compiler | Origin::Import, _, name) if name.starts_with("_Z") => {
                demangle(&name)
            }
            (_, _, name) => name,
        }
    }

    /// Returns the symbol's place.
    pub(super) fn add(&mut self, function: &Function) -> u32 {
        let description = (function.symbol.to_vec(), function.detail.to_vec());
        if let Some(&known) = self.by_description.get(&description) {
            return known;
        }
        let ([arguments, results], place) = (function.value_names(), self.symbols.len() as u32);
        let (name, Function { is_async, origin, .. }) = (self.name(function), *function);
        let (function, is_import) = (self.intern(name), origin == Origin::Import);
        self.symbols.push(Symbol { function, is_async, is_import, arguments, results });
        self.by_description.insert(description, place);
        place
    }

    /// The place of its symbol.
    #[inline]
    pub fn place(process: &Process, id: u32) -> usize {
        process.ids.low.get(id as usize).copied().unwrap_or_else(|| process.ids.high(id)) as usize
    }

    #[inline]
    pub fn symbol(&self, process: &Process, id: u32) -> &Symbol {
        &self.symbols[Self::place(process, id)]
    }

    pub fn symbols(&self) -> &[Symbol] {
        &self.symbols
    }

    pub fn outer(&self) -> &Symbol {
        &self.symbols[Self::OUTER]
    }

    /// The names of the functions that were traced.
    pub fn traced(&self) -> impl Iterator<Item = &str> + Clone {
        self.functions[Self::DEEPER + 1..].iter().map(String::as_str)
    }

    /// For each function, whether `glob` matches it. Some must.
    pub fn matching(&self, glob: &str) -> Result<Vec<bool>, Error> {
        let glob = Glob::new(glob);
        if !self.traced().any(|name| glob.matches(name)) {
            return Err(Error::NoMatch(glob.explain_miss(self.traced())));
        }
        Ok(self.functions.iter().map(|name| glob.matches(name)).collect())
    }
}
