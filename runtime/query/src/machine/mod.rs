//! Turns one thread's events into firings.

mod cells;
pub(crate) mod direct;
pub(crate) mod memory;
#[cfg(feature = "client")]
pub(crate) mod parked;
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
use crate::{Buffer, Fault, Memory, Needs, Query, Reserved, Value};

const FRAMES: usize = 1 << 17;
/// How many outer calls are checked when one is abandoned.
const SEARCHED_FRAMES: usize = 256;
const VALUE_BYTES: usize = 512 << 10;
/// What one firing may copy.
const SCRATCH_BYTES: usize = 8 << 10;
/// What its keys may take.
const KEY_WORDS: usize = 1024;
/// For how many functions a thread remembers [`KnownDistances`].
const KNOWN_DISTANCES: usize = 64;

/// What all threads of a query use together.
#[derive(FromZeros)]
pub struct Shared<M: Memory = Reserved> {
    /// Once set, only `END` fires.
    pub has_exited: AtomicBool,
    globals: [Cell; MAX_NAMES],
    arrays: Arrays<M>,
}

impl<M: Memory> Shared<M> {
    /// Makes room for the arrays of `query`, if it has any, before any of its probes fires.
    pub fn prepare(&mut self, query: &Query) -> Result<(), Fault> {
        if query.needs().has(Needs::ARRAYS) { self.arrays.reserve() } else { Ok(()) }
    }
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
    /// As in [`stack::OpenCall`].
    may_have_lost_callee: bool,
    /// Where its values lie.
    values: [u32; 2],
    start: u64,
    /// [`Own::spent`] at its start.
    spent: u64,
}

impl Frame {
    #[inline]
    fn is_on(&self, stack: u32) -> bool {
        self.stack == stack || (!self.may_have_lost_callee && stack::fits(self.stack, stack))
    }
}

/// How far from its entries the exits of a function with a large frame have lain.
#[derive(Clone, Copy, FromZeros)]
struct KnownDistances {
    site: u32,
    /// The bits of a [`stack::ExitDistances`].
    distances: u64,
}

/// What a query keeps for one thread.
#[derive(FromZeros)]
#[repr(C)]
pub struct Own<M: Memory = Reserved> {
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
    frames: M::Buffer<Frame, 32, FRAMES>,
    values: M::Buffer<u8, 512, VALUE_BYTES>,
    registers: [Value; REGISTERS],
    known_distances: [KnownDistances; KNOWN_DISTANCES],
    keys: [u64; KEY_WORDS],
    scratch: [u8; SCRATCH_BYTES],
    locals: [Cell; MAX_NAMES],
}

impl<M: Memory> Own<M> {
    #[inline]
    fn open(&self) -> &[Frame] {
        self.frames.get(..self.depth).unwrap_or_default()
    }

    /// When the innermost open call began, if that is a call of `site`.
    pub fn start_of_innermost(&self, site: u32) -> Option<Ticks> {
        self.open().last().filter(|frame| frame.site == site).map(|frame| Ticks(frame.start))
    }

    /// Drops the open calls of the sites whose exits will not be seen.
    pub fn forget(&mut self, is_gone: &dyn Fn(u32) -> bool) {
        for at in 0..std::mem::take(&mut self.depth).min(self.frames.len()) {
            if !is_gone(self.frames[at].site) {
                self.frames[self.depth] = self.frames[at];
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

pub struct Machine<'a, M: Memory = Reserved> {
    pub query: &'a Query,
    pub shared: &'a Shared<M>,
    pub host: &'a dyn Host,
    pub clock: Clock,
    pub own: &'a mut Own<M>,
    pub table: &'a mut Table<M>,
}

impl<M: Memory> Machine<'_, M> {
    /// `stack` is the stack pointer as `luge_format::stack` has it, or zero if that is unknown.
    #[inline]
    pub fn enter(&mut self, site: u32, time: Ticks, poll: Poll, stack: u32) {
        let Some(bound) = self.query.site(site) else { return };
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
            let frame = Frame {
                site,
                stack,
                is_waiting,
                may_have_lost_callee: false,
                values: [end; 2],
                start: time.0,
                spent,
            };
            let room = match self.own.too_deep {
                0 => self.own.frames.room(callers..callers + 1, Fault::TooDeep),
                _ => Err(Fault::TooDeep),
            };
            match room {
                Ok(room) => room.fill(frame),
                Err(fault) => {
                    self.own.too_deep += 1;
                    return self.table.count(fault, usize::MAX);
                }
            }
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
        if let Ok(room) = own.values.room(end..end + records.len(), Fault::TooDeep) {
            room.copy_from_slice(records);
            frame.values[1] += records.len() as u32;
        }
        if std::mem::take(&mut frame.is_waiting) {
            self.fire_entry(depth);
        }
    }

    #[inline(never)]
    fn fire_entry(&mut self, depth: usize) {
        let Some(&Frame { site, start, values, .. }) = self.own.frames.get(depth - 1) else {
            return;
        };
        let firing = Firing {
            site,
            time: Ticks(start),
            callers: depth - 1,
            depth,
            values,
            ..Firing::default()
        };
        self.query.site(site).inspect(|it| self.fire(&it.site.clauses[0], &firing));
    }

    /// An exit whose entry was not seen fires nothing. One that passes over frames abandons them.
    #[inline]
    pub fn exit(&mut self, site: u32, time: Ticks, poll: Poll, stack: u32) {
        let Some(bound) = self.query.site(site).filter(|it| it.is_tracked) else {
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
        let Some(&Frame { is_waiting, values, start, spent, .. }) = self.own.frames.get(callers)
        else {
            return;
        };
        if is_waiting {
            self.fire_entry(callers + 1);
        }
        self.own.depth = callers;
        let busy = time.since(Ticks(start)).since(Ticks(self.own.spent.wrapping_sub(spent)));
        // Its entry may have been passed before the clock was asked for.
        let is_busy_known = !bound.is_timed || Ticks(start) >= self.clock.start;
        let firing = |duration| Firing {
            site,
            time,
            duration,
            callers,
            depth: callers + 1,
            values,
            logged: None,
        };
        if poll != Poll::Whole
            && is_busy_known
            && !self.fires_directly(&bound.direct[2], site, busy)
        {
            self.fire(&bound.site.clauses[2], &firing(busy));
        }
        let duration = match poll {
            Poll::Whole if is_busy_known => busy,
            Poll::Ready(born) if born >= self.clock.start => time.since(born),
            _ => return,
        };
        if !self.fires_directly(&bound.direct[1], site, duration) {
            self.fire(&bound.site.clauses[1], &firing(duration));
        }
    }

    /// Drops the calls that one which begins at `stack` cannot be inside.
    #[cold]
    fn drop_unwound(&mut self, stack: u32) {
        let open = self.own.open().iter().rev().map(|it| it.stack);
        for _ in 0..if stack == 0 { 0 } else { stack::count_unwound(open, stack) } {
            (self.own.depth, self.own.too_deep) = (self.own.depth - 1, 0);
            self.table.count(Fault::LeftOpen, usize::MAX);
        }
    }

    /// The place of the frame that an exit ends. The stack pointer also moves far within a function
    /// that has a large frame, which is doubted only once calls have been left open.
    #[cold]
    fn unwind_to(&mut self, site: u32, stack: u32) -> Option<usize> {
        let slot = site as usize % KNOWN_DISTANCES;
        let KnownDistances { site: known_site, distances } = self.own.known_distances[slot];
        let known = stack::ExitDistances(if known_site == site { distances } else { 0 });
        let open = self.own.open().iter().enumerate().rev().filter(|it| it.1.site == site);
        let open = open.map(|(place, frame)| stack::OpenCall {
            place: (place, frame.stack),
            stack: frame.stack,
            may_have_lost_callee: frame.may_have_lost_callee,
        });
        let (found, of_frame) = stack::find_entry(open, stack, known, self.own.has_left_open)?;
        let distances = known.with(of_frame, stack).0;
        if distances != 0 {
            self.own.known_distances[slot] = KnownDistances { site, distances };
        }
        for left in found + 1..self.own.depth {
            let Frame { site, stack, .. } = self.own.frames[left];
            // The exit of an exact frame fits no other.
            if !stack::is_exact(stack) {
                self.own.has_left_open = true;
                // Only a call of the same function that lies just above it could take its exit.
                let outer = self.own.frames[..found].iter_mut().rev().take(SEARCHED_FRAMES);
                for frame in outer.filter(|it| it.site == site && it.is_on(stack)) {
                    frame.may_have_lost_callee = true;
                }
            }
            self.table.count(Fault::LeftOpen, usize::MAX);
        }
        Some(found)
    }

    pub fn message(&mut self, site: u32, time: Ticks, logged: &Logged) {
        let depth = self.own.depth;
        let firing =
            Firing { site, time, callers: depth, depth, logged: Some(logged), ..Firing::default() };
        self.query.site(site).inspect(|it| self.fire(&it.site.clauses[0], &firing));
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
