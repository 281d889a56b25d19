//! Gives the time between two timed events to its owner, and finds out how much of it the thread waited.
//!
//! A wait lies within one *gap* between events. Reading the thread's CPU clock is a system call, so a thread
//! does that only after a long gap. What counts as long follows the waits that the thread turns out to have.

use core::ops::RangeInclusive;

use luge_format::{Ticks, record};
use luge_sys::{OwnCode, clock};

use super::recorder::Recorder;
use crate::thread::records::RecordWriter;
use crate::thread::tree_capture::CpuReading;

/// The range of the shortest gap after which the CPU clock is read.
const LONG_GAP_NS: RangeInclusive<u64> = 2_000..=100_000;
/// A thread with no long gaps reads the clock this often, to see whether it has shorter waits.
const READING_INTERVAL_NS: u64 = 10_000_000;
/// The two clocks cannot be read at one instant, so a shorter wait may be none.
const SHORTEST_WAIT_NS: u64 = 1_000;
/// Shorter gaps are looked at if more than one part in this many of the time was waits that have no place.
const MOST_UNPLACED: u64 = 50;

impl Recorder<'_> {
    /// Takes the first reading of the CPU clock, as the thread joins a recording.
    pub fn begin_waits(self) {
        self.long_gap.set(self.session().settings.rate.ticks(*LONG_GAP_NS.end()).0);
        self.sampling.latest_reading_ticks.set(0);
        self.take_waits(clock::now());
    }

    /// Reads the CPU clock. Returns how much time has passed from the last reading until `now`, and how much of
    /// it the thread waited.
    ///
    /// The kernel often preempts a thread as it returns from this system call. That wait is luge's, so the
    /// next stretch of time begins only after it.
    fn take_waits(self, now: Ticks) -> (u64, u64) {
        let (_own, rate) = (OwnCode::enter(), self.session().settings.rate);
        let earlier = self.tree_head.own_reading.get();
        let cpu_ns = if self.session().reads_cpu_clock() { clock::thread_cpu_ns() } else { 0 };
        let reading = CpuReading::exact(now, cpu_ns);
        let returned = clock::now();
        self.tree_head.own_reading.set(CpuReading { at: returned, ..reading });
        self.note_reading(returned.since(now));
        self.reset_deadline();
        let (passed, waited) = (now.since(earlier.at).0, reading.waited_since(earlier, rate).0);
        // A reading of zero means that the budget or the kernel has refused the clock.
        let is_known = reading.cpu_ns != 0 && !self.is_absurd(passed);
        let has_waited = is_known && waited >= rate.ticks(SHORTEST_WAIT_NS).0;
        (passed, if has_waited { waited } else { 0 })
    }

    fn next_reading(self) -> Ticks {
        let interval = self.session().settings.rate.ticks(READING_INTERVAL_NS);
        Ticks(self.tree_head.own_reading.at.get().saturating_add(interval.0))
    }

    /// Sends the first timed entry to Rust after the timer or a reading of the CPU clock is due.
    pub fn reset_deadline(self) {
        self.deadline.set(self.timer_due.get().min(self.next_reading().0));
    }

    /// Gives the time up to `now` to the innermost timed call. At an entry, a reading may be due.
    #[inline(always)]
    pub fn pass_time(self, now: Ticks, is_entry: bool) {
        let mut gap = now.0.wrapping_sub(self.tree_head.last_event.get());
        self.tree_head.last_event.set(now.0);
        if gap >= self.long_gap.get() || (is_entry && now >= self.next_reading()) {
            gap = self.look_for_wait(gap, now);
        }
        self.tree().node(self.tree().position().owner).own.add(gap);
    }

    /// Gives the time since the last event to no call, as luge has spent it. Returns the time now.
    pub fn skip_own_time(self) -> Ticks {
        let (head, mut now) = (&self.tree_head, clock::now());
        let Some(spent) = now.0.checked_sub(head.last_event.get()) else { return now };
        if spent >= self.long_gap.get() {
            now = self.skip_own_waits(spent, now);
        }
        self.skip_until(now);
        now
    }

    fn skip_until(self, now: Ticks) {
        let spent = now.since(Ticks(self.tree_head.last_event.get())).0;
        self.tree_head.slow_paths.add(spent);
        self.tree_head.last_event.add(spent);
    }

    /// Keeps any wait in the time that luge has `spent` until `now` from being taken for the program's. Returns
    /// the time afterwards.
    #[cold]
    #[inline(never)]
    fn skip_own_waits(self, spent: u64, now: Ticks) -> Ticks {
        let (_, waited) = self.take_waits(now);
        self.tree_head.unplaced_waits.add(waited.saturating_sub(spent));
        Ticks(self.tree_head.own_reading.at.get())
    }

    /// Reads the CPU clock after a `gap` that ends `now`. Returns the gap, or zero if the clock has jumped.
    #[cold]
    #[inline(never)]
    fn look_for_wait(self, gap: u64, now: Ticks) -> u64 {
        let (passed, waited) = self.take_waits(now);
        self.skip_until(Ticks(self.tree_head.own_reading.at.get()));
        if gap.cast_signed() < 0 || self.is_absurd(gap) {
            return 0;
        }
        let (rate, long_gap) = (self.session().settings.rate, self.long_gap.get());
        let placed = if gap >= long_gap { waited.min(gap) } else { 0 };
        self.tree_head.unplaced_waits.add(waited - placed);
        if placed > 0 {
            self.tree().node(self.tree().position().owner).waited.add(placed);
            self.store_wait(gap, now, Ticks(placed));
        }
        let next_long_gap = if waited - placed > passed / MOST_UNPLACED {
            long_gap / 2
        } else if placed > gap / 4 {
            long_gap.min(gap / 4 * 3)
        } else {
            long_gap + long_gap / 4
        };
        let [least, most] = [*LONG_GAP_NS.start(), *LONG_GAP_NS.end()].map(|ns| rate.ticks(ns).0);
        self.long_gap.set(next_long_gap.max(least).min(most));
        gap
    }

    /// Stores that the innermost timed call `waited` in the `gap` that ends `now`, if that call will be stored.
    fn store_wait(self, gap: u64, now: Ticks, waited: Ticks) {
        if self.top.get() > 0 && gap >= self.min_duration.get() {
            self.store_entries();
            self.append(3).put_all(record::wait(now, waited));
        }
    }
}
