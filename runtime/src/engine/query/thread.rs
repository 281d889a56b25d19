//! What a thread keeps for queries.
//!
//! A plain sled only adds its event to the thread's queue, in a few registers. Rust, which needs all
//! of them saved, runs the probes of a batch at a time. Whoever does that holds the thread's `turn`:
//! the thread, or for an instant a query's server, which so gets the events of one that is idle.

use std::cell::UnsafeCell;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use luge_format::Ticks;
use luge_format::record::{ENTER, ID_SHIFT};
use luge_query::code::MAX_SITES;
use luge_query::{Machine, Own, Poll, Table};
use zerocopy::FromZeros;

use super::{BELL, LIVE, Live, MAX_QUERIES};
use crate::engine::arch::{cpu, tls};
use crate::engine::os::lock::{Guard, Lock};
use crate::engine::os::memory::{self, Zeroed};
use crate::engine::os::{self, OwnCode};
use crate::engine::thread::SaveArea;

/// About a microsecond's work.
pub const BATCH: u64 = 64;
pub const QUEUE: usize = 256;
const MAX_THREADS: usize = 16 << 10;
/// Servers are woken to look for threads that have ended, each time that so many have come.
pub const SWEEP_THREADS: u64 = 256;
/// Some 50 µs, which is far longer than a server holds a turn unless it is preempted.
const SPINS: usize = 2048;

/// A run that takes longer, some 100 µs, was most likely preempted, which the budget is not to pay for.
const LONGEST_RUN: Ticks = Ticks(1 << 18);

/// Events that no probe saw.
pub static LOST: AtomicU64 = AtomicU64::new(0);
pub static BORN: AtomicU64 = AtomicU64::new(0);
static THREADS: [AtomicPtr<Probed>; MAX_THREADS] =
    [const { AtomicPtr::new(ptr::null_mut()) }; MAX_THREADS];
static USED: AtomicUsize = AtomicUsize::new(0);
/// Held by a server while it looks at threads, since it may free one.
pub static READING: Lock<()> = Lock::new(());

/// What a thread has done for a query since that was last taken.
#[derive(FromZeros)]
#[repr(C)]
pub struct Side {
    /// The ticks that its probes took, and how many batches those were.
    pub spent: u64,
    pub batches: u64,
    pub has_rung: bool,
    pub sites_len: usize,
    pub table: Table,
    /// The sites that had any events, and how many each had.
    pub sites: [u32; MAX_SITES],
    pub events: [u32; MAX_SITES],
}

/// One thread's share of one query. All but the side that is not in use is for the holder of its turn.
#[derive(FromZeros)]
#[repr(C)]
pub struct Part {
    /// That of its query.
    serial: AtomicU64,
    side: AtomicUsize,
    pub own: UnsafeCell<Own>,
    sides: [UnsafeCell<Side>; 2],
}

// SAFETY: see above.
unsafe impl Sync for Part {}
// SAFETY: it is `FromZeros`, and needs no drop.
unsafe impl Zeroed for Part {}

impl Part {
    pub fn side(&self) -> *mut Side {
        self.sides[self.side.load(Relaxed) % 2].get()
    }

    /// Gives the side that was in use.
    pub fn flip(&self) -> *mut Side {
        self.sides[self.side.fetch_add(1, Relaxed) % 2].get()
    }
}

#[repr(C)]
pub struct Probed {
    /// Whether the thread is inside a probe, so that a signal handler's events are lost.
    pub busy: AtomicBool,
    /// A bit for each query that has something to take.
    pub has_news: AtomicU8,
    turn: Lock<()>,
    is_shut_out: AtomicBool,
    pub tid: AtomicU32,
    name: [AtomicU8; 16],
    /// How many events the thread has queued, and how many have been taken.
    pub queued: AtomicU64,
    pub taken: AtomicU64,
    parts: [AtomicPtr<Part>; MAX_QUERIES],
    /// Each a key with its record's tag and above that the stack pointer, and a time if its plan has a clock.
    pub queue: [[AtomicU64; 2]; QUEUE],
    pub registers: SaveArea,
}

// SAFETY: it is atomics and bytes, and zeros are a free lock.
unsafe impl Zeroed for Probed {}

/// The holder of a thread's turn.
pub struct Turn<'a>(&'a Probed, #[expect(dead_code, reason = "it is held")] Guard<'a, ()>);

/// Every thread's slot. Take [`READING`] before following one.
pub fn slots() -> &'static [AtomicPtr<Probed>] {
    THREADS.get(..USED.load(SeqCst)).unwrap_or(&THREADS)
}

/// In a forked child, whose threads are not those.
pub fn forget_all() {
    slots().iter().for_each(|slot| slot.store(ptr::null_mut(), Relaxed));
    if tls::probed() != tls::UNTRACED {
        tls::set_probed(tls::NEW);
    }
}

impl Probed {
    /// This thread's, made now if need be. Without any, the event is counted as lost.
    #[inline]
    pub fn current() -> Option<&'static Self> {
        let word = match tls::probed() {
            tls::UNTRACED => return None,
            tls::NEW => Self::make(),
            word => word,
        };
        if word <= tls::UNBUFFERED {
            lose();
            return None;
        }
        // SAFETY: an address there is of a `Probed`, which is freed only after its thread has ended.
        Some(unsafe { &*(word as *const Self) })
    }

    fn learn_name(&self) {
        self.name.iter().zip(os::thread_name()).for_each(|(to, byte)| to.store(byte, Relaxed));
    }

    #[cold]
    fn make() -> usize {
        let _own = OwnCode::new();
        // A signal handler's events are lost meanwhile.
        tls::set_probed(tls::UNBUFFERED);
        let make = || {
            let new = memory::leak::<Self>()?;
            // SAFETY: it is new, and zeros are valid.
            let this = unsafe { new.as_ref() };
            this.tid.store(os::thread_id(), Relaxed);
            this.learn_name();
            let take = |slot: &AtomicPtr<Self>| {
                slot.load(Relaxed).is_null()
                    && slot.compare_exchange(ptr::null_mut(), new.as_ptr(), SeqCst, Relaxed).is_ok()
            };
            let Some(place) = THREADS.iter().position(take) else {
                // SAFETY: nobody else has seen it.
                unsafe { memory::free(new) };
                return None;
            };
            USED.fetch_max(place + 1, SeqCst);
            if (BORN.fetch_add(1, Relaxed) + 1).is_multiple_of(SWEEP_THREADS) {
                BELL.ring();
            }
            Some(new.as_ptr() as usize)
        };
        // A failure is for good, lest each event pay for another.
        tls::set_probed(make().unwrap_or(tls::UNBUFFERED));
        tls::probed()
    }

    fn try_turn(&self) -> Option<Turn<'_>> {
        self.turn.try_lock().map(|guard| Turn(self, guard))
    }

    /// For the thread itself, which spins for a preempted server only once.
    #[inline]
    pub fn own_turn(&self) -> Option<Turn<'_>> {
        let turn = if self.is_shut_out.load(Relaxed) { self.try_turn() } else { self.turn() };
        self.is_shut_out.store(turn.is_none(), Relaxed);
        turn
    }

    #[inline]
    pub fn turn(&self) -> Option<Turn<'_>> {
        (0..SPINS).find_map(|_| self.try_turn().or_else(|| (std::hint::spin_loop(), None).1))
    }

    /// For the thread itself, while it is busy.
    pub fn push(&self, event: u32, stack: u32, time: Ticks) {
        let queued = self.queued.load(Relaxed);
        if queued - self.taken.load(Acquire) >= QUEUE as u64 {
            return lose();
        }
        let [head, stamp] = &self.queue[queued as usize % QUEUE];
        head.store(u64::from(stack) << 32 | u64::from(event), Relaxed);
        stamp.store(time.0, Relaxed);
        self.queued.store(queued + 1, Release);
    }
}

#[cold]
pub fn lose() {
    LOST.fetch_add(1, Relaxed);
}

/// One query's machine on one thread.
pub struct Running<'a> {
    pub live: &'a Live,
    pub machine: Machine<'a>,
    has_counted: bool,
    sites_len: &'a mut usize,
    sites: &'a mut [u32; MAX_SITES],
    events: &'a mut [u32; MAX_SITES],
}

impl Running<'_> {
    /// Counts an event of `site`, and passes that on.
    #[inline]
    pub fn count(&mut self, site: u32) -> u32 {
        let events = &mut self.events[site as usize % MAX_SITES];
        if *events == 0 {
            self.sites[*self.sites_len % MAX_SITES] = site;
            *self.sites_len += 1;
        }
        (*events, self.has_counted) = (events.saturating_add(1), true);
        site
    }
}

impl Turn<'_> {
    pub fn part(&self, place: usize, live: &Live) -> Option<&Part> {
        // SAFETY: a part is freed only once the holder of its turn has taken it out.
        unsafe { self.0.parts[place].load(Relaxed).as_ref() }
            .filter(|it| it.serial.load(Relaxed) == live.serial)
    }

    pub fn take_part(&mut self, place: usize) -> Option<NonNull<Part>> {
        NonNull::new(self.0.parts[place].swap(ptr::null_mut(), Relaxed))
    }

    pub fn has_parts(&self) -> bool {
        self.0.parts.iter().any(|it| !it.load(Relaxed).is_null())
    }

    #[cold]
    fn make_part(&mut self, place: usize, live: &Live) -> Option<()> {
        let _own = OwnCode::new();
        let new = memory::leak::<Part>()?;
        if os::thread_id() == self.0.tid.load(Relaxed) {
            self.0.learn_name();
        }
        // SAFETY: one that is left is of a query whose server gave up waiting for this turn, and has
        // ended. The other is new.
        unsafe {
            self.take_part(place).into_iter().for_each(|old| memory::free(old));
            new.as_ref().serial.store(live.serial, Relaxed);
            let own = &mut *new.as_ref().own.get();
            (own.pid, own.tid, own.name) = (
                live.pid,
                self.0.tid.load(Relaxed),
                self.0.name.each_ref().map(|it| it.load(Relaxed)),
            );
        }
        self.0.parts[place].store(new.as_ptr(), Relaxed);
        Some(())
    }

    /// Has each query run the queued events, and `then` one more. The thread itself says when it `began`.
    pub fn run(&mut self, began: Option<Ticks>, then: &dyn Fn(&mut Running)) {
        let (thread, mut last, mut ran) = (self.0, began, [ptr::null::<Part>(); MAX_QUERIES]);
        let waiting = thread.taken.load(Relaxed)..thread.queued.load(Acquire);
        for (place, slot) in LIVE.iter().enumerate() {
            // SAFETY: a query is freed only once it is out of its slot and has then had every turn.
            let Some(live) = (unsafe { slot.load(SeqCst).as_ref() }) else { continue };
            if self.part(place, live).is_none() && self.make_part(place, live).is_none() {
                LOST.fetch_add(waiting.end - waiting.start + 1, Relaxed);
            }
            let Some(part) = self.part(place, live) else { continue };
            // SAFETY: this holds the turn.
            let (own, Side { spent, batches, table, has_rung, sites_len, sites, events, .. }) =
                unsafe { (&mut *part.own.get(), &mut *part.side()) };
            let mut running = Running {
                live,
                machine: live.machine(own, table),
                has_counted: false,
                sites_len,
                sites,
                events,
            };
            for at in waiting.clone() {
                let [event, time] =
                    thread.queue[at as usize % QUEUE].each_ref().map(|it| it.load(Relaxed));
                let Some(site) = live.site_of(event as u32 >> ID_SHIFT).map(|it| running.count(it))
                else {
                    continue;
                };
                if event & ENTER != 0 {
                    running.machine.enter(site, Ticks(time), Poll::Whole, (event >> 32) as u32);
                } else {
                    running.machine.exit(site, Ticks(time), Poll::Whole, (event >> 32) as u32);
                }
            }
            then(&mut running);
            if running.machine.table.is_filling() && !std::mem::replace(has_rung, true) {
                let _own = OwnCode::new();
                BELL.ring();
            }
            if let Some(last) = &mut last {
                let before = std::mem::replace(last, cpu::now());
                let share = if running.has_counted {
                    (last.since(before).min(LONGEST_RUN).0, 1)
                } else {
                    (0, 0)
                };
                (*spent, *batches) = (spent.saturating_add(share.0), *batches + share.1);
            }
            ran[place] = part;
            thread.has_news.store(thread.has_news.load(Relaxed) | 1 << place, Relaxed);
        }
        thread.taken.store(waiting.end, Release);
        let Some((began, last)) = began.zip(last) else { return };
        for part in ran.into_iter().filter(|it| !it.is_null()) {
            // SAFETY: this still holds the turn.
            let own = unsafe { &mut *(*part).own.get() };
            own.spent = own.spent.wrapping_add(last.since(began).0);
        }
    }
}
