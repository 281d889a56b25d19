//! Entries and exits.
//!
//! An entry only pushes a frame. An exit adds to its function's counter. Only if the call was long
//! enough does it store its callers' entries that are still unwritten, its own, and itself.

use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicU64, compiler_fence};

use luge_format::Ticks;
use luge_format::checkpoint::Mishap;
use luge_format::record::{self, ID_SHIFT};
use luge_format::stack::{self, ExitDistances, OpenCall};
use luge_sys::arch::cpu;
use luge_sys::{clock, signals};

use super::recorder::Recorder;
use super::stale::is_off;
use crate::by_id;
use crate::callbacks::{CALLBACKS, SlowCall};
use crate::ids::ById;
use crate::thread::Thread;
use crate::thread::records::{EVENT_WORDS, RecordWriter};
use crate::thread::state::{FRAME_BYTES, Frame, ON_STALE, frames_above};
use crate::thread::tree::Position;
use crate::thread::word::Word;

/// The [`ExitDistances`] of each id. The distances belong to the function's code, so all threads share them.
pub(crate) static EXIT_DISTANCES: ById<AtomicU64> = by_id!(AtomicU64::new(0));

fn exit_distances(key: u32) -> &'static AtomicU64 {
    EXIT_DISTANCES.of(key >> ID_SHIFT)
}

/// The stack pointers of the open calls, innermost first.
///
/// As a method of [`Recorder`] it would make rustc export that type's statics from a `dylib`, where the
/// assembly could no longer address them directly.
fn open_stack_pointers(thread: &Thread) -> impl Iterator<Item = u32> {
    frames_above(0, thread.top.get()).rev().map(|offset| thread.stack(offset))
}

/// The innermost call, about to be popped.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub offset: u64,
    pub time: Ticks,
    pub duration: u64,
}

impl Recorder<'_> {
    /// Pushes a call that starts now, at that `stack` pointer. Returns the time if the call is timed.
    #[inline(always)]
    pub fn enter(self, key: u32, stack: u32) -> Option<Ticks> {
        if stack::is_above(stack, self.stack(self.innermost_frame())) {
            self.end_calls_below(stack);
        }
        if is_off(key) {
            return None;
        }
        let is_at_limit = self.innermost_frame() >= self.extent.deepest.get();
        if is_at_limit && (self.too_deep.get() != 0 || !self.grow_frames()) {
            self.time_all_calls(clock::now());
            self.count(Mishap::TooDeep, 1);
            self.too_deep.add(1);
            self.epoch.set(0);
            return None;
        }
        let context = self.context_of_call(key);
        if self.is_to_count(self.tree().node(context)) {
            self.enter_counted(key, stack, context);
            return None;
        }
        Some(self.enter_timed(key, stack, context))
    }

    /// Pushes a timed call of the context at `offset`, and returns its start.
    #[inline(always)]
    fn enter_timed(self, key: u32, stack: u32, context: u32) -> Ticks {
        let arrived = clock::now();
        self.pass_time(arrived, true);
        self.time_counted_calls(arrived);
        self.meet_timer_if_due(arrived);
        let (tree, below) = (self.tree(), self.top.get());
        let frame = self.frame(below + FRAME_BYTES);
        frame.values_end.store(self.frame(below).values_end.load(Relaxed), Relaxed);
        frame.key.store(key, Relaxed);
        frame.stack.store(stack, Relaxed);
        tree.position().store(&frame.caller);
        tree.node(context).timed.add(1);
        Position::timed(context).store(&tree.head.position);
        let now = self.skip_own_time();
        self.begin_frame(frame, key, now);
        // The process may be killed between any two stores.
        compiler_fence(Release);
        frame.seal.store(cpu::checksum(key.into(), now.0) as u32, Relaxed);
        compiler_fence(Release);
        self.top.set(below + FRAME_BYTES);
        now
    }

    /// Gives the `frame` of a call of `key` its times.
    #[inline(always)]
    pub fn begin_frame(self, frame: &Frame, key: u32, start: Ticks) {
        frame.total_before.set(self.totals().counter(key >> ID_SHIFT).total.get());
        frame.child.set(0);
        frame.start.set(start.0);
    }

    /// Gives the time up to `now` to its owner, and makes every open call a timed one.
    #[inline(always)]
    pub fn time_all_calls(self, now: Ticks) {
        self.pass_time(now, false);
        self.time_counted_calls(now);
    }

    /// Ends the calls that an entry at `stack` cannot be inside, if there are any.
    #[cold]
    #[inline(never)]
    fn end_calls_below(self, stack: u32) {
        let open = frames_above(0, self.innermost_frame()).rev().map(|offset| self.stack(offset));
        if let count @ 1.. = stack::count_unwound(open, stack) {
            let now = clock::now();
            self.time_all_calls(now);
            self.end_unwound_calls(count, stack, now);
        }
    }

    /// Tells the callbacks of a call, a future or a poll that took `duration`, if that is slow enough to report.
    pub fn report_if_slow(self, key: u32, duration: u64, is_poll: bool) {
        if duration >= self.least_checked.get()
            && self.session().settings.slow_call.is_some()
            && let Some(callbacks) = CALLBACKS.get()
        {
            (callbacks.on_slow_call)(SlowCall {
                id: key >> ID_SHIFT,
                duration: Ticks(duration),
                is_poll,
            });
        }
    }

    /// Makes the call of `key` the innermost, if it is open and timed. A counted call is popped at once.
    #[inline(always)]
    pub fn ending(self, key: u32, stack: u32, now: Ticks) -> Option<Ending> {
        if self.exit_counted(key, stack, ExitDistances(exit_distances(key).load(Relaxed))) {
            return None;
        }
        self.time_all_calls(now);
        let top = self.top.get();
        let is_innermost = self.key(top) == key && self.stack(top) == stack;
        if (self.too_deep.get() != 0 || !is_innermost) && !self.unwind_to(key, stack, now) {
            return None;
        }
        if self.is_stale(self.top.get()) {
            self.drop_stale_calls();
            return None;
        }
        Some(self.innermost_ending(now))
    }

    #[inline(always)]
    fn innermost_ending(self, now: Ticks) -> Ending {
        let offset = self.top.get();
        let (start, child) = (self.frame(offset).start.get(), self.frame(offset).child.get());
        let mut duration = now.0.wrapping_sub(start);
        if duration.cast_signed() < child.cast_signed() || self.is_absurd(duration) {
            self.count(Mishap::ClockStep, 1);
            duration = child;
        }
        Ending { offset, time: Ticks(start.wrapping_add(duration)), duration }
    }

    /// Pops the innermost call, so that its caller at offset `below` becomes innermost.
    #[inline(always)]
    fn pop_to(self, below: u64) {
        self.tree_head.position.set(self.frame(below + FRAME_BYTES).caller.get());
        self.top.set(below);
        compiler_fence(Release);
        self.frame(below + FRAME_BYTES).seal.store(0, Relaxed);
    }

    /// Whether only a jump of the clock can explain `duration`.
    #[inline(always)]
    pub fn is_absurd(self, duration: u64) -> bool {
        duration >= self.least_checked.get() && self.session().is_younger_than(Ticks(duration))
    }

    /// Counts and pops the innermost call. If it is stored, `before_exit` is stored with it.
    #[inline(always)]
    pub fn end(self, key: u32, call: Ending, store: bool, before_exit: &[u64]) {
        let Ending { offset, time, duration } = call;
        let below = offset.wrapping_sub(FRAME_BYTES);
        let is_long = duration >= self.min_duration.get();
        if is_long || store || offset <= self.written.get() {
            self.store_entries();
            let mut writer = self.append(before_exit.len() + EVENT_WORDS);
            writer.put_all(before_exit.iter().copied());
            writer.put_event(record::EXIT, key, time.0);
            self.written.set(below);
        }
        let (frame, counter) = (self.frame(offset), self.totals().counter(key >> ID_SHIFT));
        counter.count_call(is_long);
        counter.total.set(frame.total_before.get().wrapping_add(duration));
        counter.own.add(duration.wrapping_sub(frame.child.get()));
        self.frame(below).child.add(duration);
        self.tree().node(self.tree().position().owner).time_since_review.add(duration);
        self.pop_to(below);
        if frame.key.load(Relaxed) & ON_STALE != 0 {
            self.drop_stale_calls();
        }
    }

    #[inline(always)]
    pub fn store_entries(self) {
        for offset in frames_above(self.written.get(), self.top.get()) {
            let words = usize::from(self.is_late(offset)) + self.values_of(offset).len();
            self.append(EVENT_WORDS + words).put_entry(&self, offset);
            self.written.set(offset);
        }
    }

    fn abandoned_bit(&self, key: u32) -> (&Word, u64) {
        let id = (key >> ID_SHIFT) as usize;
        (&self.abandoned[id / 64 % self.abandoned.len()], 1 << (id % 64))
    }

    /// Ends the innermost `count` calls, which an event at `stack` cannot be inside.
    #[cold]
    #[inline(never)]
    fn end_unwound_calls(self, count: usize, stack: u32, now: Ticks) {
        // A signal handler's alternate stack may lie just above the thread's.
        if count > 0 && signals::alternate_stack_room().is_none() {
            self.too_deep.set(0);
            self.leave_calls_above(self.top.get() - count as u64 * FRAME_BYTES, stack, now);
        }
    }

    /// Pops the calls whose exits an event at `stack` has passed over.
    ///
    /// An exact frame just below the event was unwound, and counts as ending `now`. Any other may be a
    /// suspended coroutine's, or was left by a `longjmp`. Its end is unknown, so it is abandoned.
    fn leave_calls_above(self, offset: u64, stack: u32, now: Ticks) {
        if self.top.get() == offset {
            return;
        }
        let largest_gap = self.largest_gap_in_stack();
        let left = frames_above(offset, self.top.get()).map(|offset| self.stack(offset));
        let last_unwound =
            offset + stack::count_nested(left, stack, largest_gap) as u64 * FRAME_BYTES;
        while let Some(top) = Some(self.top.get()).filter(|&top| top > offset) {
            let is_unwound =
                top <= last_unwound || stack::is_just_below(self.stack(top), stack, largest_gap);
            if self.is_stale(top) {
                self.drop_stale_innermost();
            } else if is_unwound && stack::is_exact(self.stack(top)) {
                self.guess_end_of_innermost(now);
            } else {
                self.count(Mishap::Abandoned, 1);
                let (word, bit) = self.abandoned_bit(self.key(top));
                word.set(word.get() | bit);
                self.abandoned_at.set(now.0);
                self.store_entries();
                self.abandon_innermost();
            }
        }
    }

    /// Counts and pops the innermost call, which has been left without an exit by `now`.
    pub fn guess_end_of_innermost(self, now: Ticks) {
        self.count(Mishap::Guessed, 1);
        self.tree().node(self.tree().position().owner).is_guessed.set(true);
        self.end(self.key(self.top.get()), self.innermost_ending(now), true, &[record::GUESS]);
    }

    /// Pops the calls inside the call of `key`, and returns whether that call is open.
    #[cold]
    #[inline(never)]
    fn unwind_to(self, key: u32, stack: u32, now: Ticks) -> bool {
        if is_off(key) {
            return false;
        }
        let count = stack::count_unwound_at_exit(open_stack_pointers(&self), stack);
        self.end_unwound_calls(count, stack.wrapping_sub(2), now);
        if let Some(fewer) = self.too_deep.get().checked_sub(1) {
            self.count(Mishap::TooDeep, 1);
            self.too_deep.set(fewer);
            return false;
        }
        let (word, bit) = self.abandoned_bit(key);
        let has_abandoned = word.get() & bit != 0;
        let open = frames_above(0, self.top.get())
            .rev()
            .take(stack::SEARCHED_FRAMES)
            .filter(|&offset| self.key(offset) == key)
            .map(|offset| OpenCall {
                place: offset,
                stack: self.stack(offset),
                may_have_lost_callee: has_abandoned
                    && self.frame(offset).start.get() < self.abandoned_at.get(),
            });
        let distances = ExitDistances(exit_distances(key).load(Relaxed));
        let found = stack::find_entry(open, stack, distances, has_abandoned);
        // The exit of a call that was dropped as stale must not be taken for an outer one's.
        let Some(found) = found.filter(|&offset| !self.is_stale(offset)) else {
            self.count(Mishap::UnmatchedExit, 1);
            return false;
        };
        let learned = distances.with(self.stack(found), stack);
        if learned != distances {
            exit_distances(key).store(learned.0, Relaxed);
        }
        self.leave_calls_above(found, stack, now);
        true
    }

    /// Pops a call without counting it. Its own time stays with its caller.
    pub fn abandon_innermost(self) {
        let (offset, below) = (self.top.get(), self.top.get().saturating_sub(FRAME_BYTES));
        if offset <= self.written.get() {
            self.append(1).put(record::abandon(self.key(offset)));
            self.written.set(below);
        }
        self.frame(below).child.add(self.frame(offset).child.get());
        self.pop_to(below);
    }
}
