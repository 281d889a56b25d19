//! What a thread keeps for queries.
//!
//! A sled only adds its event to the thread's queue, in a few registers. Rust, which needs all of them
//! saved, runs the probes of a batch at a time. Whoever does that holds the thread's *turn*: the
//! thread, or for an instant a query's server, which so gets the events of one that is idle.
//!
//! A server never depends on the turn of a thread that is busy. It asks for the thread's results, and
//! whoever holds the turn hands them over.

use std::cell::UnsafeCell;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use luge_format::Ticks;
use luge_query::protocol::Loss;
use luge_query::{Own, Table};
use zerocopy::FromZeros;

use super::cost::Costs;
use super::memory::{Growing, Mapped};
use super::stopwatch::Stopwatch;
use super::turn::Turn;
use super::{BELL, Live, MAX_QUERIES, child, losses, plan};
use crate::engine::arch::tls;
use crate::engine::os::lock::Lock;
use crate::engine::os::memory::Zeroed;
use crate::engine::os::{self, OwnCode};
use crate::engine::shortcut;
use crate::engine::thread::SaveArea;

/// About a microsecond's work.
pub const BATCH: u64 = 64;
pub const QUEUE: usize = 256;
/// Set in a queued event that begins or ends a poll.
pub const OF_POLL: u32 = 8;
/// Set as well if the poll is its future's first, at an entry, or its last, at an exit. Such an exit is
/// followed by one more item of the queue, whose time is the future's birth.
pub const OF_FIRST_OR_LAST_POLL: u32 = 16;
/// Marks a future's birth, so that a recording does not take it for one that it counted.
pub const NOT_RECORDED: u64 = 1 << 63;

const MAX_THREADS: usize = 16 << 10;
/// Servers are woken to look for threads that have ended, each time that so many have come.
pub const SWEEP_THREADS: u64 = 256;
/// How long anyone waits for a turn. A server holds one for microseconds, unless it is preempted.
pub const TURN_PATIENCE: Duration = Duration::from_secs(1);

/// The events of the imports that `import.s` had no record for.
pub static LOST: AtomicU64 = AtomicU64::new(0);
/// How many threads have been given a state.
pub static BORN: AtomicU64 = AtomicU64::new(0);
static THREADS: [AtomicPtr<Probed>; MAX_THREADS] =
    [const { AtomicPtr::new(ptr::null_mut()) }; MAX_THREADS];
static USED: AtomicUsize = AtomicUsize::new(0);
/// Held by whoever looks at other threads, since it may free one.
static READING: Lock<()> = Lock::new(());
/// Stands in for a thread's state while that is being made. It is always busy.
// SAFETY: `Probed` is `Zeroed`.
static BEING_MADE: Probed = unsafe { std::mem::zeroed() };

/// What a thread has done for a query since that was last taken.
#[derive(FromZeros)]
#[repr(C)]
pub struct Side {
    pub has_rung: bool,
    pub costs: Costs,
    pub table: Table<Growing>,
}

/// One thread's share of one query. All but the side that has been handed over is for the holder of
/// the thread's turn.
#[derive(FromZeros)]
#[repr(C)]
pub struct Part {
    /// The serial number of the query that owns it.
    pub(super) serial: AtomicU64,
    /// The query's count of sheddings when the open calls were last checked.
    pub(super) sheddings: AtomicU32,
    side: AtomicUsize,
    sides: [UnsafeCell<Side>; 2],
    pub(super) own: UnsafeCell<Own<Growing>>,
}

// SAFETY: see above.
unsafe impl Sync for Part {}
// SAFETY: it is `FromZeros`, and zeros own no memory.
unsafe impl Zeroed for Part {}

impl Part {
    /// The side that probes use.
    pub(super) fn side(&self) -> *mut Side {
        self.sides[self.side.load(Relaxed) % 2].get()
    }

    pub(super) fn flip(&self) {
        self.side.fetch_add(1, Relaxed);
    }

    fn other_side(&self) -> *mut Side {
        self.sides[(self.side.load(Relaxed) + 1) % 2].get()
    }
}

#[repr(C)]
pub struct Probed {
    /// Whether the thread is inside a probe, so that a signal handler's events are lost.
    pub busy: AtomicBool,
    /// Sets of queries: those that have something to take, those whose servers have asked for it,
    /// and those for which it is ready in the other side.
    pub(super) has_news: AtomicU8,
    pub(super) requested: AtomicU8,
    pub(super) handed_over: AtomicU8,
    turn: Lock<()>,
    /// Whether the thread has waited in vain for its turn, and not had it since.
    is_shut_out: AtomicBool,
    pub(super) tid: AtomicU32,
    /// Whether `tid` is that of a `vfork` child, which made the thread's first event and has ended since.
    is_tid_borrowed: AtomicBool,
    pub(super) name: [AtomicU8; 16],
    /// How many events the thread has queued, and how many have been taken.
    pub queued: AtomicU64,
    pub taken: AtomicU64,
    /// The trampolines add this to the number of waiting events. [`QUEUE`] has each one run at once.
    pub hurry: AtomicU64,
    pub(super) stopwatch: Stopwatch,
    pub(super) parts: [AtomicPtr<Part>; MAX_QUERIES],
    /// Each a key with its record's tag and above that the stack pointer, and a time if its plan has a clock.
    pub queue: [[AtomicU64; 2]; QUEUE],
    pub registers: SaveArea,
}

// SAFETY: it is atomics and bytes, and zeros are a free lock.
unsafe impl Zeroed for Probed {}

/// Shows `visit` every thread, and frees each one for which it returns `true`. It may do so only for
/// a thread that has ended.
pub(super) fn visit_all(visit: &mut dyn FnMut(&Probed) -> bool) {
    let _reading = READING.lock();
    for slot in THREADS.iter().take(USED.load(SeqCst)) {
        let Some(address) = NonNull::new(slot.load(SeqCst)) else { continue };
        // SAFETY: only the holder of `READING` frees a thread.
        if visit(unsafe { address.as_ref() }) {
            slot.store(ptr::null_mut(), SeqCst);
            // SAFETY: the thread has ended, and nobody else is looking.
            drop(unsafe { Mapped::from_raw(address.as_ptr()) });
        }
    }
}

/// Gives `visit` the turn of each thread. Returns whether it got them all in time.
pub(super) fn with_each_turn(visit: &mut dyn FnMut(&mut Turn)) -> bool {
    let (began, mut has_all) = (Instant::now(), true);
    visit_all(&mut |thread| {
        match thread.turn_within(TURN_PATIENCE.saturating_sub(began.elapsed())) {
            Some(mut turn) => visit(&mut turn),
            None => has_all = false,
        }
        false
    });
    has_all
}

/// Forgets the threads of the parent.
///
/// # Safety
/// This is a forked child's only thread.
pub(super) unsafe fn forget_all() {
    THREADS.iter().take(USED.swap(0, Relaxed)).for_each(|it| it.store(ptr::null_mut(), Relaxed));
    if tls::probed() != tls::UNTRACED {
        tls::set_probed(tls::NEW);
    }
    // SAFETY: the caller's promise. It guards no data.
    drop(unsafe { READING.seize() });
}

/// Counts a message that its channel had no room for.
#[cold]
#[inline(never)]
pub fn lose() {
    losses::add(Loss::ChannelBusy, plan::messages_wanted_by(), 1);
}

impl Probed {
    /// This thread's state, made now if need be. Luge's own threads have none.
    #[inline]
    pub(super) fn current() -> Result<Option<&'static Self>, Loss> {
        if tls::probed() == tls::NEW {
            Self::make();
        }
        match tls::probed() {
            tls::UNBUFFERED => Err(Loss::NoMemory),
            _ => Ok(Self::existing().inspect(|thread| {
                if thread.is_tid_borrowed.load(Relaxed) {
                    thread.learn_id();
                }
            })),
        }
    }

    #[cold]
    fn learn_id(&self) {
        let _own = OwnCode::new();
        self.tid.store(os::thread_id(), Relaxed);
        self.is_tid_borrowed.store(shortcut::is_vfork_child(), Release);
    }

    /// Whether its thread is certain never to run again.
    pub(super) fn has_ended(&self) -> bool {
        !self.is_tid_borrowed.load(Acquire) && os::has_ended(self.tid.load(Relaxed))
    }

    /// This thread's state, if it has any.
    #[inline]
    pub(super) fn existing() -> Option<&'static Self> {
        let word = tls::probed();
        // SAFETY: an address there is of a `Probed`, which is freed only after its thread has ended.
        (word > tls::UNBUFFERED).then(|| unsafe { &*(word as *const Self) })
    }

    pub(super) fn learn_name(&self) {
        self.name.iter().zip(os::thread_name()).for_each(|(to, byte)| to.store(byte, Relaxed));
    }

    #[cold]
    fn make() {
        let _own = OwnCode::new();
        // A signal handler's events are lost meanwhile.
        BEING_MADE.busy.store(true, Relaxed);
        tls::set_probed(ptr::from_ref(&BEING_MADE).expose_provenance());
        let is_hurried = child::before_first_event();
        // A failure is for good, lest each event pay for another.
        tls::set_probed(Self::register(is_hurried).unwrap_or(tls::UNBUFFERED));
    }

    /// Returns the address of a new state.
    fn register(is_hurried: bool) -> Option<usize> {
        let new = Mapped::<Self>::zeroed()?;
        new.learn_id();
        new.hurry.store(if is_hurried { QUEUE as u64 } else { 0 }, Relaxed);
        new.learn_name();
        let new = new.into_raw();
        let take = |slot: &AtomicPtr<Self>| {
            slot.load(Relaxed).is_null()
                && slot.compare_exchange(ptr::null_mut(), new, SeqCst, Relaxed).is_ok()
        };
        let Some(place) = THREADS.iter().position(take) else {
            // SAFETY: nobody else has seen it.
            drop(unsafe { Mapped::from_raw(new) });
            return None;
        };
        USED.fetch_max(place + 1, SeqCst);
        if (BORN.fetch_add(1, Relaxed) + 1).is_multiple_of(SWEEP_THREADS) {
            BELL.ring();
        }
        Some(new.expose_provenance())
    }

    #[inline]
    pub(super) fn try_turn(&self) -> Option<Turn<'_>> {
        self.turn.try_lock().map(|guard| Turn::new(self, guard))
    }

    pub(super) fn turn_within(&self, patience: Duration) -> Option<Turn<'_>> {
        self.try_turn().or_else(|| Some(Turn::new(self, self.turn.lock_within(patience)?)))
    }

    /// For the thread itself.
    #[inline]
    pub(super) fn own_turn(&self) -> Option<Turn<'_>> {
        let turn = self.try_turn().or_else(|| self.wait_for_server());
        self.is_shut_out.store(turn.is_none(), Relaxed);
        turn
    }

    /// Sleeping lets a preempted server finish. One that has been stopped is waited for only once.
    #[cold]
    fn wait_for_server(&self) -> Option<Turn<'_>> {
        let _own = OwnCode::new();
        if self.is_shut_out.load(Relaxed) { None } else { self.turn_within(TURN_PATIENCE) }
    }

    pub(super) fn has_waiting_events(&self) -> bool {
        self.queued.load(Relaxed) != self.taken.load(Relaxed)
    }

    /// For the thread itself, while it is busy. Returns `false` if the queue is full.
    pub(super) fn push(&self, event: u32, stack: u32, time: Ticks) -> bool {
        let queued = self.queued.load(Relaxed);
        if queued - self.taken.load(Acquire) >= QUEUE as u64 {
            return false;
        }
        let [head, stamp] = &self.queue[queued as usize % QUEUE];
        head.store(u64::from(stack) << 32 | u64::from(event), Relaxed);
        stamp.store(time.0, Relaxed);
        self.queued.store(queued + 1, Release);
        true
    }

    /// Gives `take` the results that have been handed over for `live`, if there are any.
    ///
    /// # Safety
    /// The caller is the server of `live`.
    pub(super) unsafe fn take_handed_over(&self, live: &Live, take: impl FnOnce(&mut Side)) {
        let bit = 1 << live.place;
        if self.handed_over.load(Acquire) & bit == 0 {
            return;
        }
        // SAFETY: only the server of a place frees the part there.
        let part = unsafe { self.parts[live.place].load(Acquire).as_ref() };
        if let Some(part) = part.filter(|it| it.serial.load(Relaxed) == live.serial) {
            // SAFETY: probes leave that side alone until this server asks again, which is after this.
            take(unsafe { &mut *part.other_side() });
        }
        self.handed_over.fetch_and(!bit, Release);
    }
}

impl Probed {
    /// Frees the share of `live` of a thread that has ended, and whose results have been taken. Returns
    /// whether no query has anything left there.
    pub(super) fn release(&self, live: &Live) -> bool {
        let has_news = self.has_news.load(Relaxed) & 1 << live.place != 0;
        if has_news || self.has_waiting_events() {
            return false;
        }
        let Some(mut turn) = self.try_turn() else { return false };
        drop(turn.remove_part(live));
        !turn.has_parts()
    }
}

/// Says when to look for threads that have ended, which takes a system call for each.
pub(super) struct Sweeps {
    last: Instant,
    born: u64,
}

impl Sweeps {
    /// They come sooner if many threads have been made.
    const INTERVAL: Duration = Duration::from_secs(1);

    pub fn new() -> Self {
        Self { last: Instant::now(), born: BORN.load(Relaxed) }
    }

    /// If one is due, the caller is to do it.
    pub fn is_due(&mut self) -> bool {
        let is_due = self.last.elapsed() > Self::INTERVAL
            || BORN.load(Relaxed) - self.born >= SWEEP_THREADS / 2;
        if is_due {
            *self = Self::new();
        }
        is_due
    }
}
