//! The calls that a thread has made since the budget last looked, read without its help.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

use luge_format::function::MAX_IDS;

use super::{Thread, Word};
use crate::engine::os::memory::Zeroed;

/// Some calls of one function.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    pub calls: u64,
    /// About how long they took.
    pub ticks: u64,
}

/// A [`Pace`] for each id, to which any thread may add.
pub struct Paces([[AtomicU64; 2]; MAX_IDS]);

// SAFETY: it is all atomic integers.
#[allow(unsafe_code)]
unsafe impl Zeroed for Paces {}

impl Paces {
    pub fn add(&self, id: u32, pace: Pace) {
        let [calls, ticks] = &self.0[id as usize % MAX_IDS];
        if pace.calls > 0 {
            calls.fetch_add(pace.calls, Relaxed);
            ticks.fetch_add(pace.ticks, Relaxed);
        }
    }

    /// A page without calls is only read, so it stays unallocated.
    pub fn take(&self, id: u32) -> Pace {
        let [calls, ticks] = &self.0[id as usize % MAX_IDS];
        match calls.load(Relaxed) {
            0 => Pace::default(),
            _ => Pace { calls: calls.swap(0, Relaxed), ticks: ticks.swap(0, Relaxed) },
        }
    }
}

/// What a thread's state was when the budget last looked.
#[repr(C, align(64))]
pub(super) struct Sampled {
    /// Changes with any entry or exit, so that idle threads need no more than this read.
    mark: Word,
    /// The low bits of each function's count.
    calls: [AtomicU32; MAX_IDS],
}

impl Sampled {
    pub fn forget(&self, id: u32) {
        self.calls[id as usize % MAX_IDS].store(0, Relaxed);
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
        self.sampled.mark.0.swap(mark, Relaxed) != mark
    }

    /// The calls of `id` since this was last asked. One caller at a time.
    #[inline]
    pub fn take_pace(&self, id: u32) -> Pace {
        let counter = self.totals.counter(id);
        let all = counter.short.get().wrapping_add(counter.long.get());
        let Some(mean) = counter.total.get().checked_div(all) else { return Pace::default() };
        let sampled = self.sampled.calls[id as usize % MAX_IDS].swap(all as u32, Relaxed);
        let calls = u64::from((all as u32).wrapping_sub(sampled));
        Pace { calls, ticks: calls.saturating_mul(mean) }
    }
}
