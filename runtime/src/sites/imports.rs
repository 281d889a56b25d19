//! Which imported functions are asked for, and what a build that can trace them provides.

use std::sync::OnceLock;

use luge_format::filter::Glob;
use luge_format::function::Function;
use luge_format::import::Import;
use luge_patcher::{Hook, Imported, Patcher};

/// The imports that one recording or query asks for.
#[derive(Clone, Default)]
pub struct ImportFilter(pub Vec<(Glob, Import)>);

impl ImportFilter {
    pub fn new(imports: &[Import]) -> Self {
        Self(imports.iter().map(|import| (Glob::new(&import.glob), import.clone())).collect())
    }
}

/// What the user is to be told about an [`ImportFilter`].
#[derive(Default)]
pub struct Remarks {
    /// The place and explanation of each glob that matches nothing.
    pub misses: Vec<(usize, String)>,
    pub warnings: Vec<String>,
}

/// Keeps track of the imports that have been asked for at some time.
pub trait Provider: Send {
    /// Gives `patcher` the slots that were `found`. Returns whether any was new.
    fn adopt(&mut self, patcher: &mut Patcher, filter: &ImportFilter, found: Vec<Imported>)
    -> bool;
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
    /// Finds the slots that a filter takes, under the loader's lock.
    pub find: fn(&ImportFilter) -> Vec<Imported>,
    pub new_provider: fn() -> Box<dyn Provider>,
}

/// The support for imports, which stays unset in a build that cannot trace them.
pub static SUPPORT: OnceLock<Support> = OnceLock::new();
