//! Turns one thread's events into firings.

mod cells;
pub(crate) mod direct;
mod run;
pub(crate) mod table;
mod text;

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use luge_format::{TickRate, Ticks, message, stack};
pub use table::Table;
use zerocopy::FromZeros;

use self::cells::{Arrays, Cell};
use crate::code::{MAX_NAMES, REGISTERS};
use crate::{Needs, Query, Value};

const FRAMES: usize = 1 << 17;
const VALUE_BYTES: usize = 512 << 10;
/// What one firing may copy.
const SCRATCH_BYTES: usize = 8 << 10;
/// What its keys may take.
const KEY_WORDS: usize = 1024;

/// What all threads of a query use together.
#[derive(FromZeros)]
pub struct Shared {
    /// Once set, only `END` fires.
    pub has_exited: AtomicBool,
    globals: [Cell; MAX_NAMES],
    arrays: Arrays,
}

/// What a query may ask of its process.
pub trait Host {
    /// The static at that place in the catalog.
    fn exposed(&self, place: u32) -> Option<Value>;
    fn snapshot(&self, why: &str);
}

#[derive(Clone, Copy)]
pub struct Clock {
    /// When `now` was zero.
    pub start: Ticks,
    pub rate: TickRate,
}

/// How a call began or ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Poll {
    /// It is no poll, or at its entry, a future's first.
    Whole,
    /// It is a poll, and fires nothing.
    Other,
    /// Its future is ready, and was first polled then.
    Ready(Ticks),
}

/// A message.
#[derive(Clone, Copy)]
pub struct Logged<'a> {
    pub level: &'a str,
    pub values: message::Values<'a>,
    pub write_text: &'a dyn Fn(&mut dyn Write),
}

#[derive(Clone, Copy, FromZeros)]
struct Frame {
    site: u32,
    stack: u32,
    /// Whether its entry is yet to fire, for want of its arguments.
    is_waiting: bool,
    /// Where its values lie.
    values: [u32; 2],
    start: u64,
    /// [`Own::spent`] at its start.
    spent: u64,
}

impl Frame {
    #[inline]
    fn is_on(&self, stack: u32) -> bool {
        stack::fits(self.stack, stack)
    }
}

/// What a query keeps for one thread.
#[derive(FromZeros)]
#[repr(C)]
pub struct Own {
    pub pid: u32,
    pub tid: u32,
    /// Padded with zeros.
    pub name: [u8; 16],
    /// The ticks that queries have taken of the thread, which durations leave out.
    pub spent: u64,
    depth: usize,
    /// How many calls are open beyond the last frame.
    too_deep: u64,
    has_left_open: bool,
    scratch_len: usize,
    registers: [Value; REGISTERS],
    keys: [u64; KEY_WORDS],
    scratch: [u8; SCRATCH_BYTES],
    locals: [Cell; MAX_NAMES],
    frames: [Frame; FRAMES],
    values: [u8; VALUE_BYTES],
}

impl Own {
    #[inline]
    fn open(&self) -> &[Frame] {
        self.frames.get(..self.depth).unwrap_or_default()
    }

    /// Drops the open calls of the sites whose exits will not be seen.
    pub fn forget(&mut self, is_gone: &dyn Fn(u32) -> bool) {
        for at in 0..std::mem::take(&mut self.depth).min(FRAMES) {
            if !is_gone(self.frames[at].site) {
                self.frames[self.depth % FRAMES] = self.frames[at];
                self.depth += 1;
            }
        }
        self.too_deep = 0;
    }
}

/// What the clauses of one probe see.
#[derive(Clone, Copy, Default)]
struct Firing<'a> {
    site: u32,
    time: Ticks,
    duration: Ticks,
    /// How many frames are those of its callers, and how many its stack has.
    callers: usize,
    depth: usize,
    values: [u32; 2],
    logged: Option<&'a Logged<'a>>,
}

pub struct Machine<'a> {
    pub query: &'a Query,
    pub shared: &'a Shared,
    pub host: &'a dyn Host,
    pub clock: Clock,
    pub own: &'a mut Own,
    pub table: &'a mut Table,
}

impl Machine<'_> {
    /// `stack` is the stack pointer as `luge_format::stack` has it, or zero if that is unknown.
    #[inline]
    pub fn enter(&mut self, site: u32, time: Ticks, poll: Poll, stack: u32) {
        let Some(bound) = self.query.sites.get(site as usize) else { return };
        if bound.only_counts {
            if poll == Poll::Whole
                && !self.shared.has_exited.load(Relaxed)
                && !self.table.count_again(site)
            {
                self.count_first(&bound.direct[0], site);
            }
            return;
        }
        if self.own.open().last().is_some_and(|top| stack::is_above(stack, top.stack)) {
            self.drop_unwound(stack);
        }
        let fires = poll == Poll::Whole && !bound.site.clauses[0].is_empty();
        let (is_waiting, callers) = (fires && bound.needs[0].has(Needs::VALUES), self.own.depth);
        if bound.is_tracked {
            let (end, spent) =
                (self.own.open().last().map_or(0, |it| it.values[1]), self.own.spent);
            let Some(frame) = self.own.frames.get_mut(callers) else {
                self.own.too_deep += 1;
                return self.table.count(crate::Fault::TooDeep, usize::MAX);
            };
            *frame = Frame { site, stack, is_waiting, values: [end; 2], start: time.0, spent };
            self.own.depth += 1;
        }
        if fires && !is_waiting && !self.fires_directly(&bound.direct[0], site, Ticks(0)) {
            self.fire(
                &bound.site.clauses[0],
                &Firing { site, time, callers, depth: self.own.depth, ..Firing::default() },
            );
        }
    }

    /// Gives the innermost call, if it is of `site`, the value records of its arguments or its results.
    pub fn values(&mut self, site: u32, records: &[u8]) {
        let (depth, own) = (self.own.depth, &mut *self.own);
        let Some(frame) = own
            .frames
            .get_mut(depth.wrapping_sub(1))
            .filter(|it| it.site == site && own.too_deep == 0)
        else {
            return;
        };
        let end = frame.values[1] as usize;
        if let Some(room) = own.values.get_mut(end..end + records.len()) {
            room.copy_from_slice(records);
            frame.values[1] += records.len() as u32;
        }
        if std::mem::take(&mut frame.is_waiting) {
            self.fire_entry(depth);
        }
    }

    #[inline(never)]
    fn fire_entry(&mut self, depth: usize) {
        let Frame { site, start, values, .. } = self.own.frames[(depth - 1) % FRAMES];
        let firing = Firing {
            site,
            time: Ticks(start),
            callers: depth - 1,
            depth,
            values,
            ..Firing::default()
        };
        self.query.sites.get(site as usize).inspect(|it| self.fire(&it.site.clauses[0], &firing));
    }

    /// An exit whose entry was not seen fires nothing. One that passes over frames abandons them.
    #[inline]
    pub fn exit(&mut self, site: u32, time: Ticks, poll: Poll, stack: u32) {
        let Some(bound) = self.query.sites.get(site as usize).filter(|it| it.is_tracked) else {
            return;
        };
        if self.own.too_deep > 0 {
            return self.own.too_deep -= 1;
        }
        let callers = match self.own.open().last() {
            Some(top) if top.site == site && top.is_on(stack) => self.own.depth - 1,
            _ => match self.unwind_to(site, stack) {
                Some(callers) => callers,
                None => return,
            },
        };
        let Frame { is_waiting, values, start, spent, .. } = self.own.frames[callers % FRAMES];
        if is_waiting {
            self.fire_entry(callers + 1);
        }
        self.own.depth = callers;
        let (start, spent) = match poll {
            Poll::Whole => (Ticks(start), self.own.spent.wrapping_sub(spent)),
            Poll::Ready(born) if born >= self.clock.start => (born, 0),
            _ => return,
        };
        // Its entry may have been passed before the clock was asked for.
        if !bound.is_timed || start >= self.clock.start {
            let duration = time.since(start).since(Ticks(spent));
            if self.fires_directly(&bound.direct[1], site, duration) {
                return;
            }
            self.fire(
                &bound.site.clauses[1],
                &Firing { site, time, duration, callers, depth: callers + 1, values, logged: None },
            );
        }
    }

    /// Drops the calls that one which begins at `stack` cannot be inside.
    #[cold]
    fn drop_unwound(&mut self, stack: u32) {
        let open = self.own.open().iter().rev().map(|it| it.stack);
        for _ in 0..if stack == 0 { 0 } else { stack::count_unwound(open, stack) } {
            (self.own.depth, self.own.too_deep) = (self.own.depth - 1, 0);
            self.table.count(crate::Fault::LeftOpen, usize::MAX);
        }
    }

    /// The place of the frame that an exit ends. The stack pointer also moves far within a function
    /// that has a large frame, so the innermost is doubted only once calls have been left open.
    #[cold]
    fn unwind_to(&mut self, site: u32, stack: u32) -> Option<usize> {
        let (open, is_trusted) =
            (self.own.open(), !self.own.has_left_open && !stack::is_exact(stack));
        let innermost = || open.iter().rposition(|it| it.site == site).filter(|_| is_trusted);
        let found =
            open.iter().rposition(|it| it.site == site && it.is_on(stack)).or_else(innermost)?;
        for _ in found + 1..self.own.depth {
            self.own.has_left_open = true;
            self.table.count(crate::Fault::LeftOpen, usize::MAX);
        }
        Some(found)
    }

    pub fn message(&mut self, site: u32, time: Ticks, logged: &Logged) {
        let depth = self.own.depth;
        let firing =
            Firing { site, time, callers: depth, depth, logged: Some(logged), ..Firing::default() };
        self.query.sites.get(site as usize).inspect(|it| self.fire(&it.site.clauses[0], &firing));
    }

    /// Runs the clause of one of the query's timers, even after an exit.
    pub fn timer(&mut self, clause: u16, time: Ticks) {
        self.run(clause, &Firing { site: u32::MAX, time, ..Firing::default() });
    }

    #[inline(always)]
    fn fire(&mut self, clauses: &[u16], firing: &Firing) {
        if !self.shared.has_exited.load(Relaxed) {
            clauses.iter().for_each(|&clause| self.run(clause, firing));
        }
    }
}
