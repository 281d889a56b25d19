//! The *thunks* that take the place of a waker's `wake` and `wake_by_ref`. Each records the wake, and then jumps
//! to the function that it stands for.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use super::thunk_code::{ORIGINALS, THUNK_BYTES, thunks};

/// The address of the thunk for the waker's function at `original`; `None` if all thunks are taken.
#[inline(never)]
pub fn wake_thunk(original: usize) -> Option<usize> {
    let first = (thunks as *const ()).expose_provenance();
    let takes_it = |slot: &AtomicUsize| {
        slot.compare_exchange(0, original, SeqCst, SeqCst).unwrap_or_else(|taken| taken ^ original)
            == 0
    };
    ORIGINALS.iter().position(takes_it).map(|index| first + index * THUNK_BYTES)
}
