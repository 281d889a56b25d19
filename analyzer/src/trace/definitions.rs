//! The file and line of each function of a trace.

use std::path::PathBuf;

use super::{Names, Store, Symbol, Trace};
use crate::binary::{Declared, Definition, LinesByBuild, SourceLine};

impl Names {
    /// The lines that `store` has, and those of the `wanted` symbols that only debug information has.
    pub(crate) fn lines<'a>(
        &self,
        store: &Store,
        wanted: impl Iterator<Item = &'a Symbol>,
    ) -> LinesByBuild {
        let mut lines = store.sources.lines();
        let given: Vec<PathBuf> = self.files.iter().map(|it| it.path.clone()).collect();
        // What a file stores of a build covers the functions that were called, so the program is not needed.
        let is_covered =
            store.sources.files_with_sources() == store.files.len() && given.is_empty();
        let is_missing = |declared: &&Declared| match declared {
            Declared::InBuild { build_id, .. } if is_covered => !lines.contains_key(build_id),
            _ => declared.source(&lines).is_none(),
        };
        let missing = wanted.map(|it| &it.declared).filter(is_missing);
        for (build_id, found) in self.builds.look_up(missing, &given) {
            lines.entry(build_id).or_default().extend(found);
        }
        lines
    }
}

impl Trace {
    /// What is known of the function at this index among the names. The first call may read the debug
    /// information of the programs that were recorded.
    pub(crate) fn definition(&self, function: usize) -> &Definition {
        &self.definitions()[function]
    }

    pub(crate) fn definitions(&self) -> &[Definition] {
        let names = self.names();
        names.definitions.get_or_init(|| {
            let mut definitions = vec![Definition::default(); names.functions.len()];
            if !names.is_without_sources {
                for (definition, lines) in definitions.iter_mut().zip(self.lines_of_each_function())
                {
                    // Merged functions, or two builds, may have several lines, and then none is right.
                    if let [SourceLine { file, line }] = &lines[..] {
                        (definition.file, definition.line) = (Some(file.clone()), Some(*line));
                    }
                }
            }
            for symbol in names.symbols() {
                definitions[symbol.function].counts_polls |= symbol.counts_polls;
            }
            definitions
        })
    }

    /// For each function, the distinct lines at which its symbols are declared.
    pub(super) fn lines_of_each_function(&self) -> Vec<Vec<SourceLine>> {
        let (names, store) = (self.names(), &self.store);
        let lines = store.lines.get_or_init(|| names.lines(store, names.symbols().iter()));
        let mut by_function = vec![Vec::new(); names.functions.len()];
        for symbol in names.symbols() {
            let known = &mut by_function[symbol.function];
            known.extend(symbol.declared.source(lines).filter(|line| !known.contains(line)));
        }
        by_function
    }
}
