//! The file and line of each function of a trace.

use std::path::PathBuf;

use super::{Names, Store, Symbol, Trace};
use crate::binary::{Declared, Definition, LinesByBuild, SourceLine};

/// What the symbols that share one name say of their source.
#[derive(Clone, Default)]
enum Agreement {
    #[default]
    Unknown,
    Same(SourceLine),
    /// They are from several places, as merged functions or two builds may be, so no line is right.
    Different,
}

impl Agreement {
    fn add(&mut self, source: SourceLine) {
        match self {
            Self::Unknown => *self = Self::Same(source),
            Self::Same(known) if *known != source => *self = Self::Different,
            Self::Same(_) | Self::Different => {}
        }
    }
}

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
    /// What is known of the function at this place among the names. The first call may read the debug
    /// information of the programs that were recorded.
    pub(crate) fn definition(&self, function: usize) -> &Definition {
        &self.definitions()[function]
    }

    /// The same for all functions.
    pub(crate) fn definitions(&self) -> &[Definition] {
        self.names().definitions.get_or_init(|| {
            let mut definitions = Vec::new();
            for source in self.source_of_each_function() {
                definitions.push(Definition::new(source, false));
            }
            for symbol in self.names().symbols() {
                definitions[symbol.function].counts_polls |= symbol.counts_polls;
            }
            definitions
        })
    }

    fn source_of_each_function(&self) -> Vec<Option<SourceLine>> {
        let names = self.names();
        if names.is_without_sources {
            return vec![None; names.functions.len()];
        }
        let lines = names.lines(&self.store, names.symbols().iter());
        let mut agreements = vec![Agreement::Unknown; names.functions.len()];
        for symbol in names.symbols() {
            if let Some(source) = symbol.declared.source(&lines) {
                agreements[symbol.function].add(source);
            }
        }
        let agreed = |it| if let Agreement::Same(source) = it { Some(source) } else { None };
        agreements.into_iter().map(agreed).collect()
    }
}
