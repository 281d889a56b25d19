//! The calls that a thread has made since the budget last looked, read without its help.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

use luge_format::function::MAX_IDS;

use super::{IDS_IN_USE, Thread, Word};
use crate::engine::os::memory::Zeroed;

/// Some calls of one function.
#[derive(Clone, Copy)]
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
        calls.fetch_add(pace.calls, Relaxed);
        ticks.fetch_add(pace.ticks, Relaxed);
    }

    /// Pages without calls are only read, so they stay unallocated.
    pub fn take_all(&self, each: &mut dyn FnMut(u32, Pace)) {
        for ([calls, ticks], id) in self.0.iter().take(IDS_IN_USE.load(Relaxed)).zip(0..) {
            if calls.load(Relaxed) != 0 {
                each(id, Pace { calls: calls.swap(0, Relaxed), ticks: ticks.swap(0, Relaxed) });
            }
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

    /// Tells `each` of the functions that were called since the last time. One caller at a time.
    pub fn take_paces(&self, each: &mut dyn FnMut(u32, Pace)) {
        let innermost = self.frame(self.top.get());
        let mark = innermost.start.get().wrapping_add(innermost.child.get());
        if mark == self.sampled.mark.get() {
            return;
        }
        self.sampled.mark.set(mark);
        let counters = self.totals.counters.iter().take(IDS_IN_USE.load(Relaxed));
        for ((counter, sampled), id) in counters.zip(&self.sampled.calls).zip(0..) {
            let all = counter.short.get().wrapping_add(counter.long.get());
            let Some(mean) = counter.total.get().checked_div(all) else { continue };
            let calls = u64::from((all as u32).wrapping_sub(sampled.swap(all as u32, Relaxed)));
            if calls > 0 {
                each(id, Pace { calls, ticks: calls.saturating_mul(mean) });
            }
        }
    }
}
