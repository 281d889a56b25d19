//! The runtime's implementations of the recorder's callbacks. They all run inside traced calls.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use luge_recorder::callbacks::Callbacks;
use luge_recorder::session::Session;
use luge_recorder::thread::registry::EXITING;
use luge_sys::signals::Blocked;

use super::collection::{self, Collection, SWEEP_AT};
use super::{catalog, control, drained, feature, lifecycle, ring_file, sampler, watch, writer};
use crate::sites::{arming, wakes};

pub static CALLBACKS: Callbacks = Callbacks {
    on_block_queued,
    take_shared_room: drained::take_room,
    map_shared_room: drained::map_room,
    release_shared_room: drained::release_room,
    on_unshared_thread: drained::note_unshared,
    on_checkpoint: drained::send_checkpoint,
    on_thread_joined,
    on_samples_wanted,
    on_thread_exit,
    on_new_epoch,
    on_deadline,
    on_slow_call: |call| feature::all().for_each(|it| it.on_slow_call(call)),
    on_waker_table: wakes::follow_table,
    on_idle_event: arming::on_idle_event,
    on_unhandled_fork,
    do_requested_work,
};

fn on_block_queued(session: &Session, backlog: Option<usize>) {
    if session.settings.is_drained {
        drained::on_block_queued(session, backlog);
    } else if session.began_in_child() {
        collection::try_chore(Collection::write_waiting);
    } else if backlog == Some(session.ring.wake_at()) {
        writer::wake();
    }
}

/// A forked child appears in the trace from its first thread on.
fn on_thread_joined(session: &Session) {
    if session.began_in_child() {
        if session.last_thread_number() == 1 {
            catalog::publish(session);
        }
        collection::try_chore(Collection::write_waiting);
    }
}

fn on_samples_wanted(session: &Session) {
    if session.settings.is_drained {
        drained::drainer().inspect(|drainer| drainer.table.samples_wanted.wake());
    } else {
        sampler::set_needed(true);
        watch::wake();
    }
}

fn on_thread_exit() {
    if EXITING.load(Relaxed) >= SWEEP_AT && !writer::hand_over_sweep() {
        // A traced signal handler might wait for room that only this thread can make.
        let _blocked = Blocked::all();
        collection::try_chore(Collection::sweep);
    }
}

fn on_deadline(session: &Session) -> Duration {
    let wait = watch::on_timer(session);
    // The budget may have shed functions, which the trace is to say.
    if session.settings.is_drained {
        collection::try_chore(Collection::write_waiting);
    }
    wait
}

fn do_requested_work() -> bool {
    if drained::drainer().is_some() {
        drained::do_chores();
        return true;
    }
    control::try_lock().map(|mut control| control.do_work()).is_some()
}

fn on_new_epoch() -> bool {
    ring_file::guard_thread();
    feature::on_sign_of_life()
}

/// A child that no fork handler will see ends the recording, as nothing would collect its calls.
fn on_unhandled_fork() -> bool {
    let is_handler_to_come = lifecycle::is_forking();
    if !is_handler_to_come {
        arming::orphan();
    }
    is_handler_to_come
}
