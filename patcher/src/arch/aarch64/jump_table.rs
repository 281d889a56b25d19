//! The targets of a `switch` statement's jump table.

use std::ops::Range;

/// No targets but those that the code itself names.
///
/// LLVM's tables here hold unsigned distances from their lowest target, which an `adr` gives. So a table leads to a
/// function's first instructions only if that `adr` does.
pub(crate) fn targets(
    _entries: Range<u64>,
    _read: impl Fn(u64) -> Option<[u8; 4]> + Copy,
    _is_in_function: impl Fn(&u64) -> bool + Copy,
) -> impl Iterator<Item = u64> {
    std::iter::empty()
}
