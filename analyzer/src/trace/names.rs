//! The functions of a trace, and the ids that each process knows them by.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use luge_format::filter::Glob;
use luge_format::function::{Function, FunctionKind, Origin};
use luge_format::symbol::{bare_name, merged_name};
use luge_format::xray;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Process;
use crate::Error;
use crate::binary::symbols::{Symbols, demangle};
use crate::binary::{Builds, Declared, Definition};

#[derive(Default)]
pub(crate) struct Names {
    pub functions: Vec<String>,
    by_name: FxHashMap<String, usize>,
    symbols: Vec<Symbol>,
    /// Many processes run one program, whose symbols need demangling only once.
    by_description: FxHashMap<Description, u32>,
    /// The files that the user gave for what was stripped.
    pub files: Arc<[Symbols]>,
    /// The builds that had functions with only an address, and whether any of those stays so.
    pub stripped: BTreeMap<String, bool>,
    /// The programs and libraries that the compiler's functions are in.
    pub builds: Builds,
    /// Whether no view will show files and lines, so that they are looked up only to tell functions apart.
    pub is_without_sources: bool,
    /// The definition of each function, once a view has asked.
    pub(crate) definitions: OnceLock<Vec<Definition>>,
    /// Whether each function stands for several that were counted apart. Empty until any is renamed.
    is_merged: Vec<bool>,
    /// Whether names have lost their generic arguments.
    pub merges_generics: bool,
    /// The names that functions have been given because of where they were written.
    pub(crate) given_by_source: FxHashSet<String>,
}

/// All that a process says of a function. Two builds may have one symbol at different addresses.
#[derive(PartialEq, Eq, Hash)]
struct Description {
    symbol: Vec<u8>,
    detail: Vec<u8>,
    line: u32,
    address: u64,
}

/// A function as one program described it.
#[derive(Clone, Default)]
pub(crate) struct Symbol {
    /// The symbol's own index in [`Names::symbols`].
    pub index: usize,
    /// The index of the symbol's function in [`Names::functions`].
    pub function: usize,
    pub kind: FunctionKind,
    pub is_async: bool,
    /// Whether the function is async code with the compiler's sleds, whose calls are polls.
    pub counts_polls: bool,
    /// Whether the compiler gave the function its sleds.
    pub is_compiled: bool,
    pub declared: Declared,
    pub has_chosen_name: bool,
    /// An import's last argument is its caller's address.
    pub is_import: bool,
    pub arguments: Vec<String>,
    pub results: Vec<String>,
    /// The line and the text of each `.await`, in order of their numbers.
    pub awaits: Vec<(u32, String)>,
}

impl Symbol {
    pub fn is_span(&self) -> bool {
        self.kind == FunctionKind::Span
    }

    /// Whether nothing tells the function's `.await`s apart, so that each wait may be at another.
    pub fn hides_awaits(&self) -> bool {
        self.kind != FunctionKind::Function
    }

    /// The names of the arguments and then of the results.
    pub fn value_names(&self) -> impl Iterator<Item = &str> {
        self.arguments.iter().chain(&self.results).map(String::as_str)
    }
}

impl Names {
    /// Stands for a function whose block of names was damaged.
    pub const UNKNOWN: usize = 0;
    /// Stands for the calls outside those that a block lists, when the block before is missing.
    pub const OUTER: usize = 1;
    /// Stands for the calls beyond the greatest depth of a tree.
    pub const DEEPER: usize = 2;

    /// Names that have only the three stand-ins above.
    pub fn new() -> Self {
        let mut names = Self::default();
        for name in ["[name lost]", "[outer calls]", "[deeper calls]"] {
            let function = names.intern(name.into());
            names.symbols.push(Symbol { index: function, function, ..Symbol::default() });
        }
        names
    }

    /// These symbols, with the `new_name` of each function, given its index and its name. Functions that
    /// get one name become one.
    pub(crate) fn renamed(&self, new_name: impl Fn(usize, &str) -> String) -> Self {
        let mut renamed = Self {
            symbols: self.symbols.clone(),
            files: self.files.clone(),
            stripped: self.stripped.clone(),
            builds: self.builds.clone(),
            is_without_sources: self.is_without_sources,
            merges_generics: self.merges_generics,
            given_by_source: self.given_by_source.clone(),
            ..Self::default()
        };
        let mut new_indexes = Vec::new();
        for (function, name) in self.functions.iter().enumerate() {
            let is_traced = function > Self::DEEPER;
            let index =
                renamed.intern(if is_traced { new_name(function, name) } else { name.clone() });
            match renamed.is_merged.get_mut(index) {
                Some(is_merged) => *is_merged = true,
                None => renamed.is_merged.push(self.is_merged(function)),
            }
            new_indexes.push(index);
        }
        for symbol in &mut renamed.symbols {
            symbol.function = new_indexes[symbol.function];
        }
        renamed
    }

    /// Moves the symbols at some indexes to the functions of these `new_names`. A function that is left
    /// without a symbol is gone.
    pub(crate) fn rename_symbols(&mut self, mut new_names: FxHashMap<usize, String>) {
        self.given_by_source.extend(new_names.values().cloned());
        let old_names = std::mem::take(&mut self.functions);
        self.by_name.clear();
        for index in 0..self.symbols.len() {
            let old_name = || old_names[self.symbols[index].function].clone();
            let name = new_names.remove(&index).unwrap_or_else(old_name);
            self.symbols[index].function = self.intern(name);
        }
    }

    /// The index of the function that has this whole `name`.
    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// Whether `function` stands for several that were counted apart, and may have called each other.
    pub fn is_merged(&self, function: usize) -> bool {
        self.is_merged.get(function) == Some(&true)
    }

    pub fn has_merged_functions(&self) -> bool {
        self.is_merged.contains(&true)
    }

    /// What this trace calls a function that was not traced, such as the caller of an import.
    pub fn untraced_name(&self, name: String) -> String {
        if self.merges_generics { merged_name(&name) } else { name }
    }

    /// Whether the traced function called `name` is the one that has this [untraced](Self::untraced_name)
    /// name, which says nothing of where it was written.
    pub fn is_same_function(&self, name: &str, untraced: &str) -> bool {
        name == untraced
            || (self.given_by_source.contains(name) && bare_name(name) == bare_name(untraced))
    }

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

    /// Adds the symbol of `function` unless it is known, and returns its index.
    pub(crate) fn add(&mut self, function: &Function) -> u32 {
        let description = Description {
            symbol: function.symbol.to_vec(),
            detail: function.detail.to_vec(),
            line: function.line,
            address: function.address,
        };
        if let Some(&known) = self.by_description.get(&description) {
            return known;
        }
        let ([arguments, results], index) = (function.value_names(), self.symbols.len() as u32);
        let name = self.name(function);
        let symbol = Symbol {
            index: index as usize,
            function: self.intern(name),
            kind: function.kind(),
            is_async: function.is_async,
            counts_polls: function.counts_polls,
            declared: self.builds.add(function),
            has_chosen_name: function.has_chosen_name(),
            is_compiled: function.origin == Origin::Compiler,
            is_import: function.origin == Origin::Import,
            arguments,
            results,
            awaits: function.awaits(),
        };
        self.symbols.push(symbol);
        self.by_description.insert(description, index);
        index
    }

    #[inline]
    pub fn symbol(&self, process: &Process, id: u32) -> &Symbol {
        &self.symbols[process.ids.symbol_index(id)]
    }

    pub fn symbols(&self) -> &[Symbol] {
        &self.symbols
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
