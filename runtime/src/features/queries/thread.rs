//! What each thread keeps for queries, and the queries whose probes fire.
//!
//! A sled only adds its event to the thread's queue. Whoever runs the probes of those events holds the
//! thread's [turn](super::turn).
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use luge_format::Ticks;
use luge_query::protocol::Loss;
use luge_query::{Table, ThreadState};
use luge_recorder::query_queue::{CAPACITY, MAX_QUERIES, Queue};
use luge_recorder::shared;
use luge_recorder::thread_list::{Linked, ThreadList};
use luge_sys::arch::tls::{self, ThreadWord};
use luge_sys::memory::MappedBox;
use luge_sys::{OnlyThread, OwnCode, clock, process};
use zerocopy::FromZeros;

use super::armed::{ArmedQuery, SERVERS_WAKEUP};
use super::cost::Costs;
use super::memory::Growing;
use super::stopwatch::Stopwatch;
use super::turn::{PerThread, Turn};

/// How long anyone waits for a turn. A server holds one for microseconds, unless it is preempted.
pub const TURN_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_THREADS: usize = 16 << 10;
/// Servers are woken to look for threads that have ended, each time that so many have come.
const SWEEP_THREADS: u64 = 256;

/// The queries whose probes fire, each in its place. A pointer here is from `Arc::into_raw`.
static FIRING: [AtomicPtr<ArmedQuery>; MAX_QUERIES] =
    [const { AtomicPtr::new(ptr::null_mut()) }; MAX_QUERIES];
static THREADS: ThreadList<QueryThread> = ThreadList::new();
/// How many threads are in the list.
static LISTED: AtomicUsize = AtomicUsize::new(0);
/// How many threads have been given a state.
static BORN: AtomicU64 = AtomicU64::new(0);
/// Stands in for a thread's state while that is being made, and is always busy.
// SAFETY: `QueryThread` is `FromZeros`.
static BEING_MADE: QueryThread = unsafe { std::mem::zeroed() };

/// What a thread has done for a query since that was last taken.
#[derive(FromZeros)]
#[repr(C)]
pub struct Results {
    /// Whether the server has been woken because the table is filling.
    pub has_woken_server: bool,
    pub costs: Costs,
    pub table: Table<Growing>,
}

/// What the probes of one query keep between a thread's events.
#[derive(FromZeros)]
#[repr(C)]
pub struct ProbeState {
    /// The query's count of sheddings when the open calls were last checked.
    pub sheddings: u32,
    pub machine: ThreadState<Growing>,
}

/// An entry that ran a batch, and so is no longer in the queue when its arguments come.
#[derive(FromZeros)]
pub struct LastRunEntry {
    key: AtomicU32,
    /// How many items the thread had ever queued.
    queued: AtomicU64,
    /// When the program went on, or zero if there is no such entry.
    resumed: AtomicU64,
}

impl LastRunEntry {
    pub fn forget(&self) {
        self.resumed.store(0, Relaxed);
    }
}

/// One thread's state for all queries. The thread-local word for queries leads to it.
#[derive(FromZeros)]
#[repr(C)]
pub struct QueryThread {
    /// The queue comes first, because the trampolines take the thread-local word for its address.
    pub queue: Queue,
    pub queries: PerThread<ProbeState, Results>,
    /// Whether the thread has waited in vain for its turn, and not had it since.
    has_turn_timed_out: AtomicBool,
    pub tid: AtomicU32,
    /// Whether `tid` is that of a `vfork` child, which made the thread's first event and has ended since.
    is_tid_borrowed: AtomicBool,
    pub name: [AtomicU8; 16],
    pub stopwatch: Stopwatch,
    pub last_run_entry: LastRunEntry,
    next: AtomicPtr<Self>,
}

// SAFETY: the field is the list's alone.
unsafe impl Linked for QueryThread {
    fn next(&self) -> &AtomicPtr<Self> {
        &self.next
    }
}

/// Shows `visit` every thread.
pub fn visit_all(visit: &mut dyn FnMut(&QueryThread)) {
    THREADS.own().iter().for_each(visit);
}

/// Gives `visit` the turn of each thread. Returns whether all turns were had in time.
pub fn with_each_turn(visit: &mut dyn FnMut(&mut ThreadTurn)) -> bool {
    let (began, mut has_all) = (Instant::now(), true);
    visit_all(
        &mut |thread| match thread.turn_within(TURN_TIMEOUT.saturating_sub(began.elapsed())) {
            Some(mut turn) => visit(&mut turn),
            None => has_all = false,
        },
    );
    has_all
}

/// Lets the probes of `query` fire.
pub fn start_firing(query: &Arc<ArmedQuery>) {
    FIRING[query.id.place].store(Arc::into_raw(query.clone()).cast_mut(), SeqCst);
}

/// Keeps the probes of `query` from firing in any batch that begins after this.
pub fn stop_firing(query: &ArmedQuery) -> StoppedQuery<'_> {
    StoppedQuery { query, unlisted: FIRING[query.id.place].swap(ptr::null_mut(), SeqCst) }
}

/// A query that threads may still be running. Dropping this leaks the query, and so calls no allocator.
pub struct StoppedQuery<'a> {
    query: &'a ArmedQuery,
    /// What [`FIRING`] held.
    unlisted: *const ArmedQuery,
}

impl StoppedQuery<'_> {
    /// Frees the query's state on each thread. If a thread is stuck inside a probe, the query is leaked.
    pub fn free(self) {
        let has_all = with_each_turn(&mut |turn| turn.queries.remove(self.query.id));
        if has_all && !self.unlisted.is_null() {
            // SAFETY: the pointer is from `start_firing`. Only the holder of a turn can have loaded it, and
            // every turn has been released since it left `FIRING`.
            drop(unsafe { Arc::from_raw(self.unlisted) });
        }
    }
}

/// Holds the turn of a thread.
pub struct ThreadTurn<'a> {
    pub thread: &'a QueryThread,
    pub queries: Turn<'a, ProbeState, Results>,
}

impl ThreadTurn<'_> {
    /// Shows `visit` each query whose probes fire.
    #[inline(always)]
    pub fn for_each_firing(&mut self, mut visit: impl FnMut(&mut Self, &ArmedQuery)) {
        for place in &FIRING {
            // SAFETY: a query that was in `FIRING` during this turn is not freed before the turn ends.
            if let Some(query) = unsafe { place.load(SeqCst).as_ref() } {
                visit(self, query);
            }
        }
    }
}

/// Frees each thread that has ended and `is_spare`. Looking takes a system call for each thread.
pub fn free_ended(is_spare: &dyn Fn(&QueryThread) -> bool) {
    // Whether a thread has ended is asked first, or it might go on to have more.
    THREADS.own().remove_if(&mut |thread| thread.has_ended() && is_spare(thread), &mut |address| {
        LISTED.fetch_sub(1, Relaxed);
        // SAFETY: the state is from a box, its thread has ended, and it is out of the list.
        drop(unsafe { MappedBox::from_raw(address.as_ptr()) });
    });
}

/// Forgets the threads and the queries of the parent.
pub fn forget_all(only_thread: OnlyThread) {
    FIRING.iter().for_each(|place| place.store(ptr::null_mut(), Relaxed));
    THREADS.forget_all(only_thread);
    LISTED.store(0, Relaxed);
    ThreadWord::Queries.renew();
}

impl QueryThread {
    /// The calling thread's state, made now if need be. Luge's own threads have none. `before_making` says
    /// whether the thread is to run each event at once.
    #[inline]
    pub fn current(before_making: fn() -> bool) -> Result<Option<&'static Self>, Loss> {
        if ThreadWord::Queries.get() == tls::NEW {
            Self::make(before_making);
        }
        let Some(thread) = Self::existing() else {
            return if ThreadWord::Queries.get() == tls::UNBUFFERED {
                Err(Loss::NoMemory)
            } else {
                Ok(None)
            };
        };
        if thread.is_tid_borrowed.load(Relaxed) {
            thread.learn_id();
        }
        Ok(Some(thread))
    }

    /// The calling thread's state, if it has any.
    #[inline]
    pub fn existing() -> Option<&'static Self> {
        let word = ThreadWord::Queries.get();
        // SAFETY: an address there is of a `QueryThread`, which is freed only after its thread has ended.
        (word > tls::UNBUFFERED).then(|| unsafe { &*(word as *const Self) })
    }

    #[cold]
    fn learn_id(&self) {
        let _own = OwnCode::enter();
        self.tid.store(process::thread_id(), Relaxed);
        self.is_tid_borrowed.store(shared::is_vfork_child(), Release);
    }

    pub fn learn_name(&self) {
        self.name.iter().zip(process::thread_name()).for_each(|(to, byte)| to.store(byte, Relaxed));
    }

    /// Whether the thread is certain never to run again.
    fn has_ended(&self) -> bool {
        !self.is_tid_borrowed.load(Acquire) && process::has_thread_ended(self.tid.load(Relaxed))
    }

    #[cold]
    fn make(before_making: fn() -> bool) {
        let _own = OwnCode::enter();
        // A signal handler's events are lost meanwhile.
        BEING_MADE.queue.busy.store(true, Relaxed);
        // SAFETY: the address is of a static `QueryThread`.
        unsafe { ThreadWord::Queries.set(ptr::from_ref(&BEING_MADE).expose_provenance()) };
        let is_hurried = before_making();
        let has_room = LISTED.load(Relaxed) < MAX_THREADS;
        let Some(new) = has_room.then(MappedBox::<Self>::zeroed).flatten() else {
            // A failure is for good, lest each event pay for another.
            return ThreadWord::Queries.make_unbuffered();
        };
        new.learn_id();
        new.queue.hurry.store(if is_hurried { CAPACITY as u64 } else { 0 }, Relaxed);
        new.learn_name();
        let new = new.into_raw();
        LISTED.fetch_add(1, Relaxed);
        // SAFETY: the state is new, and is freed only once this thread has ended and it is out of the list.
        unsafe {
            THREADS.add(new);
            ThreadWord::Queries.set(new.as_ptr().expose_provenance());
        }
        if (BORN.fetch_add(1, Relaxed) + 1).is_multiple_of(SWEEP_THREADS) {
            SERVERS_WAKEUP.wake();
        }
    }

    /// Notes that the entry of the function with this `key` has been run, and that the program goes on now.
    pub fn note_entry_run(&self, key: u32) {
        let entry = &self.last_run_entry;
        entry.key.store(key, Relaxed);
        entry.queued.store(self.queue.waiting().end, Relaxed);
        entry.resumed.store(clock::now().0, Relaxed);
    }

    /// When the program began to evaluate the arguments of the function with this `key`, if that function's
    /// entry is the thread's last event.
    #[inline]
    pub fn start_of_arguments(&self, key: u32) -> Option<Ticks> {
        self.queue.time_of_last_entry(key).or_else(|| {
            let entry = &self.last_run_entry;
            let is_last = entry.key.load(Relaxed) == key
                && entry.queued.load(Relaxed) == self.queue.waiting().end;
            Some(Ticks(entry.resumed.load(Relaxed))).filter(|it| is_last && it.0 != 0)
        })
    }

    #[inline]
    pub fn has_waiting_events(&self) -> bool {
        !self.queue.waiting().is_empty()
    }

    #[inline]
    pub fn try_turn(&self) -> Option<ThreadTurn<'_>> {
        self.queries.try_turn().map(|queries| ThreadTurn { thread: self, queries })
    }

    pub fn turn_within(&self, timeout: Duration) -> Option<ThreadTurn<'_>> {
        self.queries.turn_within(timeout).map(|queries| ThreadTurn { thread: self, queries })
    }

    /// The turn, for the thread itself.
    #[inline]
    pub fn own_turn(&self) -> Option<ThreadTurn<'_>> {
        let turn = self.try_turn().or_else(|| self.wait_for_server());
        self.has_turn_timed_out.store(turn.is_none(), Relaxed);
        turn
    }

    /// Sleeping lets a preempted server finish. A server that has been stopped is waited for only once.
    #[cold]
    fn wait_for_server(&self) -> Option<ThreadTurn<'_>> {
        let _own = OwnCode::enter();
        if self.has_turn_timed_out.load(Relaxed) { None } else { self.turn_within(TURN_TIMEOUT) }
    }

    /// Frees the state for `query` of a thread that has ended, if its results have been taken. Returns
    /// whether no query has anything left there.
    pub fn release(&self, query: &ArmedQuery) -> bool {
        if self.queries.has_unread_results(query.id) || self.has_waiting_events() {
            return false;
        }
        let Some(mut turn) = self.queries.try_turn() else { return false };
        turn.remove(query.id);
        !turn.has_states()
    }
}

/// Says when to look for threads that have ended.
pub struct Sweeps {
    last: Instant,
    born: u64,
}

impl Sweeps {
    /// Sweeps come sooner if many threads have been made.
    const INTERVAL: Duration = Duration::from_secs(1);

    pub fn new() -> Self {
        Self { last: Instant::now(), born: BORN.load(Relaxed) }
    }

    /// If a sweep is due, the caller is to do it.
    pub fn is_due(&mut self) -> bool {
        let is_due = self.last.elapsed() > Self::INTERVAL
            || BORN.load(Relaxed) - self.born >= SWEEP_THREADS / 2;
        if is_due {
            *self = Self::new();
        }
        is_due
    }
}
