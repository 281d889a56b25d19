//! For each function, whether its calls may be *counted* without reading the clock.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use crate::by_id;
use crate::ids::ById;

/// When a function's calls are counted, and not timed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Counting {
    /// Every call is timed.
    Never,
    /// Every call is timed, until the budget makes this [`Counting::Always`].
    ForBudget,
    /// Calls are counted in the contexts where they have proved hot and short.
    WhenHot,
    /// Calls are counted wherever they can be.
    Always,
}

static COUNTING: ById<AtomicU8> = by_id!(AtomicU8::new(Counting::Never as u8));

/// When the calls of the function with that `id` are counted.
pub fn of(id: u32) -> Counting {
    let all = [Counting::Never, Counting::ForBudget, Counting::WhenHot, Counting::Always];
    all[usize::from(COUNTING.of(id).load(Relaxed)) % all.len()]
}

/// Says when the calls of `id` are counted. Each thread follows that within some thousand calls.
pub fn set(id: u32, counting: Counting) {
    // A page that is only read stays unallocated.
    if of(id) != counting {
        COUNTING.of(id).store(counting as u8, Relaxed);
    }
}
