//! The *collection*: the one place from which threads' blocks are collected, and a stream is written.
//!
//! The writer thread holds the collection's lock for as long as it runs. Otherwise the lock is taken for a
//! snapshot or a stop, and, if it is free, by a traced thread with a chore to do. Only its holder locks the
//! registry of threads.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use luge_format::Ticks;
use luge_recorder::thread::registry::Registry;
use luge_sys::lock::{Guard, Lock};
use luge_sys::{OnlyThread, clock};

use super::collector::{Collector, Counted};
use super::flight::Flight;
use super::ring_file;
use super::stream::Stream;
use crate::output::Output;
use crate::sites::arming;

/// Threads that have ended are freed in batches of this many.
pub const SWEEP_AT: usize = 16;

static COLLECTION: Lock<Collection> = Lock::new(Collection::Idle);
/// What [`Collection::note_counts`] found last.
pub static COUNTED: Lock<Option<Counted>> = Lock::new(None);

/// Where the recording's blocks go.
#[derive(Default)]
#[expect(clippy::large_enum_variant, reason = "there is one, and a forked child cannot free a box")]
pub enum Collection {
    /// No recording is on.
    #[default]
    Idle,
    Stream(Stream),
    Flight(Flight),
}

pub fn lock() -> Guard<'static, Collection> {
    COLLECTION.lock()
}

pub fn lock_within(timeout: Duration) -> Option<Guard<'static, Collection>> {
    COLLECTION.lock_within(timeout)
}

/// Takes the lock in a forked child. The caller starts the collection over, or leaks it.
#[allow(unsafe_code)]
pub fn lock_in_child(only_thread: OnlyThread) -> Guard<'static, Collection> {
    COUNTED.reset(only_thread, None);
    // SAFETY: a holder that did not also hold the control lock could have been changing only the buffers,
    // which `begin_in_child` replaces. After a holder that had both, the caller only leaks the collection.
    unsafe { COLLECTION.seize(only_thread) }
}

impl Collection {
    pub fn collector(&self) -> Option<&Collector> {
        match self {
            Self::Idle => None,
            Self::Stream(Stream { collector, .. }) | Self::Flight(Flight { collector, .. }) => {
                Some(collector)
            }
        }
    }

    pub fn stream(&mut self) -> Option<&mut Stream> {
        if let Self::Stream(stream) = self { Some(stream) } else { None }
    }

    /// Writes the blocks that a stream has waiting.
    pub fn write_waiting(&mut self) {
        self.stream().map(Stream::write_waiting);
    }

    /// Frees the threads that have ended, and keeps what they have recorded.
    pub fn sweep(&mut self) {
        ring_file::guard_thread();
        let began_ns = clock::thread_cpu_ns();
        Registry::lock().sweep(&mut |thread| {
            let collector = match self {
                Self::Stream(stream) if thread.is_in(&stream.collector.session) => {
                    stream.collector.add_retired(thread);
                    stream.retire(thread);
                    &stream.collector
                }
                Self::Flight(flight) if thread.is_in(&flight.collector.session) => {
                    flight.collector.add_retired(thread);
                    flight.retire(thread);
                    &flight.collector
                }
                _ => return,
            };
            thread.unlabel(&collector.session);
        });
        if let Some(collector) = self.collector() {
            let spent_ns = clock::thread_cpu_ns().saturating_sub(began_ns);
            collector.session.ledger.sweep_ns.fetch_add(spent_ns, Relaxed);
        }
    }

    /// Brings [`COUNTED`] up to date.
    pub fn note_counts(&self) {
        let mut counted = self.collector().map(Collector::count);
        if let (Some(counted), Self::Stream(stream)) = (&mut counted, self) {
            counted.lost_events += stream.overflow.events_left_out;
        }
        *COUNTED.lock() = counted;
    }
}

/// Writes a whole trace of what a flight recorder holds, less the blocks that were filled before `since`, and
/// with these `warnings`. Does not allocate.
pub fn write_snapshot(out: &mut Output, since: Ticks, warnings: &[&str]) {
    let mut collection = lock();
    collection.sweep();
    if let Collection::Flight(flight) = &mut *collection {
        flight.snapshot(out, since, warnings);
    }
    // Threads that exited meanwhile found the collection taken.
    collection.sweep();
}

/// Does `chore` if the collection is free. If a stream fails in it, the recording ends.
pub fn try_chore(chore: fn(&mut Collection)) {
    if let Some(mut collection) = COLLECTION.try_lock() {
        if !collection.stream().is_some_and(|stream| stream.out.is_backed_up()) {
            chore(&mut collection);
        }
        if collection.stream().is_some_and(|it| it.out.has_failed()) && !arming::is_orphaned() {
            arming::orphan();
        }
    }
}
