//! What becomes of a recording when the process exits or forks.
#![allow(unsafe_code)]

use std::mem::forget;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Once, TryLockError};
use std::time::{Duration, Instant};

use super::arch::{cpu, tls};
use super::control::{CONTROL, IS_LOST_IN_FORK};
use super::desk::DESK;
use super::os::{KeepErrno, OwnThread, Pause};
use super::output::Output;
use super::session::SHARED;
use super::trigger::alarm;
use super::{environment, live, writer};

/// How long `exit` waits for another thread's snapshot or stop. It cannot wait for ever, because
/// a signal handler on that very thread may have called it.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);

/// Call it with this object pinned.
pub fn prepare() {
    static ONCE: Once = Once::new();
    // So that a forked child never has to make it.
    LazyLock::force(&CONTROL);
    // SAFETY: both functions take no arguments, and are never unloaded.
    ONCE.call_once(|| unsafe {
        libc::atexit(at_exit);
        libc::pthread_atfork(None, None, Some(in_forked_child));
    });
}

extern "C" fn at_exit() {
    let (began, mut pause) = (Instant::now(), Pause::new());
    let mut control = loop {
        match CONTROL.try_lock() {
            Ok(control) => break control,
            Err(TryLockError::Poisoned(control)) => break control.into_inner(),
            Err(_) if IS_LOST_IN_FORK.load(Relaxed) || began.elapsed() > EXIT_PATIENCE => return,
            Err(_) => pause.wait(),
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
    if let Err(error) = control.finish() {
        environment::report_failure(&error);
    }
}

/// Keeps parent and child apart. A stream that `LUGE_OPTIONS` started goes on as a recording of
/// the child's own, in the same file, unless a pipe's reader could then stall it. Any other stays
/// the parent's alone.
///
/// Another thread may have held any lock, so this allocates and frees nothing.
unsafe extern "C" fn in_forked_child() {
    let _errno = KeepErrno::new();
    let was_active = SHARED.is_active();
    SHARED.deactivate();
    writer::forget();
    OwnThread::forget_all();
    live::close_in_child();
    alarm::disarm();
    // SAFETY: this is the only thread. Whoever was at the desk could have been changing only the
    // collector's buffers and the list of threads, unless they also held `CONTROL`.
    let desk = &mut *unsafe { DESK.seize() };
    // SAFETY: this is the only thread.
    unsafe { desk.threads.keep_only_caller() };

    match CONTROL.try_lock() {
        Ok(mut control) => {
            if let (Some(running), Some(collector)) = (&mut control.running, &mut desk.collector)
                && was_active
                && running.is_from_environment
                && desk.stream.as_ref().is_some_and(Output::may_block_program)
            {
                let (session, now) = (&running.session, cpu::anchor());
                // SAFETY: this is the only thread, and without `CONTROL` the catalog is only read.
                unsafe {
                    session.catalog.seize().process.calibration[1] = now;
                    *session.progress.seize() = Default::default();
                    session.ring.reset();
                }
                (running.writer, running.is_watched) = (None, false);
                collector.begin_in_child();
                desk.stream.iter_mut().for_each(|out| out.leave_background());
                session.begin_in_child(now.ticks);
                return SHARED.activate(session);
            }
            forget(control.running.take());
            desk.stream.iter_mut().for_each(|out| out.close());
        }
        Err(_) => IS_LOST_IN_FORK.store(true, Relaxed),
    }
    forget((desk.collector.take(), desk.stream.take()));
}
