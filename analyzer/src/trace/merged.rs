//! Traces in which several instances of a generic function are one function.

use std::sync::Arc;

use luge_format::symbol::merged_name;

use super::{CallFilter, Names, Trace};
use crate::binary::generics::{self, Instance};

impl Trace {
    /// The name that each function has once generics are merged.
    pub(crate) fn merged_names(&self) -> Vec<String> {
        let names = self.names();
        if names.merges_generics {
            return names.functions.clone();
        }
        let functions = names.functions.iter().zip(self.lines_of_each_function());
        let instances = Vec::from_iter(functions.map(|(name, lines)| Instance { name, lines }));
        generics::merged_names(&instances)
    }

    /// This trace, with one function for all instances of each generic function.
    pub(crate) fn merging_generics(&self) -> Self {
        let merged = self.merged_names();
        let mut names = self.names().renamed(|function, _| merged[function].clone());
        for (name, merged) in self.names().functions.iter().zip(merged) {
            if names.given_by_source.contains(name) || merged != merged_name(name) {
                names.given_by_source.insert(merged);
            }
        }
        names.merges_generics = true;
        self.with_names(names)
    }

    /// This trace, with the functions for which `is_chosen` holds as one that has this `name`.
    pub(crate) fn merging(&self, is_chosen: &[bool], name: &str) -> Self {
        let new_name =
            |function: usize, own: &str| if is_chosen[function] { name } else { own }.into();
        self.with_names(self.names().renamed(new_name))
    }

    /// `names` must have the same symbols as its own.
    fn with_names(&self, names: Names) -> Self {
        let mut functions = None;
        if let Some(was_taken) = &self.filter.functions {
            let mut is_taken = vec![false; names.functions.len()];
            for (old, new) in self.names().symbols().iter().zip(names.symbols()) {
                is_taken[new.function] |= was_taken[old.function];
            }
            functions = Some(is_taken.into());
        }
        let filter = CallFilter { functions, ..self.filter.clone() };
        Self::new(self.store.clone(), Arc::new(names), self.indexes.clone(), filter)
    }
}
