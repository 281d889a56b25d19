//! What becomes of a recording when the process exits or forks.
#![allow(unsafe_code)]

use std::mem::forget;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{LazyLock, Once};
use std::time::{Duration, Instant};

use super::arch::{cpu, tls};
use super::control::{self, CONTROL, IS_LOST_IN_FORK};
use super::desk::DESK;
use super::evidence::crash;
use super::os::{self, OwnCode, OwnThread, Pause};
use super::os::{lock::Lock, signals::Blocked};
use super::session::SHARED;
use super::trigger::alarm;
use super::{arming, environment, live, shortcut, writer};

/// How long `exit` waits for another thread's snapshot or stop. It cannot wait for ever, because
/// a signal handler on that very thread may have called it.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);

/// How long a `fork` waits for patching to end, which a signal handler's would do in vain.
const FORK_PATIENCE: Duration = Duration::from_millis(200);

/// The thread that is forking or patching, if any. Done together, they would leave the child with
/// writable code, or with a descriptor for its parent's memory.
static TURN: AtomicU32 = AtomicU32::new(0);

fn take_turn(holder: u32, patience: Duration) {
    let (began, mut pause) = (Instant::now(), Pause::new());
    while TURN.compare_exchange(0, holder, Acquire, Relaxed).is_err() && began.elapsed() < patience
    {
        pause.wait();
    }
}

fn end_turn(holder: u32) {
    let _ = TURN.compare_exchange(holder, 0, Release, Relaxed);
}

/// Holds off any `fork` until it is dropped.
pub struct NoFork(());

impl NoFork {
    /// No thread has this id.
    const HOLDER: u32 = u32::MAX;

    pub fn wait() -> Self {
        take_turn(Self::HOLDER, EXIT_PATIENCE);
        Self(())
    }

    /// `None` while another thread is forking or patching.
    pub fn try_now() -> Option<Self> {
        TURN.compare_exchange(0, Self::HOLDER, Acquire, Relaxed).is_ok().then(|| Self(()))
    }
}

impl Drop for NoFork {
    fn drop(&mut self) {
        end_turn(Self::HOLDER);
    }
}

unsafe extern "C" fn before_fork() {
    let _own = OwnCode::new();
    take_turn(os::thread_id(), FORK_PATIENCE);
}

unsafe extern "C" fn in_parent() {
    let _own = OwnCode::new();
    end_turn(os::thread_id());
}

static PREPARED: Once = Once::new();

/// Call it with this object pinned.
pub fn prepare() {
    register_early();
    // So that a forked child never has to make it.
    LazyLock::force(&CONTROL);
    // SAFETY: the functions take no arguments, and are never unloaded.
    PREPARED.call_once(|| unsafe {
        libc::atexit(at_exit);
        libc::pthread_atfork(Some(before_fork), Some(in_parent), None);
    });
}

/// The `pthread_self` of a thread that has blocked signals to fork, and its mask from before.
static BLOCKED: (AtomicUsize, Lock<Option<Blocked>>) = (AtomicUsize::new(0), Lock::new(None));

fn own_handle() -> usize {
    // SAFETY: the call takes no arguments. A child's thread has the same handle.
    unsafe { libc::pthread_self() as usize }
}

/// How many threads are between luge's fork handlers.
static FORKING: AtomicUsize = AtomicUsize::new(0);

pub fn is_forking() -> bool {
    FORKING.load(Relaxed) != 0
}

extern "C" fn block_signals() {
    let _own = OwnCode::new();
    FORKING.fetch_add(1, Relaxed);
    let blocked = PREPARED.is_completed().then(Blocked::all);
    if blocked.is_some() && BLOCKED.0.compare_exchange(0, own_handle(), Acquire, Relaxed).is_ok() {
        *BLOCKED.1.lock() = blocked;
    }
}

extern "C" fn unblock_signals() {
    let _own = OwnCode::new();
    FORKING.fetch_sub(1, Relaxed);
    if BLOCKED.0.load(Relaxed) == own_handle() {
        let _blocked = BLOCKED.1.lock().take();
        BLOCKED.0.store(0, Release);
    }
}

unsafe extern "C" fn in_child() {
    let _own = OwnCode::new();
    FORKING.store(0, Relaxed);
    if PREPARED.is_completed() {
        // SAFETY: this is the only thread.
        let blocked = unsafe {
            in_forked_child();
            BLOCKED.1.seize().take()
        };
        if BLOCKED.0.swap(0, Relaxed) != own_handle() {
            forget(blocked);
        }
    }
}

/// A child shares a ring file's pages until its handler has run, so none of the program's code may
/// come first: no signal handler, and no fork handler, which run in the order of registering.
pub fn register_early() {
    static ONCE: Once = Once::new();
    // SAFETY: the functions take no arguments. The C library drops them if this object is unloaded.
    ONCE.call_once(|| unsafe {
        libc::pthread_atfork(Some(block_signals), Some(unblock_signals), Some(in_child));
    });
}

extern "C" fn at_exit() {
    let _own = OwnCode::new();
    let (began, mut pause) = (Instant::now(), Pause::new());
    let mut control = loop {
        match control::try_lock() {
            Some(control) => break control,
            None if IS_LOST_IN_FORK.load(Relaxed) || began.elapsed() > EXIT_PATIENCE => return,
            None => pause.wait(),
        }
    };
    let running = control.running.as_ref().filter(|it| it.session.is_of_this_process());
    let Some(running) = running else { return };
    // A signal handler interrupted the recorder and called `exit`, so that never goes on.
    if let Some(thread) = tls::current().filter(|thread| thread.handshake.is_busy()) {
        if running.writer.is_none() && DESK.try_lock().is_none() {
            return;
        }
        thread.handshake.leave();
    }
    super::thread::end_unwound_calls(&|id| control.selection.is_import(id));
    if let Err(error) = control.finish() {
        environment::report_failure(&error);
    }
}

/// Keeps parent and child apart. Two kinds of recording go on as the child's own: a stream that
/// `LUGE_OPTIONS` started, in the same file, unless a pipe's reader could then stall the child; and a
/// flight recorder with a crash dump or triggers. Any other stays the parent's alone, and the child unpatches itself.
///
/// Another thread may have held any lock, so this allocates and frees nothing.
unsafe fn in_forked_child() {
    let (was_active, had_sleds_on) = (SHARED.is_active(), SHARED.wants_events.load(Relaxed));
    SHARED.deactivate();
    shortcut::begin_in_child();
    TURN.store(0, Relaxed);
    writer::forget();
    OwnThread::forget_all();
    live::close_in_child();
    alarm::disarm();
    // SAFETY: this is the only thread.
    let has_lost_queries = unsafe { super::query::begin_in_child() };
    // SAFETY: this is the only thread. Whoever was at the desk could have been changing only the
    // collector's buffers and the list of threads, unless they also held `CONTROL`.
    let desk = &mut *unsafe { DESK.seize() };
    // SAFETY: this is the only thread.
    unsafe {
        arming::begin_in_child();
        crash::begin_in_child();
        desk.threads.keep_only_caller();
        desk.collector.iter().for_each(|it| it.session.leave_file_in_child());
    }

    match control::try_lock() {
        Some(mut control) if luge_patcher::is_in_use() => {
            // Its exit must not try to unpatch.
            forget(control.running.take());
            IS_LOST_IN_FORK.store(true, Relaxed);
        }
        Some(mut control) => {
            if let (Some(running), Some(collector)) = (&mut control.running, &mut desk.collector)
                && was_active
                && match &desk.stream {
                    Some(stream) => running.is_from_environment && stream.may_block_program(),
                    None => crash::is_armed() || running.triggers.is_some(),
                }
            {
                // The file that a flight recorder is saved to is the parent's.
                forget((running.save_to.take(), running.writer.take()));
                if running.triggers.is_some() {
                    // SAFETY: this is the only thread.
                    unsafe { alarm::begin_in_child() };
                }
                running.is_watched = false;
                collector.begin_in_child();
                desk.stream.iter_mut().for_each(|out| out.leave_background());
                // SAFETY: this is the only thread.
                unsafe { running.session.begin_in_child(cpu::anchor()) };
                return SHARED.activate(&running.session);
            }
            forget(control.running.take());
            desk.stream.iter_mut().for_each(|out| out.close());
        }
        None => IS_LOST_IN_FORK.store(true, Relaxed),
    }
    forget((desk.collector.take(), desk.stream.take()));
    if has_lost_queries {
        // Their sleds then lead to the recorder, which finds that nobody wants them.
        SHARED.set_has_plans(false);
    }
    if had_sleds_on || has_lost_queries {
        arming::orphan();
    }
}
