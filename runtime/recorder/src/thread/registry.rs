//! The threads that have state for recordings, and the freeing of that state once they have ended.
//!
//! A thread's state outlives all of its destructors, since any of them may be traced. So a thread only
//! says that it is exiting, and another thread frees the state when the kernel says that it has gone.
#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicIsize, AtomicPtr, AtomicU64, AtomicUsize};
use core::time::Duration;

use luge_sys::arch::tls::{self, ThreadWord};
use luge_sys::buffer::{MappedBuffer, MappedList};
use luge_sys::process::{self, ThreadExitKey};
use luge_sys::{Errno, OnlyThread, wait};

use super::mapping;
use super::state::Thread;
use crate::shared::{Deactivated, Quiescent};
use crate::switches::SwitchLog;
use crate::thread_list::{Linked, Owner, ThreadList};

/// How many threads are exiting or have ended, and still have their state.
pub static EXITING: AtomicUsize = AtomicUsize::new(0);
/// While this many threads wait for a stalled writer to collect them, new threads get no state.
pub const MAX_EXITING: usize = 4096;

/// How many more threads may come before a *census*: a sweep that asks the kernel about every thread. A
/// thread whose first event is after its destructors, as the C library's last `free` is, never says that
/// it is exiting.
static UNTIL_CENSUS: AtomicIsize = AtomicIsize::new(LEAST_UNTIL_CENSUS);
const LEAST_UNTIL_CENSUS: isize = 64;

static THREADS: ThreadList<Thread> = ThreadList::new();
/// One more than the [`ThreadExitKey`]; zero until there is one.
static EXIT_KEY: AtomicU64 = AtomicU64::new(0);

// SAFETY: the field is the list's alone.
unsafe impl Linked for Thread {
    fn next(&self) -> &AtomicPtr<Self> {
        &self.membership.next
    }
}

/// Arranges for each registered thread to call `on_exit` as it exits, with the address of its state.
pub(crate) fn prepare(on_exit: extern "C" fn(*mut core::ffi::c_void)) -> Result<(), Errno> {
    mapping::prepare();
    if EXIT_KEY.load(Acquire) == 0 {
        EXIT_KEY.store(u64::from(ThreadExitKey::new(on_exit)?.0) + 1, Release);
    }
    Ok(())
}

/// The calling thread's state, if it has any.
#[inline(always)]
pub fn current() -> Option<&'static Thread> {
    let word = ThreadWord::Recording.get();
    // SAFETY: an address there is of a `Thread`, which is unmapped only after its thread has ended.
    (word > tls::UNBUFFERED).then(|| unsafe { &*(word as *const Thread) })
}

/// Whether the calling thread is inside the recorder, which a signal handler may find.
pub fn is_caller_busy() -> bool {
    current().is_some_and(|thread| thread.handshake.is_busy())
}

/// Whether the next sweep asks the kernel about every thread.
pub fn is_due_for_census() -> bool {
    UNTIL_CENSUS.load(Relaxed) <= 0
}

/// Adds the calling thread, if it has state and has not been added. Either a stop that has begun then finds
/// the thread, or the thread finds no session.
pub(crate) fn register_caller() {
    let Some(thread) = current().filter(|it| it.membership.tid.load(Relaxed) == 0) else { return };
    thread.membership.tid.store(process::thread_id(), Relaxed);
    thread.membership.pid.store(process::id(), Relaxed);
    UNTIL_CENSUS.fetch_sub(1, Relaxed);
    // SAFETY: a state without an id is in no list, and is freed only by a sweep.
    unsafe { THREADS.add(NonNull::from(thread)) };
    if let Some(key) = EXIT_KEY.load(Acquire).checked_sub(1) {
        ThreadExitKey(key as _).set(NonNull::from(thread).addr().get());
    }
}

/// Calls `each` for every thread, even while a sweep waits. No thread waits for the visit. Returns `false` if
/// another visit, which the caller may have interrupted, goes on for longer than `timeout`.
pub fn visit_within(timeout: Duration, each: &mut dyn FnMut(&Thread)) -> bool {
    THREADS.visit_within(timeout, each)
}

/// The right to walk the registry and to free its members. Threads add themselves without it.
pub struct Registry(Owner<'static, Thread>);

impl Registry {
    /// Waits for the right to walk the registry.
    pub fn lock() -> Self {
        Self(THREADS.own())
    }

    /// Every thread that has state.
    pub fn iter(&self) -> impl Iterator<Item = &Thread> {
        self.0.iter()
    }

    /// Frees the state of each thread that has ended, after `retire` has seen it.
    pub fn sweep(&mut self, retire: &mut dyn FnMut(&Thread)) {
        let is_census = is_due_for_census();
        if is_census {
            UNTIL_CENSUS.store(LEAST_UNTIL_CENSUS.max(self.iter().count() as isize / 4), Relaxed);
        }
        let has_ended = &mut |thread: &Thread| {
            let member = &thread.membership;
            let is_suspect = is_census && member.pid.load(Relaxed) == process::id();
            (is_suspect || member.is_exiting.load(Acquire))
                && process::has_thread_ended(member.tid.load(Relaxed))
        };
        self.0.remove_if(has_ended, &mut |address| {
            // SAFETY: the state is released only below.
            let thread = unsafe { address.as_ref() };
            retire(thread);
            *thread.captured.lock() = MappedBuffer::new();
            *thread.switches.lock() = SwitchLog::default();
            thread.forget_last_look();
            EXITING.fetch_sub(thread.membership.is_exiting.load(Acquire).into(), Relaxed);
            // SAFETY: the state's thread has ended, and the state is out of the list.
            unsafe { mapping::release(address) };
        });
    }

    /// Waits until no thread is inside the session, and calls `meanwhile` between checks. Gives up if a
    /// thread stays busy for `timeout`.
    pub fn wait_until_quiescent(
        &self,
        deactivated: Option<Deactivated>,
        timeout: Duration,
        meanwhile: &mut dyn FnMut(),
    ) -> Option<Quiescent> {
        let mut threads = self.iter().peekable();
        let have_all_left = wait::wait_until(timeout, &mut || {
            while threads.next_if(|thread| !thread.handshake.is_busy()).is_some() {}
            let is_done = threads.peek().is_none();
            if !is_done {
                meanwhile();
            }
            is_done
        });
        deactivated.filter(|_| have_all_left).map(|_| Quiescent(()))
    }

    /// Takes each thread that has a shared room out of the session, and leaves the room as it is, for the
    /// process that drains it.
    pub fn leave_shared_rooms(&self, _: &Quiescent) {
        for thread in self.iter().filter(|thread| thread.shared_room().is_some()) {
            thread.take_last_reading();
            thread.leave_shared_room();
        }
    }

    /// Frees what threads keep only during a session. Threads leave a ring file only if the session is
    /// `quiescent`.
    pub fn end_session(&self, quiescent: Option<&Quiescent>) {
        for thread in self.iter() {
            if let Some(mut switches) = thread.switches.try_lock() {
                *switches = SwitchLog::default();
            }
            if quiescent.is_some() {
                thread.leave_file();
            }
        }
        mapping::free_spares();
    }
}

/// Forgets the threads that a `fork` left behind. The pages of a ring file or a shared room stay the parent's.
/// Returns whether the calling thread can go on recording.
pub fn keep_only_caller(only_thread: OnlyThread) -> bool {
    THREADS.forget_all(only_thread);
    EXITING.store(0, Relaxed);
    mapping::forget_shared_spares(only_thread);
    let Some(thread) = current() else { return true };
    thread.leave_file();
    if !thread.leave_shared_room() {
        // The state is still the parent's, so this thread does without one.
        ThreadWord::Recording.make_unbuffered();
        return false;
    }
    let member = &thread.membership;
    if member.tid.load(Relaxed) != 0 {
        member.tid.store(process::thread_id(), Relaxed);
        member.pid.store(process::id(), Relaxed);
        EXITING.store(member.is_exiting.load(Relaxed).into(), Relaxed);
        // SAFETY: the list has just been emptied, and the state is freed only by a sweep.
        unsafe { THREADS.add(NonNull::from(thread)) };
        thread.handshake.reset();
        thread.switches.reset(only_thread, SwitchLog::default());
        thread.captured.lock_or_reset(only_thread);
        thread.last_look.calls.reset(only_thread, MappedList::new());
    }
    true
}
