//! The code that a stub leads to.

/// Which kind of stub a trampoline expects; see `arch::stub`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Convention {
    Anywhere,
    AtEdge,
}

/// The code that a stub leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub address: u64,
    pub convention: Convention,
}
