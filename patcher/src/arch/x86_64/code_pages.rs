//! What this processor and its kernel ask of pages of code.

use std::ops::Range;

/// Whether one store may replace any instruction while other threads run it.
pub(crate) const ALLOWS_ANY_LIVE_CHANGE: bool = true;

/// The address that stubs must lie below. Linux maps shared libraries above it, and the main stack grows
/// down towards them.
pub(crate) fn stub_limit() -> u64 {
    0x7000_0000_0000
}

/// The `PROT_` flags that the loader adds to the code of an object with these GNU `properties`.
pub(crate) fn guard_flags(_properties: &[u8]) -> libc::c_int {
    0
}

/// Does nothing, as the caches of instructions follow stores by themselves.
pub(crate) fn publish(_code: Range<u64>) {}
