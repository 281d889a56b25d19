//! Catching up with a new epoch, and joining a session.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use luge_format::checkpoint::Mishap;
use luge_sys::arch::tls::ThreadWord;
use luge_sys::{OwnCode, clock, process};

use super::recorder::{Busy, Recorder};
use super::stale;
use crate::callbacks::{CALLBACKS, Callbacks};
use crate::session::UNBUFFERED_EVENTS;
use crate::shared::{self, SHARED};
use crate::switches::SwitchLog;
use crate::thread::registry;
use crate::thread::shared_pages::layout::CHECKPOINT_WANTED;

/// Set this before a recording starts to make every fast path give up, so that a test can compare the
/// assembly with Rust.
pub static FORCE_RUST_PATHS: AtomicBool = AtomicBool::new(false);

impl Busy<'_> {
    /// Does what the new epoch asks. Returns whether there is a session.
    #[cold]
    #[inline(never)]
    pub(super) fn catch_up(self) -> bool {
        let (thread, _own, began) = (self.thread(), OwnCode::enter(), clock::now());
        let Some(callbacks) = CALLBACKS.get() else { return false };
        let is_newly_mapped = thread.is_new();
        let is_mapped = thread.map_for_recording();
        // Register before looking for a session, so that whoever stops it knows to wait for this thread.
        registry::register_caller();
        let epoch = SHARED.epoch.load(Acquire);
        if shared::is_frozen() {
            thread.is_frozen.0.store(1, Release);
            shared::wait_while_frozen();
            thread.is_frozen.set(0);
        }
        let Some(recorder) = self.adopt_session() else {
            (callbacks.on_idle_event)();
            return false;
        };
        // Ids may have been added before this epoch, and since the first look.
        if !(is_mapped && thread.map_for_recording()) {
            // Trying again at each event would cost system calls. A census frees the state.
            ThreadWord::Recording.make_unbuffered();
            UNBUFFERED_EVENTS.fetch_add(1, Relaxed);
            return false;
        }
        let (session, may_be_fast) = (recorder.session(), (callbacks.on_new_epoch)());
        if !thread.is_in(session) {
            recorder.join(callbacks);
            (callbacks.on_thread_joined)(session);
            recorder.charge_setup(began, is_newly_mapped);
        }
        recorder.recover_from_file_loss();
        let was_captured = thread.handshake.answer(|| {
            // The collector takes this lock only between a capture and its next request.
            if let Some(mut captured) = thread.captured.try_lock() {
                thread.capture(&mut captured, false);
            }
        });
        if was_captured && session.is_stream() {
            recorder.begin_block();
        }
        recorder.answer_drainer(callbacks);
        recorder.find_stale_calls();
        // The fast path handles neither calls beyond the last frame nor sleds that are changing.
        let is_usual = may_be_fast && thread.too_deep.get() == 0 && !stale::is_changing();
        thread.epoch.set(if is_usual && !FORCE_RUST_PATHS.load(Relaxed) { epoch } else { 0 });
        true
    }
}

impl Recorder<'_> {
    /// Ends the block where the process that drains this thread has a checkpoint, or wants one.
    fn answer_drainer(self, callbacks: &Callbacks) {
        let request = if self.request.get() == 0 { 0 } else { self.request.0.swap(0, SeqCst) };
        if request == 0 {
            return;
        }
        // The drain trusts a capture if the request is still there afterwards, so no change may be seen first.
        core::sync::atomic::fence(SeqCst);
        let mut checkpoint = self.captured.try_lock().filter(|_| request == CHECKPOINT_WANTED);
        if let Some(checkpoint) = &mut checkpoint {
            checkpoint.clear();
            self.append_checkpoint(checkpoint, false, true);
        }
        self.hand_over();
        if let Some(Ok(checkpoint)) = checkpoint.as_mut().map(|it| it.bytes()) {
            (callbacks.on_checkpoint)(checkpoint);
        }
    }

    /// Gives the thread a shared room if the session is drained, and otherwise none. The state of a thread
    /// that has ended brings its room along.
    fn share_state(self, callbacks: &Callbacks) {
        if !self.session().settings.is_drained {
            self.leave_shared_room();
            return;
        } else if self.shared_room().is_some() {
            return self.request.set(0);
        }
        if let Some(room) = (callbacks.take_shared_room)(self.session()) {
            if self.enter_shared_room(&room) {
                return;
            }
            (callbacks.release_shared_room)(room.number);
        }
        (callbacks.on_unshared_thread)();
    }

    fn join(self, callbacks: &Callbacks) {
        let (session, settings) = (self.session(), &self.session().settings);
        if self.recording.get() != 0 {
            self.forget_counts();
        }
        self.forget_open_calls();
        self.leave_file();
        self.share_state(callbacks);
        self.enter_file();
        self.forget_open_calls();
        for word in [&self.written, &self.too_deep, &self.sequence, &self.frame(0).child] {
            word.set(0);
        }
        self.min_duration.set(settings.min_duration.0);
        self.least_stored_import.set(match settings.stores_all_imports {
            true => 0,
            false => settings.min_duration.0,
        });
        if settings.logs_switches {
            match (SwitchLog::open(), self.switches.try_lock()) {
                (Ok(log), Some(mut switches)) => *switches = log,
                _ => self.count(Mishap::NoSwitches, 1),
            }
        }
        self.stores_waits.store(settings.stores_waits, Relaxed);
        self.await_number.set(0);
        self.last_look.wakes.set(self.wakes.get());
        self.least_checked.set(session.least_checked.0);
        self.started.set(session.started().0);
        self.timer_due.set(session.first_deadline().0);
        self.captures_tree.store(!session.is_stream(), Relaxed);
        for (word, &part) in self.name.iter().zip(process::thread_name().as_chunks().0) {
            word.set(u64::from_le_bytes(part));
        }
        self.number.set(session.next_thread_number().into());
        self.pid.set(session.source().pid.into());
        let now = clock::now();
        self.clear_tree(settings.calibration, settings.rate, now);
        self.begin_allowance(now);
        self.begin_waits();
        // The budget reads the counters of any thread that it finds to be of its recording.
        self.recording.0.store(session.source().recording, Release);
        self.block.last.set(session.started().0);
        self.begin_block();
        self.label_stack();
    }
}
