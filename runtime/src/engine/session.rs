//! One recording, as traced threads see it.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicPtr, AtomicU32, AtomicU64};

use luge_format::block::{Header, Kind, Source};
use luge_format::options::OnFull;
use luge_format::process::Status;
use luge_format::{Anchor, Budget, TickRate, Ticks};

use super::arch::cpu::{self, Overheads};
use super::budget::{Ledger, WINDOW_NS, Window};
use super::catalog::Catalog;
use super::control::lacking;
use super::evidence::{Keeping, Place, RingFile};
use super::os::lock::Lock;
use super::os::switches::Permit;
use super::os::{self, Pause};
use super::ring::Ring;
use super::thread::registry::{Registry, UNBUFFERED_EVENTS};
use super::{arming, desk, shortcut, watch, writer};
use crate::Error;

/// A call that seems to take this long is checked against the system's clock.
const CHECKED_NS: u64 = 100_000_000;

/// Room for some two thousand functions.
const QUICKLY_PUBLISHED_BYTES: usize = 512 << 10;

/// All that a trampoline reads outside its own thread's state. It seldom changes.
#[repr(C, align(64))]
pub struct Shared {
    /// Where the thread-local word is, or zero if that differs between threads.
    pub tls_offset: AtomicIsize,
    /// Bumped to send every thread through its slow path once. Never zero.
    pub epoch: AtomicU64,
    pub active: AtomicPtr<Session>,
    /// Whether sleds may be on that the recording does not want, so that each must check its plan.
    pub has_plans: AtomicBool,
    /// Whether a slow path has work to do: there is a recording, or [`arming`] is to clear up after one.
    pub wants_events: AtomicBool,
}

pub static SHARED: Shared = Shared {
    tls_offset: AtomicIsize::new(0),
    epoch: AtomicU64::new(1),
    active: AtomicPtr::new(ptr::null_mut()),
    has_plans: AtomicBool::new(false),
    wants_events: AtomicBool::new(false),
};

impl Shared {
    pub fn set_has_plans(&self, has_plans: bool) {
        self.has_plans.store(has_plans, SeqCst);
        shortcut::update();
    }

    pub fn bump_epoch(&self) {
        self.epoch.fetch_add(1, SeqCst);
    }

    /// The caller keeps `session` alive until it has deactivated it and seen each thread not busy.
    pub fn activate(&self, session: &Arc<Session>) {
        self.active.store(Arc::as_ptr(session).cast_mut(), SeqCst);
        self.wants_events.store(true, SeqCst);
        self.bump_epoch();
        // Its writer may have failed already.
        if session.is_abandoned.load(SeqCst) {
            arming::orphan();
        }
    }

    pub fn deactivate(&self) {
        self.active.store(ptr::null_mut(), SeqCst);
        self.wants_events.store(false, SeqCst);
        self.bump_epoch();
    }

    pub fn is_active(&self) -> bool {
        !self.active.load(Acquire).is_null()
    }
}

/// Where full blocks go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    Flight,
    Stream(OnFull),
}

/// How much a recording had counted when that was last added up.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub anchor: Anchor,
    /// Calls and polls.
    pub calls: u64,
    pub calls_with_values: u64,
    /// The total of the [`Ledger`], and the processor time of the whole process.
    pub measured_ns: u64,
    pub processor_ns: u64,
    pub lost_events: u64,
}

pub struct Session {
    pub delivery: Delivery,
    pub min_duration: Ticks,
    /// No shorter call fires a trigger, or is checked against the system's clock.
    pub least_checked: Ticks,
    pub has_triggers: bool,
    pub stores_all_imports: bool,
    /// If context switches are recorded.
    pub switches: Option<Permit>,
    pub rate: TickRate,
    /// `CLOCK_MONOTONIC` at its start.
    started_ns: u64,
    pub overheads: Overheads,
    pub ledger: Ledger,
    /// For whichever thread keeps the budget.
    pub window: Lock<Window>,
    pub ring: Ring,
    pub catalog: Lock<Catalog>,
    pub keeping: Keeping,
    pub file: Option<RingFile>,
    pub progress: Lock<Progress>,
    budget_millionths: AtomicU64,
    is_over: AtomicBool,
    // A forked child that goes on recording changes the rest.
    recording: AtomicU64,
    pid: AtomicU32,
    started: AtomicU64,
    threads: AtomicU32,
    /// Whether it began in a forked child. That has no thread of luge's, so traced threads write their own
    /// blocks and keep the budget.
    is_in_child: AtomicBool,
    /// Whether nothing will empty the ring any more.
    is_abandoned: AtomicBool,
}

impl Session {
    pub fn new(
        delivery: Delivery,
        ring: Ring,
        catalog: Catalog,
        rate: TickRate,
        least_trigger: Option<Ticks>,
        ring_file: Option<&Place>,
    ) -> Result<Self, Error> {
        let keeping = Keeping::new(&catalog).map_err(|cause| lacking("memory", cause))?;
        // SAFETY: both are new.
        let file =
            ring_file.map(|it| unsafe { RingFile::create(it, &ring.memory, &keeping.copies) });
        let session = Self {
            delivery,
            min_duration: catalog.process.min_duration,
            least_checked: least_trigger.unwrap_or(Ticks(u64::MAX)).min(rate.ticks(CHECKED_NS)),
            has_triggers: least_trigger.is_some(),
            stores_all_imports: false,
            switches: None,
            rate,
            started_ns: catalog.process.calibration[1].monotonic_ns,
            file: file.transpose()?,
            keeping,
            overheads: Overheads::measure(),
            ledger: Ledger::new().map_err(|cause| lacking("memory", cause))?,
            window: Lock::new(Window::new()),
            ring,
            budget_millionths: Budget::UNLIMITED.millionths().into(),
            is_over: false.into(),
            recording: 0.into(),
            pid: 0.into(),
            started: 0.into(),
            threads: 0.into(),
            is_in_child: false.into(),
            is_abandoned: false.into(),
            catalog: Lock::new(catalog),
            progress: Lock::new(Progress::default()),
        };
        session.begin(session.catalog.lock().process.calibration[1].ticks);
        Ok(session)
    }

    fn begin(&self, started: Ticks) {
        self.recording.store(os::unique(started.0), Relaxed);
        self.pid.store(std::process::id(), Relaxed);
        self.started.store(started.0, Relaxed);
        self.threads.store(0, Relaxed);
        UNBUFFERED_EVENTS.store(0, Relaxed);
        // SAFETY: no thread has joined yet.
        unsafe { self.keeping.begin(self.source()) };
    }

    /// Brings up to date what the reader of a dead process finds. `last` is whole blocks.
    pub fn publish(&self, last: &[u8]) {
        // The writer takes the catalog's lock, so no traced signal handler may run under it.
        let _blocked = os::signals::Blocked::all();
        self.keeping.publish(&mut self.catalog.lock(), self.source(), last);
    }

    /// The same, as it is while the recording runs.
    pub fn publish_catalog(&self) {
        self.publish(self.file.as_ref().map_or(&[], |file| file.label()));
    }

    /// The same, unless another thread has the catalog. Returns whether it did. Signals are blocked.
    pub fn publish_catalog_if_free(&self) -> bool {
        let label = self.file.as_ref().map_or(&[][..], |file| file.label());
        let catalog = self.catalog.try_lock();
        catalog.map(|mut it| self.keeping.publish(&mut it, self.source(), label)).is_some()
    }

    /// Whether starting does that even if there is a [`watch`] thread, which can do it a moment later.
    pub fn is_published_at_once(&self) -> bool {
        self.file.is_some() || self.keeping.copies[0].len() <= QUICKLY_PUBLISHED_BYTES
    }

    /// Marks any ring file as complete, and leaves it alone from now on. No thread is in the session.
    pub fn close_file(&self, threads: &Registry, anchor: Anchor) {
        let Some(file) = &self.file else { return };
        let (mut last, status) =
            (file.label().to_vec(), Status { anchor, complete: true, ..Status::default() });
        Header::new(Kind::Status, self.source(), 0, Ticks(0))
            .write(&mut last, |out| status.encode(out));
        self.publish(&last);
        // SAFETY: no recording is on, and none starts while the caller has the control lock.
        threads.iter().for_each(|thread| unsafe { thread.leave_file() });
        file.close();
    }

    /// Leaves the pages of any ring file to the parent.
    ///
    /// # Safety
    /// This is a forked child's only thread.
    pub unsafe fn leave_file_in_child(&self) {
        let Some(file) = &self.file else { return };
        // SAFETY: the caller's promise.
        unsafe { file.close_in_child() };
        for memory in self.keeping.copies.iter().chain([&self.ring.memory]) {
            // SAFETY: the child has no use for what they held.
            unsafe { os::memory::wipe(memory.as_ptr(), memory.len()) };
        }
    }

    /// Becomes a new recording, of a forked child. No thread is started there: the child may need
    /// to stay single-threaded, and most are about to `exec`.
    ///
    /// # Safety
    /// This is the child's only thread.
    pub unsafe fn begin_in_child(&self, now: Anchor) {
        // SAFETY: the caller's promise. Without the control lock the catalog is only read, and what
        // the parent's budget may have been changing is leaked.
        unsafe {
            let process = &mut self.catalog.seize().process;
            (process.calibration[1], process.black_box) = (now, super::black_box::id());
            *self.progress.seize() = Progress::default();
            std::mem::forget(std::mem::replace(&mut *self.window.seize(), Window::new()));
            self.ring.reset();
        }
        self.begin(now.ticks);
        self.is_in_child.store(true, Relaxed);
        self.switches.iter().for_each(Permit::forget);
    }

    pub fn began_in_child(&self) -> bool {
        self.is_in_child.load(Relaxed)
    }

    /// The [`Thread::deadline`](super::thread::Thread) of a thread that joins now.
    pub fn first_deadline(&self) -> Ticks {
        if self.began_in_child() && self.budget() != Budget::UNLIMITED {
            // A child that is about to `exec` never gets that far.
            Ticks(self.started().0 + self.rate.ticks(*WINDOW_NS.start() / 8).0)
        } else {
            Ticks(u64::MAX)
        }
    }

    pub fn source(&self) -> Source {
        let (recording, pid) = (self.recording.load(Relaxed), self.pid.load(Relaxed));
        Source { recording, pid, ..Source::default() }
    }

    #[inline(always)]
    pub fn started(&self) -> Ticks {
        Ticks(self.started.load(Relaxed))
    }

    /// Whether it has surely run for less than `duration`, going by the system's clock.
    #[cold]
    pub fn is_younger_than(&self, duration: Ticks) -> bool {
        let _own = os::OwnCode::new();
        let age_ns = os::clock_ns(libc::CLOCK_MONOTONIC).saturating_sub(self.started_ns);
        // The rate is only a first estimate.
        age_ns + age_ns / 10 < self.rate.ns(duration)
    }

    pub fn budget(&self) -> Budget {
        Budget::from_millionths(self.budget_millionths.load(Relaxed)).unwrap_or(Budget::UNLIMITED)
    }

    pub fn set_budget(&self, budget: Budget) {
        self.budget_millionths.store(budget.millionths(), Relaxed);
    }

    /// About what a thousand traced calls cost. It takes some 100 microseconds to find out.
    pub fn cost_of_1000_ns(&self) -> u64 {
        self.rate.ns(cpu::cost_of_1000_calls())
    }

    /// Lets its watching thread go.
    pub fn end(&self) {
        self.is_over.store(true, Relaxed);
        watch::BELL.ring();
    }

    pub fn is_over(&self) -> bool {
        self.is_over.load(Relaxed)
    }

    pub fn is_stream(&self) -> bool {
        self.delivery != Delivery::Flight
    }

    /// False in a child that was cloned without the C library's `fork` handlers.
    pub fn is_of_this_process(&self) -> bool {
        self.source().pid == std::process::id()
    }

    pub fn next_thread_number(&self) -> u32 {
        self.threads.fetch_add(1, Relaxed).wrapping_add(1)
    }

    /// The number of the thread that joined last.
    pub fn last_thread_number(&self) -> u32 {
        self.threads.load(Relaxed)
    }

    /// A thread has joined. A forked child appears in the trace from here on.
    pub fn welcome(&self) {
        if self.is_in_child.load(Relaxed) {
            if self.last_thread_number() == 1 {
                self.publish(&[]);
            }
            desk::try_pump();
        }
    }

    /// Releases the threads that wait for room, now and for good.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, SeqCst);
    }

    /// Takes a full block, or returns `false` to drop it. `waited` hears of any wait for the file.
    pub fn deliver(&self, block: &[u8], waited: impl FnOnce(Ticks)) -> bool {
        let Delivery::Stream(on_full) = self.delivery else {
            return self.ring.overwrite(block, &self.keeping);
        };
        let (began, mut pause) = (cpu::now(), Pause::new());
        let mut is_queued = self.enqueue(block);
        let mut has_waited = self.is_in_child.load(Relaxed);
        while !is_queued
            && on_full == OnFull::Wait
            && !self.is_abandoned.load(Acquire)
            && self.is_of_this_process()
        {
            pause.wait();
            (is_queued, has_waited) = (self.enqueue(block), true);
        }
        if has_waited {
            waited(cpu::now().since(began));
        }
        is_queued
    }

    fn enqueue(&self, block: &[u8]) -> bool {
        let backlog = self.ring.enqueue(block);
        if self.is_in_child.load(Relaxed) {
            desk::try_pump();
        } else if backlog == Some(self.ring.wake_at()) {
            writer::wake();
        }
        backlog.is_some()
    }
}
