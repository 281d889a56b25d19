//! The one place from which threads are collected and a stream is written.
//!
//! The writer thread sits at it for as long as it runs. Otherwise it is taken for a snapshot or a
//! stop, and, if it is free, by a traced thread with a chore to do.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use luge_format::Anchor;

use super::collector::{Collector, Round, STRAGGLER_PATIENCE, STRAGGLER_WARNING};
use super::evidence::truncation;
use super::os::lock::Lock;
use super::os::signals::Blocked;
use super::os::switches::SwitchLog;
use super::os::{self, Pause};
use super::output::Output;
use super::thread::registry::{EXITING, Registry};
use super::{arming, writer};

/// Threads that have ended are freed in batches of this many.
pub const SWEEP_AT: usize = 16;

pub struct Desk {
    pub threads: Registry,
    pub collector: Option<Collector>,
    pub stream: Option<Output>,
}

pub static DESK: Lock<Desk> = Lock::new(Desk {
    // SAFETY: this is the only one.
    #[allow(unsafe_code)]
    threads: unsafe { Registry::new() },
    collector: None,
    stream: None,
});

impl Desk {
    /// Writes the blocks that a stream has waiting.
    pub fn pump(&mut self) {
        if let (Some(collector), Some(out)) = (&mut self.collector, &mut self.stream) {
            collector.pump(out);
        }
    }

    pub fn write_messages(&mut self) {
        if let (Some(collector), Some(out)) = (&mut self.collector, &mut self.stream) {
            collector.write_messages(out);
        }
    }

    pub fn write_switches(&mut self, wanted: fn(&SwitchLog) -> bool) {
        if let (Some(collector), Some(out)) = (&mut self.collector, &mut self.stream) {
            collector.write_switches(&self.threads, out, wanted);
        }
    }

    /// Frees the threads that have ended.
    pub fn sweep(&mut self) {
        truncation::guard_thread();
        let Self { threads, collector, stream } = self;
        let began_ns = os::clock_ns(libc::CLOCK_THREAD_CPUTIME_ID);
        threads.sweep(|thread| {
            if let Some(collector) = collector {
                collector.retire(thread, stream.as_mut());
            }
        });
        if let Some(collector) = collector {
            let spent_ns = os::clock_ns(libc::CLOCK_THREAD_CPUTIME_ID).saturating_sub(began_ns);
            collector.session.ledger.sweep_ns.fetch_add(spent_ns, Relaxed);
        }
    }

    /// Brings a stream's counts up to date.
    pub fn checkpoint(&mut self, patience: Duration) -> Round {
        let (Some(collector), Some(out)) = (&mut self.collector, &mut self.stream) else {
            return Round::Quiet;
        };
        collector.checkpoint(&self.threads, out, patience)
    }

    /// Whether the stream's size limit allows checkpoints now.
    pub fn take_checkpoint_turn(&mut self) -> bool {
        self.stream.as_mut().and_then(Output::limit).is_none_or(|it| it.take_checkpoint_turn())
    }

    pub fn note_progress(&self) {
        self.collector.iter().for_each(|collector| collector.note_progress(&self.threads));
    }

    pub fn write_status(&mut self, anchor: Anchor, complete: bool) {
        if let (Some(collector), Some(out)) = (&mut self.collector, &mut self.stream) {
            collector.write_status(out, anchor, complete);
        }
    }

    /// After deactivating and a barrier, waits until no thread can still be using the session.
    /// Returns `false` if one seems stuck.
    pub fn wait_for_threads(&mut self) -> bool {
        let Self { threads, collector, stream } = self;
        let (mut waited, mut pause) = (Duration::ZERO, Pause::new());
        threads.iter().all(|thread| {
            while thread.handshake.is_busy() && waited < STRAGGLER_PATIENCE {
                // It may be waiting for room.
                if let (Some(collector), Some(out)) = (&mut *collector, &mut *stream) {
                    collector.pump(out);
                }
                let began = Instant::now();
                pause.wait();
                waited += began.elapsed();
            }
            waited < STRAGGLER_PATIENCE
        })
    }

    /// Writes the rest of a stream that stopped at `end`.
    pub fn finish_stream(&mut self, end: Anchor, note: Option<&str>) {
        // A forked child that made no traced call and logged nothing is no part of the trace.
        if self.collector.as_ref().is_some_and(|collector| {
            !collector.has_announced() && collector.session.last_thread_number() == 0
        }) && super::black_box::service().is_none_or(|it| it.is_empty())
        {
            return;
        }
        self.pump();
        self.sweep();
        // The first round may only get captures that threads made before the end.
        self.checkpoint(Duration::ZERO);
        let stragglers =
            (self.checkpoint(STRAGGLER_PATIENCE) == Round::Partial).then_some(STRAGGLER_WARNING);
        if let (Some(collector), Some(out)) = (&mut self.collector, &mut self.stream) {
            stragglers.into_iter().chain(note).for_each(|it| collector.write_warning(out, it));
        }
        self.write_switches(SwitchLog::is_open);
        self.write_messages();
        if let (Some(collector), Some(out)) = (&mut self.collector, &mut self.stream) {
            collector.end_full_stream(&self.threads, out);
        }
        self.write_status(end, true);
    }
}

/// Runs `chore` if the desk is free.
fn try_chore(chore: impl FnOnce(&mut Desk)) {
    if let Some(mut desk) = DESK.try_lock() {
        chore(&mut desk);
        if desk.stream.as_ref().is_some_and(Output::has_failed) && !arming::is_orphaned() {
            arming::orphan();
        }
    }
}

/// Writes a stream that has no writer thread. The caller is busy.
pub fn try_pump() {
    try_chore(Desk::pump);
}

/// For a thread of luge's own.
pub fn try_sweep() {
    try_chore(Desk::sweep);
}

pub fn on_thread_exit() {
    if EXITING.load(Relaxed) >= SWEEP_AT && !writer::hand_over_sweep() {
        // A traced signal handler might wait for room that only this thread can make.
        let _blocked = Blocked::all();
        try_chore(Desk::sweep);
    }
}
