//! The way into a thread's state: being busy, and up to date with the recording.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use luge_format::checkpoint::Mishap;

use super::registry::{self, UNBUFFERED_EVENTS};
use super::{Thread, stale};
use crate::engine::arch::{cpu, tls};
use crate::engine::evidence::{crash, dump, truncation};
use crate::engine::os::{self, OwnCode};
use crate::engine::session::{SHARED, Session};
use crate::engine::{arming, shortcut};

/// Set before a recording starts, it makes every fast path give up, so that a test can compare the two.
pub static FORCE_RUST_PATHS: AtomicBool = AtomicBool::new(false);

/// The calling thread's state, while it is busy and part of a recording.
#[derive(Clone, Copy)]
pub(super) struct Recorder<'a>(&'a Thread);

impl std::ops::Deref for Recorder<'_> {
    type Target = Thread;

    #[inline(always)]
    fn deref(&self) -> &Thread {
        self.0
    }
}

/// Stores the entries of the caller's open calls, however short those turn out.
pub fn store_open_calls() {
    if tls::current().is_some_and(|thread| !thread.handshake.is_busy()) {
        Recorder::with(|recorder| recorder.store_entries());
    }
}

impl<'a> Recorder<'a> {
    /// Runs `record` if this thread can record now.
    #[inline(always)]
    pub fn with(record: impl FnOnce(Recorder)) {
        if !shortcut::notice_fork() {
            return;
        }
        let Some(thread) = tls::current_or_new() else { return };
        if !thread.handshake.enter() {
            return thread.count(Mishap::Reentered, 1);
        }
        // SAFETY: it is this thread's, and busy until after the recorder's last use.
        if let Some(recorder) = unsafe { Recorder::new(thread) } {
            record(recorder);
        }
        thread.handshake.leave();
    }

    /// # Safety
    /// `thread` is the caller's own, and stays busy for `'a`.
    #[inline(always)]
    pub unsafe fn new(thread: &'a Thread) -> Option<Self> {
        let is_current = thread.epoch.get() == SHARED.epoch.load(Acquire);
        (is_current || Self::catch_up(thread)).then_some(Self(thread))
    }

    #[inline(always)]
    pub fn session(self) -> &'a Session {
        // SAFETY: the session was active after this thread became busy. Stopping bumps the epoch,
        // passes a barrier, and frees the session only once it has seen each thread not busy.
        unsafe { &*self.0.session.load(Relaxed) }
    }

    /// Does what the new epoch asks. Returns whether there is a recording.
    #[cold]
    #[inline(never)]
    fn catch_up(thread: &Thread) -> bool {
        let (_own, began, is_newly_mapped) = (OwnCode::new(), cpu::now(), thread.is_new());
        let is_mapped = thread.map_for_recording();
        // Before looking for a session, so that whoever stops it knows to wait for this thread.
        registry::register(thread);
        let epoch = SHARED.epoch.load(Acquire);
        if dump::is_frozen() {
            thread.is_frozen.0.store(1, Release);
            dump::wait_while_frozen();
            thread.is_frozen.set(0);
        }
        let active = SHARED.active.load(Acquire);
        if active.is_null() {
            arming::on_idle_event();
            return false;
        }
        // Ids may have been added before this epoch, and since the first look.
        if !(is_mapped && thread.map_for_recording()) {
            // Trying again at each event would cost system calls. A census frees the state.
            tls::make_unbuffered();
            UNBUFFERED_EVENTS.fetch_add(1, Relaxed);
            return false;
        }
        thread.session.store(active, Relaxed);
        let (this, session) = (Recorder(thread), Recorder(thread).session());
        truncation::guard_thread();
        if thread.recording.get() != session.source().recording {
            this.join();
            this.charge_setup(began, is_newly_mapped);
        }
        this.recover_from_file_loss();
        let was_captured = thread.handshake.answer(|| {
            // The collector takes this lock only between a capture and its next request.
            if let Some(mut scratch) = thread.captured.try_lock() {
                thread.capture(&mut scratch, false);
            }
        });
        if was_captured && session.is_stream() {
            this.begin_block();
        }
        this.find_stale_calls();
        // The fast path handles neither calls beyond the last frame nor sleds that are changing.
        let is_usual = thread.too_deep.get() == 0 && !stale::is_changing() && crash::arm_if_due();
        thread.epoch.set(if is_usual && !FORCE_RUST_PATHS.load(Relaxed) { epoch } else { 0 });
        true
    }

    fn join(self) {
        let session = self.session();
        if self.recording.get() != 0 {
            self.forget_counts();
        }
        self.clear_stack();
        for word in [&self.written, &self.too_deep, &self.sequence] {
            word.set(0);
        }
        self.frame(0).child.set(0);
        self.min_duration.set(session.min_duration.0);
        self.least_stored_import.set(if session.stores_all_imports {
            0
        } else {
            session.min_duration.0
        });
        if session.switches.is_some() && self.switches.open().is_err() {
            self.count(Mishap::NoSwitches, 1);
        }
        self.least_checked.set(session.least_checked.0);
        self.started.set(session.started().0);
        self.deadline.set(session.first_deadline().0);
        let name = os::thread_name();
        self.name
            .iter()
            .zip(name.as_chunks().0)
            .for_each(|(word, &name)| word.set(u64::from_le_bytes(name)));
        self.number.set(session.next_thread_number().into());
        self.pid.set(session.source().pid.into());
        // The budget reads the counters of any thread that it finds to be of its recording.
        self.recording.0.store(session.source().recording, Release);
        self.block.last.set(session.started().0);
        self.begin_block();
        self.label_stack();
        session.welcome();
    }
}
