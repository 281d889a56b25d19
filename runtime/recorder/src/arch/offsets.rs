//! Where assembly finds the parts of a thread's state.

use core::mem::offset_of;

use crate::thread::totals::{Counter, Totals};
use crate::thread::tree::ROOT_OFFSET;
use crate::thread::{Thread, mapping};

pub(super) const FRAMES: usize = mapping::FRAMES_OFFSET;
pub(super) const NODES: usize = offset_of!(Thread, tree_head) + ROOT_OFFSET;

/// The offset, from the [`Thread`], of a field of its totals.
pub(super) const fn totals(field: usize) -> isize {
    field as isize - size_of::<Totals>() as isize
}

/// The offset, from the [`Thread`], of a field of id 0's counter. Counters of higher ids lie lower.
pub(super) const fn counter(field: usize) -> isize {
    totals(field) - size_of::<Counter>() as isize
}
