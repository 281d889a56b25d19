//! Finds out which task a span belongs to.
//!
//! A layer is never shown a waker. But a future that is about to wait clones its waker, so the `clone` of known
//! wakers leads through a thunk that notes the waker's data. The first clone in a poll counts, since a combinator
//! clones its own waker before those that it gives its members.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::RawWaker;

use luge_patcher::CloneThunks;

type CloneFunction = unsafe fn(*const ()) -> RawWaker;

/// Some executors have a waker for each type of future.
const THUNKS: usize = 256;

/// The function that each thunk stands for. It never changes, since a thread may be about to run the thunk.
static ORIGINALS: [AtomicUsize; THUNKS] = [const { AtomicUsize::new(0) }; THUNKS];

thread_local! {
    /// The data of the first waker that was cloned since the innermost span was entered.
    static FIRST_CLONE: Cell<Option<u64>> = const { Cell::new(None) };
}

/// # Safety
/// `data` suits the function that the thunk with this `index` stands for.
#[inline(never)]
unsafe fn note_and_clone(data: *const (), index: usize) -> RawWaker {
    FIRST_CLONE.set(FIRST_CLONE.get().or(Some(data.addr() as u64)));
    // The caller has loaded the thunk's address with no ordering.
    std::sync::atomic::fence(Acquire);
    // SAFETY: a thunk is given out only once its original is stored, which is a waker's `clone`.
    unsafe { std::mem::transmute::<usize, CloneFunction>(ORIGINALS[index].load(Acquire))(data) }
}

/// # Safety
/// As for [`note_and_clone`].
unsafe fn thunk<const ROW: usize, const COLUMN: usize>(data: *const ()) -> RawWaker {
    // SAFETY: the caller's promise.
    unsafe { note_and_clone(data, ROW * 16 + COLUMN) }
}

macro_rules! thunks {
    ($($row:literal)*) => { [$(thunks!($row: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
    ($row:literal: $($column:literal)*) => { [$(thunk::<$row, $column> as CloneFunction),*] };
}

fn find_thunk(original: usize) -> Option<CloneFunction> {
    static ALL: [[CloneFunction; 16]; THUNKS / 16] = thunks!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
    let takes_it = |slot: &AtomicUsize| match slot.compare_exchange(0, original, AcqRel, Acquire) {
        Ok(_) => true,
        Err(taken) => taken == original,
    };
    ORIGINALS.iter().position(takes_it).map(|index| ALL.as_flattened()[index])
}

pub fn thunks() -> CloneThunks {
    // SAFETY: a thunk calls its original, and luge's object is pinned before anything is patched.
    unsafe { CloneThunks::new(find_thunk) }
}

/// Watches the clones of the calling thread during one poll.
pub struct CloneWatch {
    /// The first clone of the poll around this one, if that has come already.
    earlier: Option<u64>,
}

impl CloneWatch {
    pub fn start() -> Self {
        Self { earlier: FIRST_CLONE.take() }
    }

    /// Returns the data of the first waker that has been cloned since the start.
    pub fn finish(self) -> Option<u64> {
        FIRST_CLONE.replace(self.earlier.or(FIRST_CLONE.get()))
    }
}
