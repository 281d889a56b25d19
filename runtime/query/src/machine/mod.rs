//! Turns one thread's events into firings of probes.

mod calls;
mod cells;
pub(crate) mod memory;
#[cfg(feature = "client")]
pub(crate) mod parked;
mod run;
mod scratch;
mod shortcuts;
mod state;
mod suspended;
pub(crate) mod table;
mod text;
mod variables;

/// What [`cells`] is built from. Its model check swaps in loom's atomics, and smaller buckets.
mod sync {
    pub use std::hint::spin_loop;
    pub use std::sync::atomic::{AtomicBool, AtomicU64, fence};

    pub use zerocopy::FromZeros;

    pub const ELEMENTS_PER_BUCKET: usize = 16;
}

use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;

use luge_format::record::{FutureId, Record, Records};
use luge_format::{TickRate, Ticks, message};
pub use state::{SharedState, ThreadState};
pub use table::Table;
use zerocopy::IntoBytes;

use self::memory::{Buffer, Memory, Reserved};
use self::state::{Frame, ValueRange};
use crate::code::{REGISTERS, Site};
use crate::value::{Fault, Value};
use crate::verify::{Needs, Query, VerifiedSite};

/// What a query may ask of its process.
pub trait Host {
    /// The value of the static at `place` in the catalog.
    fn exposed(&self, place: u32) -> Option<Value>;
    fn snapshot(&self, why: &str);

    /// Whether `stack` is the low half of an address in the thread's alternate signal stack.
    fn is_signal_stack(&self, _stack: u32) -> bool {
        false
    }
}

#[derive(Clone, Copy)]
pub struct Clock {
    /// The time at which the built-in `now` was zero.
    pub start: Ticks,
    pub rate: TickRate,
}

/// How a call began or ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Poll {
    /// The call is not a poll, or this is the entry of a future's first poll.
    FirstOrNone,
    /// The call is a poll that neither begins nor ends its future.
    Other,
    /// The poll has left this future pending. Only a site that keeps arguments need be told more than
    /// [`Poll::Other`], or be told the future's address.
    Pending(FutureId),
    /// The poll has ended this future.
    Ready(FutureId),
}

/// A message, as a `log:` probe sees it.
#[derive(Clone, Copy)]
pub struct Logged<'a> {
    pub level: &'a str,
    pub values: message::Values<'a>,
    pub write_text: &'a dyn Fn(&mut dyn Write),
}

/// What the clauses of one probe see.
#[derive(Clone, Copy, Default)]
struct Firing<'a> {
    site: u32,
    time: Ticks,
    duration: Ticks,
    /// How many frames belong to the callers of the probed function.
    callers: usize,
    /// How many frames the built-in `stack` has.
    depth: usize,
    values: ValueRange,
    logged: Option<&'a Logged<'a>>,
}

pub struct Machine<'a, M: Memory = Reserved> {
    pub query: &'a Query,
    pub shared: &'a SharedState<M>,
    pub host: &'a dyn Host,
    pub clock: Clock,
    pub thread: &'a mut ThreadState<M>,
    pub table: &'a mut Table<M>,
}

impl<M: Memory> Machine<'_, M> {
    /// Takes an entry. `stack` is the stack pointer as `luge_format::stack` has it; a trace gives zero.
    #[inline]
    pub fn enter(&mut self, site: u32, time: Ticks, poll: Poll, stack: u32) {
        let Some(verified) = self.query.site(site) else { return };
        if verified.only_counts {
            if poll == Poll::FirstOrNone
                && !self.has_exited()
                && !self.table.add_to_cached_count(site)
            {
                self.count_and_cache(verified, site);
            }
            return;
        }
        self.unwind_at_entry(stack);
        let fires = poll == Poll::FirstOrNone && !verified.site.clauses[Site::ON_ENTRY].is_empty();
        let [entry_needs, _] = verified.needs;
        let awaits_arguments = fires && entry_needs.has(Needs::VALUES);
        let callers = self.thread.depth;
        if verified.is_tracked
            && let Err(fault) = self.thread.push(site, stack, time, awaits_arguments)
        {
            return self.table.count_fault(fault, None);
        }
        if fires && !awaits_arguments {
            let depth = self.thread.depth;
            let firing = || Firing { site, time, callers, depth, ..Firing::default() };
            self.fire(verified, Site::ON_ENTRY, firing);
        }
    }

    /// Gives the innermost call, if it is of `site`, the value records of its arguments or its results.
    pub fn values(&mut self, site: u32, records: &[u8]) {
        self.add_values(site, records, true);
    }

    /// Like [`Self::values`], for records that come in parts. The entry fires once the last part has come.
    #[inline(always)]
    pub fn add_values(&mut self, site: u32, records: &[u8], is_last: bool) {
        let thread = &mut *self.thread;
        let Some(frame) = thread.frames.get_mut(thread.depth.wrapping_sub(1)) else { return };
        if frame.site != site || thread.too_deep != 0 {
            return;
        }
        let end = frame.values.end as usize;
        if let Ok(room) = thread.values.room(end..end + records.len(), Fault::TooDeep) {
            room.copy_from_slice(records);
            frame.values.end += records.len() as u32;
        }
        if is_last && std::mem::take(&mut frame.awaits_arguments) {
            let frame = *frame;
            self.fire_late_entry(frame);
        }
    }

    /// Fires the entry of the innermost call, whose `frame` was waiting for its arguments.
    #[inline(always)]
    fn fire_late_entry(&mut self, Frame { site, start, values, .. }: Frame) {
        let Some(verified) = self.query.site(site) else { return };
        if verified.count_by_argument.is_some_and(|it| self.try_count_by_argument(it, values)) {
            return;
        }
        let (time, depth) = (Ticks(start), self.thread.depth);
        let firing = Firing { site, time, callers: depth - 1, depth, values, ..Firing::default() };
        self.interpret(&verified.site.clauses[Site::ON_ENTRY], &firing);
    }

    /// Takes an exit. One whose entry was not seen fires nothing.
    #[inline]
    pub fn exit(&mut self, site: u32, time: Ticks, poll: Poll, stack: u32) {
        let Some(verified) = self.query.site(site).filter(|it| it.is_tracked) else { return };
        let Some(mut frame) = self.unwind_at_exit(verified, site, stack) else { return };
        if frame.awaits_arguments {
            self.fire_late_entry(frame);
        }
        if verified.keeps_arguments {
            frame.values = self.carry_arguments(verified, site, frame.values, poll);
        }
        let (depth, callers) = (self.thread.depth, self.thread.depth - 1);
        self.thread.depth = callers;
        if !verified.has_exit_clauses {
            return;
        }

        let spent_by_queries = Ticks(self.thread.spent.wrapping_sub(frame.spent_before));
        let busy = time.since(Ticks(frame.start)).since(spent_by_queries);
        // The entry may have been passed before the query asked for the clock.
        let is_busy_known = !verified.is_timed || Ticks(frame.start) >= self.clock.start;
        let values = frame.values;
        let firing =
            |duration| Firing { site, time, duration, callers, depth, values, logged: None };
        // Only async code has such clauses. With the compiler's sleds, each of its calls is a poll.
        if is_busy_known && !verified.site.clauses[Site::ON_POLL].is_empty() {
            self.fire(verified, Site::ON_POLL, || firing(busy));
        }
        let duration = match poll {
            Poll::FirstOrNone if is_busy_known => busy,
            Poll::Ready(FutureId { born, .. }) if born >= self.clock.start => time.since(born),
            _ => return,
        };
        self.fire(verified, Site::ON_RETURN, || firing(duration));
    }

    /// Takes the end of a `future` that is known only after its last poll, as that of a span is.
    pub fn end_future(&mut self, site: u32, time: Ticks, future: FutureId) {
        let Some(verified) = self.query.site(site).filter(|it| it.has_exit_clauses) else { return };
        if future.born < self.clock.start {
            return;
        }
        // The frame only holds the arguments.
        if let Err(fault) = self.thread.push(site, 0, time, false) {
            self.thread.too_deep -= 1;
            return self.table.count_fault(fault, None);
        }
        let mut values = self.thread.open_calls().last().map(|it| it.values).unwrap_or_default();
        if verified.keeps_arguments {
            values = self.carry_arguments(verified, site, values, Poll::Ready(future));
        }
        let (depth, callers) = (self.thread.depth, self.thread.depth - 1);
        self.thread.depth = callers;
        let duration = time.since(future.born);
        let firing = || Firing { site, time, duration, callers, depth, values, logged: None };
        self.fire(verified, Site::ON_RETURN, firing);
    }

    /// Keeps the arguments among the `values` of the innermost call, which is a poll, for the later polls of its
    /// future. A poll that has none gets those. Returns its values afterwards.
    #[inline(never)]
    fn carry_arguments(
        &mut self,
        verified: &VerifiedSite,
        site: u32,
        values: ValueRange,
        poll: Poll,
    ) -> ValueRange {
        let (Poll::Pending(future) | Poll::Ready(future)) = poll else { return values };
        let Some(bucket) = self.shared.suspended.get(suspended::bucket_of(future)) else {
            return values;
        };
        let (mut words, mut len, mut is_first) = ([0; suspended::RECORD_WORDS], 0, false);
        let mut unread = values.within(&self.thread.values);
        let mut records = Records::new(unread);
        while let Some(Record::Value { slot, .. }) = records.next() {
            let (record, rest) = unread.split_at(unread.len() - records.remaining_bytes());
            (unread, is_first) = (rest, is_first || !slot.is_result);
            if !slot.is_result
                && verified.site.value_positions.contains(&slot.index)
                && let Some(room) = words.as_mut_bytes().get_mut(len..len + record.len())
            {
                room.copy_from_slice(record);
                len += record.len();
            }
        }
        let has_ended = matches!(poll, Poll::Ready(_));
        if !is_first {
            let len = bucket.fetch(future, has_ended, &mut words);
            self.add_values(site, words[..len].as_bytes(), false);
        } else if !has_ended {
            // A span may get more fields in a later poll.
            bucket.forget(future);
            bucket.keep(future, &words[..len / 8]);
        }
        self.thread.open_calls().last().map_or(values, |frame| frame.values)
    }

    pub fn message(&mut self, site: u32, time: Ticks, logged: &Logged) {
        let Some(verified) = self.query.site(site) else { return };
        let (depth, logged) = (self.thread.depth, Some(logged));
        let firing = Firing { site, time, callers: depth, depth, logged, ..Firing::default() };
        self.interpret(&verified.site.clauses[Site::ON_ENTRY], &firing);
    }

    /// Runs the clause of one of the query's timers, even after `exit()`.
    pub fn timer(&mut self, clause: u16, time: Ticks) {
        self.run(clause, &Firing { site: u32::MAX, time, ..Firing::default() });
    }

    /// Fires one of a site's probes. `firing` is a closure so that a shortcut builds only what it reads.
    #[inline(always)]
    fn fire<'a>(&mut self, site: &VerifiedSite, probe: usize, firing: impl Fn() -> Firing<'a>) {
        match &site.shortcuts[probe] {
            Some(shortcuts) => self.take_shortcuts(shortcuts, firing().site, firing().duration),
            None => self.interpret(&site.site.clauses[probe], &firing()),
        }
    }

    #[inline(always)]
    fn interpret(&mut self, clauses: &[u16], firing: &Firing) {
        if !self.has_exited() {
            for &clause in clauses {
                self.run(clause, firing);
            }
        }
    }

    #[inline(always)]
    fn has_exited(&self) -> bool {
        self.shared.has_exited.load(Relaxed)
    }

    #[inline(always)]
    fn register(&self, number: u8) -> Value {
        self.thread.registers[usize::from(number) % REGISTERS]
    }
}
