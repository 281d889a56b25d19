//! The runtime's one set of hooks for `fork` and `exit`, in the order in which they run.

use std::sync::Once;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use luge_recorder::shared;
use luge_recorder::thread::registry;
use luge_sys::lock::Lock;
use luge_sys::signals::Blocked;
use luge_sys::thread::OwnThread;
use luge_sys::{OnlyThread, OwnCode, process, set_own_code, wait};

use super::feature::{self, Child};
use super::{collection, control, drained, writer};
use crate::host::notices;
use crate::sites::{arming, fork_gate};

/// How long `exit` waits for another thread's snapshot or stop. The wait is limited, because a signal handler
/// on that very thread may have called `exit`.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

static PREPARED: Once = Once::new();
/// How many threads are between luge's fork handlers.
static FORKING: AtomicUsize = AtomicUsize::new(0);
/// The handle of a thread that has blocked signals to fork, and its mask from before.
static BLOCKING_THREAD: AtomicUsize = AtomicUsize::new(0);
static BLOCKED: Lock<Option<Blocked>> = Lock::new(None);

/// Registers the inner handlers, which run nearest to the `fork` itself.
///
/// A child shares a ring file's pages until its handler has run, so none of the program's code may come
/// first: no signal handler, and no fork handler. So a constructor calls this.
pub fn register_early() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| process::at_fork(block_signals, unblock_signals, Some(in_child)));
}

/// Registers the hook for `exit`, and the outer handlers for `fork`. The outer handlers wait for other
/// threads, and so must run before an allocator's handler takes its locks. Pin the object that holds luge
/// first.
pub fn prepare() {
    register_early();
    control::prepare();
    PREPARED.call_once(|| {
        process::at_exit(at_exit);
        process::at_fork(before_fork, in_parent, None);
    });
}

/// Whether a thread is between luge's fork handlers.
pub fn is_forking() -> bool {
    FORKING.load(Relaxed) != 0
}

extern "C" fn before_fork() {
    let _own = OwnCode::enter();
    feature::all().for_each(|feature| feature.before_fork());
    fork_gate::before_fork();
}

/// The C library's own functions, which run between the inner handlers, may be probed. So the thread keeps the
/// own-code mark until one of the other two takes it off.
extern "C" fn block_signals() {
    set_own_code(true);
    let _own = OwnCode::enter();
    FORKING.fetch_add(1, Relaxed);
    let blocked = PREPARED.is_completed().then(Blocked::all);
    let handle = process::thread_handle();
    if blocked.is_some() && BLOCKING_THREAD.compare_exchange(0, handle, Acquire, Relaxed).is_ok() {
        *BLOCKED.lock() = blocked;
    }
}

extern "C" fn unblock_signals() {
    set_own_code(false);
    let _own = OwnCode::enter();
    FORKING.fetch_sub(1, Relaxed);
    if BLOCKING_THREAD.load(Relaxed) == process::thread_handle() {
        let _blocked = BLOCKED.lock().take();
        BLOCKING_THREAD.store(0, Release);
    }
}

extern "C" fn in_parent() {
    let _own = OwnCode::enter();
    fork_gate::in_parent();
    feature::all().for_each(|feature| feature.in_parent());
}

/// Keeps parent and child apart. A recording that does not go on as the child's own stays the parent's alone,
/// and the child unpatches itself.
///
/// # Safety
/// The caller is `fork`, in the child.
#[allow(unsafe_code)]
unsafe extern "C" fn in_child() {
    set_own_code(false);
    let _own = OwnCode::enter();
    // SAFETY: the caller's promise.
    let only_thread = unsafe { OnlyThread::assume() };
    let was_prepared = PREPARED.is_completed();
    FORKING.store(0, Relaxed);
    let (mut may_go_on, had_sleds_on) = (shared::is_active(), shared::wants_events());
    if was_prepared {
        shared::begin_in_child(only_thread);
        fork_gate::in_child(only_thread);
        writer::forget();
        OwnThread::forget_all(only_thread);
        arming::begin_in_child(only_thread);
        if !registry::keep_only_caller(only_thread) {
            may_go_on = false;
            drained::count_lost_child();
        }
    }
    let mut has_unwanted_sleds = false;
    for feature in feature::all() {
        has_unwanted_sleds |= feature.in_child(Child { only_thread, was_prepared });
    }
    if !was_prepared {
        return;
    }
    if !control::begin_in_child(only_thread, may_go_on) {
        if has_unwanted_sleds {
            // The unwanted sleds then lead to the recorder, which finds that nobody wants them.
            shared::set_has_plans(false);
        }
        if had_sleds_on || has_unwanted_sleds {
            arming::orphan();
        }
    }
    let blocked = BLOCKED.lock_or_reset(only_thread).take();
    if BLOCKING_THREAD.swap(0, Relaxed) != process::thread_handle() {
        std::mem::forget(blocked);
    }
}

extern "C" fn at_exit() {
    let _own = OwnCode::enter();
    feature::all().for_each(|feature| feature.at_exit());
    let timeout = if control::is_lost_in_fork() { Duration::ZERO } else { EXIT_TIMEOUT };
    let Some(mut control) = wait::wait_for(timeout, control::try_lock) else { return };
    let Ok(recording) = control.recording() else { return };
    // A signal handler has interrupted the recorder and called `exit`, so the recorder never goes on.
    if let Some(thread) = registry::current().filter(|thread| thread.handshake.is_busy()) {
        if !recording.has_writer() && collection::lock_within(Duration::ZERO).is_none() {
            return;
        }
        thread.handshake.leave();
    }
    control.end_unwound_calls();
    if let Err(error) = control.stop() {
        notices::report_failure(&error);
    }
}
