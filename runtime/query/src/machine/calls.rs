//! A thread's open calls. [`luge_format::stack`] decides which of them an event ends, as it does for a recording.

use std::sync::atomic::Ordering::Relaxed;

use luge_format::Ticks;
use luge_format::stack::{self, ExitDistances, OpenCall, SEARCHED_FRAMES};

use super::Machine;
use super::memory::{Buffer, Memory};
use super::state::{Frame, ThreadState, ValueRange};
use crate::value::Fault;
use crate::verify::VerifiedSite;

impl<M: Memory> ThreadState<M> {
    #[inline]
    pub(super) fn open_calls(&self) -> &[Frame] {
        self.frames.get(..self.depth).unwrap_or_default()
    }

    /// The stack pointers of the open calls, innermost first.
    fn stack_pointers(&self) -> impl Iterator<Item = u32> {
        self.open_calls().iter().rev().map(|frame| frame.stack)
    }

    /// How many bytes of the values belong to open calls.
    #[inline]
    pub(super) fn open_value_bytes(&self) -> u32 {
        self.open_calls().last().map_or(0, |frame| frame.values.end)
    }

    /// Leaves time that queries have `spent` out of the durations of the open calls.
    #[inline]
    pub fn leave_out(&mut self, spent: Ticks) {
        self.spent = self.spent.wrapping_add(spent.0);
    }

    /// When the innermost open call began, if that is a call of `site`.
    pub fn start_of_innermost(&self, site: u32) -> Option<Ticks> {
        self.open_calls().last().filter(|frame| frame.site == site).map(|frame| Ticks(frame.start))
    }

    #[inline]
    pub(super) fn push(
        &mut self,
        site: u32,
        stack: u32,
        time: Ticks,
        awaits_arguments: bool,
    ) -> Result<(), Fault> {
        let end = self.open_value_bytes();
        let room = match self.too_deep {
            0 => self.frames.room(self.depth..self.depth + 1, Fault::TooDeep),
            _ => Err(Fault::TooDeep),
        };
        room.inspect_err(|_| self.too_deep += 1)?.fill(Frame {
            site,
            stack,
            awaits_arguments,
            has_outlived_abandoned_call: false,
            values: ValueRange { start: end, end },
            start: time.0,
            spent_before: self.spent,
        });
        self.depth += 1;
        Ok(())
    }

    /// Drops the open calls of the sites whose exits will not be seen.
    pub fn forget(&mut self, is_gone: &dyn Fn(u32) -> bool) {
        for index in 0..std::mem::take(&mut self.depth).min(self.frames.len()) {
            if !is_gone(self.frames[index].site) {
                self.frames[self.depth] = self.frames[index];
                self.depth += 1;
            }
        }
        self.too_deep = 0;
    }

    fn abandoned_bit(&mut self, site: u32) -> (&mut u64, u64) {
        let word = site as usize / 64 % self.abandoned_sites.len();
        (&mut self.abandoned_sites[word], 1 << (site % 64))
    }

    /// Notes that a call of `site` was abandoned. Its exit may yet come, and must not end another call.
    fn note_abandoned(&mut self, site: u32) {
        let (word, bit) = self.abandoned_bit(site);
        *word |= bit;
        for frame in self.frames[..self.depth].iter_mut().rev() {
            // The callers of a marked frame are marked too.
            if std::mem::replace(&mut frame.has_outlived_abandoned_call, true) {
                break;
            }
        }
    }
}

impl<M: Memory> Machine<'_, M> {
    /// Drops the calls that one which begins at `stack` cannot be inside.
    #[inline(always)]
    pub(super) fn unwind_at_entry(&mut self, stack: u32) {
        if self.thread.open_calls().last().is_some_and(|top| stack::is_above(stack, top.stack)) {
            self.drop_unwound(stack::count_unwound(self.thread.stack_pointers(), stack), stack);
        }
    }

    /// Makes the call that an exit at `stack` ends the innermost, and returns its frame.
    #[inline(always)]
    pub(super) fn unwind_at_exit(
        &mut self,
        verified: &VerifiedSite,
        site: u32,
        stack: u32,
    ) -> Option<Frame> {
        let known = || ExitDistances(verified.exit_distances.load(Relaxed));
        let is_innermost = self.thread.open_calls().last().is_some_and(|top| {
            top.site == site && (top.stack == stack || known().contains(top.stack, stack))
        });
        if self.thread.too_deep != 0 || !is_innermost {
            self.search_for_entry(verified, site, stack)?;
        }
        self.thread.open_calls().last().copied()
    }

    #[cold]
    fn search_for_entry(&mut self, verified: &VerifiedSite, site: u32, stack: u32) -> Option<()> {
        self.drop_unwound(stack::count_unwound_at_exit(self.thread.stack_pointers(), stack), stack);
        if self.thread.too_deep != 0 {
            self.thread.too_deep -= 1;
            return None;
        }
        let (word, bit) = self.thread.abandoned_bit(site);
        let has_abandoned = *word & bit != 0;
        let frames = self.thread.open_calls().iter().enumerate().rev().take(SEARCHED_FRAMES);
        let calls = frames.filter(|(_, frame)| frame.site == site).map(|(place, frame)| OpenCall {
            place,
            stack: frame.stack,
            may_have_lost_callee: has_abandoned && frame.has_outlived_abandoned_call,
        });
        let known = ExitDistances(verified.exit_distances.load(Relaxed));
        let found = stack::find_entry(calls, stack, known, has_abandoned)?;
        let learned = known.with(self.thread.frames[found].stack, stack);
        if learned != known {
            verified.exit_distances.store(learned.0, Relaxed);
        }
        self.drop_innermost(self.thread.depth - 1 - found);
        Some(())
    }

    /// Drops the `count` innermost calls, which an event at `stack` seems to have unwound.
    #[cold]
    fn drop_unwound(&mut self, count: usize, stack: u32) {
        // A signal handler's own stack may lie just above the thread's.
        if count > 0 && !self.host.is_signal_stack(stack) {
            self.thread.too_deep = 0;
            self.drop_innermost(count);
        }
    }

    fn drop_innermost(&mut self, count: usize) {
        for _ in 0..count {
            self.thread.depth -= 1;
            let Frame { site, stack, .. } = self.thread.frames[self.thread.depth];
            // The exit of an exact frame fits no other frame.
            if !stack::is_exact(stack) {
                self.thread.note_abandoned(site);
            }
            self.table.count_fault(Fault::LeftOpen, None);
        }
    }
}
