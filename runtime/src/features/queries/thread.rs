//! What a thread keeps for queries.
//!
//! A sled only adds its event to the thread's queue. Whoever runs the probes of those events holds the
//! thread's *turn*: the thread, or for an instant a query's server, which so gets the events of one that is idle.
//!
//! A server never depends on the turn of a thread that is busy. It asks for the thread's results, and
//! whoever holds the turn hands them over.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use luge_query::protocol::Loss;
use luge_query::{Table, ThreadState};
use luge_recorder::query_queue::{CAPACITY, MAX_QUERIES, Queue};
use luge_recorder::shared;
use luge_recorder::thread_list::{Linked, ThreadList};
use luge_sys::arch::tls::{self, ThreadWord};
use luge_sys::lock::Lock;
use luge_sys::memory::MappedBox;
use luge_sys::{OnlyThread, OwnCode, process};
use zerocopy::FromZeros;

use super::armed::{ArmedQuery, SERVERS_WAKEUP};
use super::cost::Costs;
use super::memory::Growing;
use super::stopwatch::Stopwatch;

const MAX_THREADS: usize = 16 << 10;
/// Servers are woken to look for threads that have ended, each time that so many have come.
const SWEEP_THREADS: u64 = 256;

static THREADS: ThreadList<QueryThread> = ThreadList::new();
/// How many threads are in the list.
static LISTED: AtomicUsize = AtomicUsize::new(0);
/// How many threads have been given a state.
static BORN: AtomicU64 = AtomicU64::new(0);
/// Stands in for a thread's state while that is being made. It is always busy.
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

/// One thread's state for one query. All but the results that have been handed over are for the holder of
/// the thread's turn.
#[derive(FromZeros)]
#[repr(C)]
pub struct ThreadQueryState {
    /// The serial number of the query that owns this state.
    pub serial: AtomicU64,
    /// The query's count of sheddings when the open calls were last checked.
    pub sheddings: AtomicU32,
    /// Which of the two results the probes use.
    current: AtomicUsize,
    results: [UnsafeCell<Results>; 2],
    pub own: UnsafeCell<ThreadState<Growing>>,
}

// SAFETY: see above.
unsafe impl Sync for ThreadQueryState {}

impl ThreadQueryState {
    /// The results that probes add to.
    pub fn current_results(&self) -> *mut Results {
        self.results[self.current.load(Relaxed) % 2].get()
    }

    /// Has probes go on in the other results.
    pub fn swap_results(&self) {
        self.current.fetch_add(1, Relaxed);
    }

    fn other_results(&self) -> *mut Results {
        self.results[(self.current.load(Relaxed) + 1) % 2].get()
    }
}

/// One thread's state for all queries. The thread-local word for queries leads to it.
#[derive(FromZeros)]
#[repr(C)]
pub struct QueryThread {
    /// It comes first, because the trampolines take the word for its address.
    pub queue: Queue,
    /// The set of queries that have results to take.
    pub has_news: AtomicU8,
    /// The set of queries whose servers have asked for their results.
    pub requested: AtomicU8,
    /// The set of queries whose results have been handed over.
    pub handed_over: AtomicU8,
    pub turn: Lock<()>,
    /// Whether the thread has waited in vain for its turn, and not had it since.
    pub is_shut_out: AtomicBool,
    pub tid: AtomicU32,
    /// Whether `tid` is that of a `vfork` child, which made the thread's first event and has ended since.
    is_tid_borrowed: AtomicBool,
    pub name: [AtomicU8; 16],
    pub stopwatch: Stopwatch,
    pub states: [AtomicPtr<ThreadQueryState>; MAX_QUERIES],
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

/// Frees each thread that has ended and `is_spare`. It takes a system call for each thread.
pub fn free_ended(is_spare: &dyn Fn(&QueryThread) -> bool) {
    // Whether a thread has ended is asked first, or it might go on to have more.
    THREADS.own().remove_if(&mut |thread| thread.has_ended() && is_spare(thread), &mut |address| {
        LISTED.fetch_sub(1, Relaxed);
        // SAFETY: the state is from a box, its thread has ended, and it is out of the list.
        drop(unsafe { MappedBox::from_raw(address.as_ptr()) });
    });
}

/// Forgets the threads of the parent.
pub fn forget_all(only_thread: OnlyThread) {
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

    #[inline]
    pub fn has_waiting_events(&self) -> bool {
        !self.queue.waiting().is_empty()
    }

    /// Gives `take` the results that have been handed over for `query`, if there are any.
    ///
    /// # Safety
    /// The caller is the server of `query`.
    pub unsafe fn take_handed_over(&self, query: &ArmedQuery, take: impl FnOnce(&mut Results)) {
        let bit = 1 << query.place;
        if self.handed_over.load(Acquire) & bit == 0 {
            return;
        }
        // SAFETY: only the server of a place frees the state there.
        let state = unsafe { self.states[query.place].load(Acquire).as_ref() };
        if let Some(state) = state.filter(|state| state.serial.load(Relaxed) == query.serial) {
            // SAFETY: probes leave those results alone until this server asks again, which is after this.
            take(unsafe { &mut *state.other_results() });
        }
        self.handed_over.fetch_and(!bit, Release);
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
