//! One recording, as traced threads see it.

use core::marker::PhantomPinned;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use luge_format::block::Source;
use luge_format::contexts::Calibration;
use luge_format::{Anchor, TickRate, Ticks};
use luge_sys::{Errno, OnlyThread, OwnCode, clock, process};

use crate::catalog_copies::{CatalogCopies, Tallied};
use crate::ledger::Ledger;
use crate::overheads::Overheads;
use crate::ring::{Ring, Stored};

/// A call that seems to take this long is checked against the system's clock.
const CHECKED_NS: u64 = 100_000_000;

/// How many events were lost because their thread had no state, since the session began.
pub static UNBUFFERED_EVENTS: AtomicU64 = AtomicU64::new(0);

/// Where full blocks go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// To a flight recorder, where a block overwrites the ring's oldest block.
    Flight,
    /// To a stream. A block that finds the ring full is dropped, and counted.
    StreamOrDrop,
    /// To a stream. A thread that finds the ring full waits.
    StreamOrWait,
}

/// The settings that stay the same throughout a session.
#[derive(Clone, Copy)]
pub struct Settings {
    /// Where full blocks go.
    pub delivery: Delivery,
    /// When the session began.
    pub start: Anchor,
    /// A first estimate of the clock's rate.
    pub rate: TickRate,
    /// What the fast paths cost.
    pub calibration: Calibration,
    /// Shorter calls are not stored.
    pub min_duration: Ticks,
    /// Whether every call of an import is stored, however short.
    pub stores_all_imports: bool,
    /// Whether each poll that leaves its future pending is stored, with its task.
    pub stores_waits: bool,
    /// Whether each thread logs its context switches.
    pub logs_switches: bool,
    /// Whether another process drains the ring and the threads, through memory that it shares.
    pub is_drained: bool,
    /// The least duration of a call that `Callbacks::on_slow_call` hears of.
    pub slow_call: Option<Ticks>,
}

/// The settings and buffers that a recording's threads share.
pub struct Session {
    /// The settings, which never change.
    pub settings: Settings,
    /// No shorter call is slow, or is checked against the system's clock.
    pub(crate) least_checked: Ticks,
    pub(crate) overheads: Overheads,
    /// What tracing has cost.
    pub ledger: Ledger,
    /// The full blocks.
    pub ring: Ring,
    /// The catalog, for the reader of a dead process.
    pub copies: CatalogCopies,
    is_over: AtomicBool,
    /// Whether nothing will empty the ring any more.
    is_abandoned: AtomicBool,
    reads_cpu_clock: AtomicBool,
    // A forked child that goes on recording changes the fields below.
    recording: AtomicU64,
    pid: AtomicU32,
    started: AtomicU64,
    threads: AtomicU32,
    is_in_child: AtomicBool,
    first_deadline: AtomicU64,
    has_sampler: AtomicBool,
    /// Threads keep the session's address.
    _pinned: PhantomPinned,
}

impl Session {
    /// A session that is not yet active.
    pub fn new(settings: Settings, ring: Ring, copies: CatalogCopies) -> Result<Self, Errno> {
        let checked = settings.rate.ticks(CHECKED_NS);
        let session = Self {
            settings,
            least_checked: settings.slow_call.map_or(checked, |slow| slow.min(checked)),
            overheads: Overheads::measure(),
            ledger: Ledger::new()?,
            ring,
            copies,
            is_over: false.into(),
            is_abandoned: false.into(),
            reads_cpu_clock: true.into(),
            recording: 0.into(),
            pid: 0.into(),
            started: 0.into(),
            threads: 0.into(),
            is_in_child: false.into(),
            first_deadline: u64::MAX.into(),
            has_sampler: false.into(),
            _pinned: PhantomPinned,
        };
        session.take_new_identity(settings.start.ticks);
        Ok(session)
    }

    fn take_new_identity(&self, started: Ticks) {
        self.recording.store(process::unique_id(started.0), Relaxed);
        self.pid.store(process::id(), Relaxed);
        self.started.store(started.0, Relaxed);
        self.threads.store(0, Relaxed);
        UNBUFFERED_EVENTS.store(0, Relaxed);
    }

    /// Writes the tallies that the reader of a dead process finds. Call it before any thread joins.
    pub fn begin_tallies(&self) {
        self.copies.begin(self.source());
    }

    /// Becomes a new recording, of a forked child, which starts `now`. A shared ring must have been
    /// [left to the parent](Ring::leave_to_parent).
    pub fn begin_in_child(&self, only_thread: OnlyThread, now: Ticks) {
        self.ring.reset(only_thread);
        self.take_new_identity(now);
        self.begin_tallies();
        self.first_deadline.store(u64::MAX, Relaxed);
        self.is_in_child.store(true, Relaxed);
        self.has_sampler.store(false, Relaxed);
    }

    /// Says that a thread of this process samples the others from now on, so that they may count calls.
    pub fn note_sampler(&self) {
        self.has_sampler.store(true, Relaxed);
    }

    /// Whether a thread of this process samples the others.
    pub fn has_sampler(&self) -> bool {
        self.has_sampler.load(Relaxed)
    }

    /// Whether threads read their CPU clocks, to tell their waits from their work.
    pub fn reads_cpu_clock(&self) -> bool {
        self.reads_cpu_clock.load(Relaxed)
    }

    /// Has no thread read its CPU clock any more.
    pub fn stop_reading_cpu_clock(&self) {
        self.reads_cpu_clock.store(false, Relaxed);
    }

    /// Whether traced threads do the work of luge's own threads, of which there are none. A forked child may
    /// need to stay single-threaded, and a process that is drained needs none.
    pub fn is_threadless(&self) -> bool {
        self.began_in_child() || self.settings.is_drained
    }

    /// Whether the session began in a forked child.
    pub fn began_in_child(&self) -> bool {
        self.is_in_child.load(Relaxed)
    }

    /// Makes each thread that joins from now on call `Callbacks::on_deadline`, at its first entry after
    /// `time`.
    pub fn set_first_deadline(&self, time: Ticks) {
        self.first_deadline.store(time.0, Relaxed);
    }

    pub(crate) fn first_deadline(&self) -> Ticks {
        Ticks(self.first_deadline.load(Relaxed))
    }

    /// The source of the blocks that belong to no one thread.
    pub fn source(&self) -> Source {
        let (recording, pid) = (self.recording.load(Relaxed), self.pid.load(Relaxed));
        Source { recording, pid, ..Source::default() }
    }

    /// When the session began in this process.
    #[inline(always)]
    pub fn started(&self) -> Ticks {
        Ticks(self.started.load(Relaxed))
    }

    /// Whether the session has surely run for less than `duration`, going by the system's clock.
    #[cold]
    pub(crate) fn is_younger_than(&self, duration: Ticks) -> bool {
        let _own = OwnCode::enter();
        let age_ns = clock::monotonic_ns().saturating_sub(self.settings.start.monotonic_ns);
        // The rate is only a first estimate.
        age_ns + age_ns / 10 < self.settings.rate.ns(duration)
    }

    /// Marks the session as over, for luge's own threads.
    pub fn end(&self) {
        self.is_over.store(true, Relaxed);
    }

    /// Whether the session has been [ended](Self::end).
    pub fn is_over(&self) -> bool {
        self.is_over.load(Relaxed)
    }

    /// Whether the blocks go to a file as they fill.
    pub fn is_stream(&self) -> bool {
        self.settings.delivery != Delivery::Flight
    }

    /// Whether the session belongs to this process. It does not in a child that was cloned without the C
    /// library's `fork` handlers.
    pub fn is_of_this_process(&self) -> bool {
        self.source().pid == process::id()
    }

    pub(crate) fn next_thread_number(&self) -> u32 {
        self.threads.fetch_add(1, Relaxed).wrapping_add(1)
    }

    /// The number of the thread that joined last; zero if none has.
    pub fn last_thread_number(&self) -> u32 {
        self.threads.load(Relaxed)
    }

    /// Releases the threads that wait for room, now and for good.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, SeqCst);
    }

    /// Whether the session has been [abandoned](Self::abandon).
    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(SeqCst)
    }

    /// Stores whole blocks over a flight recorder's oldest. Returns whether it could.
    pub fn overwrite_oldest(&self, blocks: &[u8]) -> bool {
        let stored = self.ring.overwrite(blocks);
        if stored == Stored::InNewSlot {
            self.copies.count(Tallied::Slots);
        }
        stored != Stored::Nowhere
    }
}
