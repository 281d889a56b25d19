//! Which imported and probed functions are asked for, and what a build that can trace them provides.

use std::sync::{Arc, OnceLock};

use luge_format::filter::Glob;
use luge_format::function::Function;
use luge_format::import::Import;
use luge_format::options::Options;
use luge_format::probe::Plans;
use luge_patcher::{Hook, Imported, Patcher, ProbedObject};

use super::plans;

/// The imports and probes that one recording or query asks for.
#[derive(Clone, Default)]
pub struct ImportFilter {
    pub imports: Vec<(Glob, Import)>,
    pub plans: Option<Arc<Plans>>,
}

impl ImportFilter {
    pub fn of(options: &Options) -> Self {
        let with_glob = |import: &Import| (Glob::new(&import.glob), import.clone());
        Self {
            imports: options.imports.iter().map(with_glob).collect(),
            plans: options.plans.and_then(plans::get),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.imports.is_empty() && self.plans.is_none()
    }

    /// How many globs the user has given.
    pub fn globs(&self) -> usize {
        self.imports.len() + self.plans.as_ref().map_or(0, |plans| plans.misses.len())
    }
}

/// The sites that an [`ImportFilter`] takes.
#[derive(Default)]
pub struct FoundSites {
    pub imported: Vec<Imported>,
    /// The object of each of the plans' parts, if it is loaded.
    pub probed: Vec<Option<ProbedObject>>,
}

/// What the user is to be told about an [`ImportFilter`].
#[derive(Default)]
pub struct Remarks {
    /// The place and explanation of each glob that matches nothing: those of imports, then of probes.
    pub misses: Vec<(usize, String)>,
    pub warnings: Vec<String>,
}

/// Keeps track of the imports and probes that have been asked for at some time.
pub trait Provider: Send {
    /// Gives `patcher` the sites that were `found`. Returns whether any was new.
    fn adopt(&mut self, patcher: &mut Patcher, filter: &ImportFilter, found: FoundSites) -> bool;
    /// Tells the imports that are new their `ids`, which go by place.
    fn number(&mut self, ids: &[u32]);
    /// The hook of the import at `place`.
    fn hook(&self, place: usize) -> Option<Hook>;
    /// Whether `filter` takes the import at `place`, as that is described.
    fn is_taken(&self, filter: &ImportFilter, place: usize, function: &Function) -> bool;
    fn remarks(&self, filter: &ImportFilter, functions: &[Function]) -> Remarks;
    /// The ids of the patched imports that miss what the user would expect of them, and why they do.
    fn misleading(&self, ids: &[u32]) -> Vec<(u32, &'static str)>;
}

/// How to start tracing imports.
pub struct Support {
    /// Finds the sites that a filter takes, under the loader's lock.
    pub find: fn(&ImportFilter) -> FoundSites,
    pub new_provider: fn() -> Box<dyn Provider>,
}

/// The support for imports, which stays unset in a build that cannot trace them.
pub static SUPPORT: OnceLock<Support> = OnceLock::new();
