//! The calls that a thread has made since the budget last looked, read without the thread's help.

use core::sync::atomic::Ordering::Relaxed;

use luge_format::record::ID_SHIFT;
use luge_format::sled::WAKES_ID;
use luge_sys::buffer::MappedList;

use super::state::Thread;
use crate::ids;
use crate::ledger::CallTime;

impl Thread {
    /// Forgets the counts that the budget last saw. The lock is free, because the budget takes it only for a
    /// thread of its recording, and this thread is not one at present.
    pub(super) fn forget_last_look(&self) {
        if let Some(mut calls) = self.last_look.calls.try_lock() {
            *calls = MappedList::new();
        }
    }

    /// How many calls the thread has counted without the clock, and finished.
    pub fn finished_counted_calls(&self) -> u64 {
        match self.tree().counted_calls() {
            0 => 0,
            begun => begun.saturating_sub(self.open_counted_calls()),
        }
    }

    /// Whether the thread has passed a sled since this was last asked.
    pub fn has_run(&self) -> bool {
        let mark = self.tree().progress().wrapping_add(self.wakes.get());
        self.last_look.mark.0.swap(mark, Relaxed) != mark
    }

    /// The calls of `id` beyond the `seen` ones. It brings `seen`, the low bits of a count, up to date.
    #[inline]
    fn calls_since(&self, id: u32, seen: &mut u32) -> CallTime {
        let counter = self.totals().counter(id);
        let all = counter.short.get().wrapping_add(counter.long.get());
        let calls = u64::from((all as u32).wrapping_sub(*seen));
        if calls == 0 {
            return CallTime::default();
        }
        *seen = all as u32;
        let ticks = calls.saturating_mul(counter.total.get() / all.max(1));
        CallTime { calls, counted_calls: 0, ticks }
    }

    /// Gives `take` the counted calls of each context that has had any since this was last asked.
    fn take_counted_calls(&self, take: &mut dyn FnMut(u32, CallTime)) {
        if self.tree().counted_calls() == 0 {
            return;
        }
        for node in self.tree().nodes() {
            let counted = node.counted.get();
            if let calls @ 1.. = counted.saturating_sub(node.counted_at_last_look.get()) {
                node.counted_at_last_look.set(counted);
                let id = node.key() >> ID_SHIFT;
                let timed = self.totals().counts_of(id);
                let mean = timed.total.0 / (timed.short + timed.long).max(1);
                take(
                    id,
                    CallTime { calls, counted_calls: calls, ticks: calls.saturating_mul(mean) },
                );
            }
        }
    }

    /// Gives `take` the wakes since this was last asked, as calls of [`WAKES_ID`].
    fn take_wakes(&self, take: &mut dyn FnMut(u32, CallTime)) {
        /// The budget weighs a wake against this much of the program's time, which is about that of a poll.
        const TICKS_OF_WAKE: u64 = 10_000;
        let wakes = self.wakes.get();
        if let calls @ 1.. = wakes.saturating_sub(self.last_look.wakes.0.swap(wakes, Relaxed)) {
            take(WAKES_ID, CallTime { calls, counted_calls: 0, ticks: calls * TICKS_OF_WAKE });
        }
    }

    /// Gives `take` the calls since this was last asked: the timed ones of the `wanted` ids, and all
    /// counted ones. An id may come more than once.
    pub fn take_recent_calls(&self, wanted: &[u32], take: &mut dyn FnMut(u32, CallTime)) {
        self.take_counted_calls(take);
        self.take_wakes(take);
        let Some(mut seen) = self.last_look.calls.try_lock() else { return };
        seen.grow_to(ids::in_use(), 0);
        for &id in wanted {
            let Some(seen) = seen.get_mut(id as usize) else { return };
            let recent = self.calls_since(id, seen);
            if recent.calls > 0 {
                take(id, recent);
            }
        }
    }

    /// Gives `take` the recent calls of every id, in a thread that has ended.
    pub fn take_last_calls(&self, take: &mut dyn FnMut(u32, CallTime)) {
        self.take_counted_calls(take);
        self.take_wakes(take);
        let Some(seen) = self.last_look.calls.try_lock() else { return };
        for (id, _) in self.totals().counts() {
            take(id, self.calls_since(id, &mut seen.get(id as usize).copied().unwrap_or(0)));
        }
    }
}
