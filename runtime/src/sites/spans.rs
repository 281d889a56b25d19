//! What a build that takes spans for calls provides. A span has no sleds, and is known only once the program has
//! come to it.

use std::sync::OnceLock;

use luge_patcher::{CloneThunks, Patcher};

/// How the selection learns of spans.
pub struct Support {
    /// Gives the patcher the spans that are new. Returns whether there were any. The flag says whether anything
    /// is being traced meanwhile.
    pub adopt: fn(&mut Patcher, bool) -> bool,
    /// Warns of spans that cannot be traced.
    pub warnings: fn() -> Vec<String>,
    /// The thunks by which a span learns its task.
    pub clone_thunks: CloneThunks,
}

/// The support for spans, which stays unset in a build without the feature `tracing`.
pub static SUPPORT: OnceLock<Support> = OnceLock::new();

/// Whether a glob that matches nothing may yet match a span.
pub fn may_come() -> bool {
    SUPPORT.get().is_some()
}

/// What to say of a `miss` of a glob, if spans [may come](may_come).
pub fn explain_miss(miss: &str) -> String {
    format!("at the start, {miss}. A span of `tracing` matches once the program has come to it")
}
