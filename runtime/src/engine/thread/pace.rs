//! The calls that a thread has made since the budget last looked, read without its help.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::{IDS_IN_USE, Thread, Word};
use crate::engine::os::list::MappedList;
use crate::engine::os::lock::Lock;

/// Some calls of one function.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    pub calls: u64,
    /// About how long they took.
    pub ticks: u64,
}

impl std::ops::AddAssign for Pace {
    fn add_assign(&mut self, other: Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.ticks = self.ticks.saturating_add(other.ticks);
    }
}

/// What a thread's state was when the budget last looked. All zeros is one that it never has.
#[repr(C, align(64))]
pub(super) struct Weighed {
    /// Changes with any entry or exit, so that idle threads need no more than this read.
    mark: Word,
    /// The low bits of each id's count. It stays empty in a thread that ends within its first window.
    calls: Lock<MappedList<u32>>,
}

impl Weighed {
    /// The budget holds the lock only for a thread of its recording, which this is not at present.
    pub fn forget(&self) {
        if let Some(mut calls) = self.calls.try_lock() {
            *calls = MappedList::new();
        }
    }

    /// # Safety
    /// This is a forked child's only thread.
    #[allow(unsafe_code)]
    pub unsafe fn begin_in_child(&self) {
        // SAFETY: the caller's promise. The parent's budget may have been growing the list.
        std::mem::forget(std::mem::replace(&mut *unsafe { self.calls.seize() }, MappedList::new()));
    }
}

impl Thread {
    /// Whether its counters are those of `recording`.
    pub fn is_of(&self, recording: u64) -> bool {
        self.recording.0.load(Acquire) == recording
    }

    /// Whether it has passed a sled since this was last asked.
    pub fn has_run(&self) -> bool {
        let innermost = self.frame(self.top.get());
        let mark = innermost.start.get().wrapping_add(innermost.child.get());
        self.weighed.mark.0.swap(mark, Relaxed) != mark
    }

    /// The calls of `id` beyond the `weighed` ones, and the low bits of the count of all.
    #[inline]
    fn pace_since(&self, id: u32, weighed: u32) -> (Pace, u32) {
        let counter = self.totals.counter(id);
        let all = counter.short.get().wrapping_add(counter.long.get());
        let calls = u64::from((all as u32).wrapping_sub(weighed));
        let mean = if calls == 0 { 0 } else { counter.total.get() / all.max(1) };
        (Pace { calls, ticks: calls.saturating_mul(mean) }, all as u32)
    }

    /// Gives `take` the calls of each of `ids` that has had any since this was last asked.
    pub fn take_paces(&self, ids: &mut dyn Iterator<Item = u32>, take: &mut dyn FnMut(u32, Pace)) {
        let Some(mut weighed) = self.weighed.calls.try_lock() else { return };
        weighed.grow_to(IDS_IN_USE.load(Relaxed), 0);
        for id in ids {
            let Some(weighed) = weighed.get_mut(id as usize) else { return };
            if let (pace @ Pace { calls: 1.., .. }, all) = self.pace_since(id, *weighed) {
                *weighed = all;
                take(id, pace);
            }
        }
    }

    /// The same for every id, in a thread that has ended.
    pub fn take_last_paces(&self, take: &mut dyn FnMut(u32, Pace)) {
        let Some(weighed) = self.weighed.calls.try_lock() else { return };
        for (id, _) in self.totals.counts() {
            take(id, self.pace_since(id, weighed.get(id as usize).copied().unwrap_or(0)).0);
        }
    }
}
