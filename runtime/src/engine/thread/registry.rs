//! The list of all threads that have state, and the freeing of it once they have ended.
//!
//! A thread's state outlives all of its destructors, since any of them may be traced. So it only
//! says that it is exiting, and another thread frees the state when the kernel says it has gone.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{
    AtomicBool, AtomicIsize, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, fence,
};

use super::{Thread, mapping};
use crate::engine::arch::tls;
use crate::engine::desk;
use crate::engine::os;
use crate::engine::os::lock::Lock;
use crate::engine::os::memory::Scratch;

/// Threads that are exiting or have ended, and whose state has not been freed.
pub static EXITING: AtomicUsize = AtomicUsize::new(0);
/// While that many wait for a stalled writer, new threads get no state.
pub const MAX_EXITING: usize = 4096;
/// Events on threads that had no state.
pub static UNBUFFERED_EVENTS: AtomicU64 = AtomicU64::new(0);

/// How many more threads may come before a sweep asks the kernel about all. One whose first event
/// is after its destructors, as the C library's last `free` is, never says that it is exiting.
static UNTIL_CENSUS: AtomicIsize = AtomicIsize::new(LEAST_UNTIL_CENSUS);
const LEAST_UNTIL_CENSUS: isize = 64;

static FIRST: AtomicPtr<Thread> = AtomicPtr::new(ptr::null_mut());
/// Keeps members in the list, for a visitor that does not have the [`Registry`].
static VISITING: Lock<()> = Lock::new(());
static EXIT_KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();

pub(super) struct Link {
    next: AtomicPtr<Thread>,
    /// The kernel's id for the thread; zero until it is in the list.
    pub tid: AtomicU32,
    /// The process that had that id, which may have been a `vfork` child.
    pid: AtomicU32,
    is_exiting: AtomicBool,
}

impl Link {
    pub fn reset(&self) {
        self.tid.store(0, Relaxed);
        self.is_exiting.store(false, Relaxed);
    }
}

/// Arranges to hear of threads exiting. Call it before patching, with this object pinned.
pub fn prepare() -> std::io::Result<()> {
    mapping::prepare();
    if EXIT_KEY.get().is_none() {
        let mut key = 0;
        // SAFETY: the pointer is to a local, and the destructor is never unloaded.
        match unsafe { libc::pthread_key_create(&raw mut key, Some(on_exit)) } {
            0 => _ = EXIT_KEY.set(key),
            errno => return Err(std::io::Error::from_raw_os_error(errno)),
        }
    }
    Ok(())
}

pub fn is_due_for_census() -> bool {
    UNTIL_CENSUS.load(Relaxed) <= 0
}

/// Adds the calling thread to the list, unless it is there.
pub(super) fn register(thread: &Thread) {
    if thread.link.tid.load(Relaxed) != 0 {
        return;
    }
    thread.link.tid.store(os::thread_id(), Relaxed);
    thread.link.pid.store(std::process::id(), Relaxed);
    UNTIL_CENSUS.fetch_sub(1, Relaxed);
    let address = ptr::from_ref(thread).cast_mut();
    let _ = FIRST.fetch_update(AcqRel, Acquire, |first| {
        thread.link.next.store(first, Relaxed);
        Some(address)
    });
    // Either a stop that has begun finds this thread in the list, or this finds no session.
    fence(SeqCst);
    if let Some(&key) = EXIT_KEY.get() {
        // SAFETY: the key is valid, and `on_exit` expects this pointer.
        unsafe { libc::pthread_setspecific(key, address.cast()) };
    }
}

extern "C" fn on_exit(thread: *mut c_void) {
    let _own = os::OwnCode::new();
    // A value that was set after a thread's destructors is left to the next that gets its stack.
    let Some(thread) = tls::current().filter(|own| ptr::addr_eq(*own, thread)) else { return };
    // Its first event may have been in a `vfork` child, which had another id.
    thread.link.tid.store(os::thread_id(), Relaxed);
    // No function of the program is open any more, so each frame may be checked as an import's.
    super::end_unwound_calls(&|_| true);
    EXITING.fetch_add(1, Relaxed);
    thread.link.is_exiting.store(true, Release);
    desk::on_thread_exit();
}

/// # Safety
/// No member is taken out of the list during `'a`.
unsafe fn members<'a>() -> impl Iterator<Item = &'a Thread> {
    // SAFETY: a member is unmapped only after it has been taken out.
    let follow = |link: &AtomicPtr<Thread>| unsafe { link.load(Acquire).as_ref() };
    std::iter::successors(follow(&FIRST), move |thread| follow(&thread.link.next))
}

/// Shows `each` every thread, however long the desk is taken for. No thread waits for it. Returns `false`
/// if another visit, which the caller may have interrupted, goes on for longer than `patience`.
pub fn visit_within(patience: std::time::Duration, each: &mut dyn FnMut(&Thread)) -> bool {
    // SAFETY: members are taken out only under that lock.
    VISITING.lock_within(patience).map(|_visiting| unsafe { members() }.for_each(each)).is_some()
}

/// The right to walk the list and free its members. Threads add themselves without it.
pub struct Registry(());

impl Registry {
    /// # Safety
    /// There is only ever one.
    pub const unsafe fn new() -> Self {
        Self(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Thread> {
        // SAFETY: members are taken out only through `&mut self`.
        unsafe { members() }
    }

    /// For a recording that has ended.
    pub fn close_switches(&mut self) {
        // SAFETY: logs are read only through the registry.
        self.iter().for_each(|thread| unsafe { thread.switches.close() });
    }

    /// Frees the state of each thread that has ended, after `retire` has seen it. During a
    /// [visit](visit_within), the rest is left for the next time.
    pub fn sweep(&mut self, mut retire: impl FnMut(&Thread)) {
        let (mut link, is_census) = (&FIRST, is_due_for_census());
        if is_census {
            UNTIL_CENSUS.store(LEAST_UNTIL_CENSUS.max(self.iter().count() as isize / 4), Relaxed);
        }
        // SAFETY: members are unmapped only below, once no link leads to them.
        while let Some(thread) = unsafe { link.load(Acquire).as_ref() } {
            let Link { next, tid, pid, is_exiting } = &thread.link;
            let is_suspect = is_census && pid.load(Relaxed) == std::process::id();
            if !((is_suspect || is_exiting.load(Acquire)) && os::has_ended(tid.load(Relaxed))) {
                link = next;
                continue;
            }
            let address = ptr::from_ref(thread).cast_mut();
            let Some(no_visit) = VISITING.try_lock() else { return };
            // It fails if threads were added in front, and the walk then passes through those.
            if link.compare_exchange(address, next.load(Acquire), AcqRel, Acquire).is_ok() {
                drop(no_visit);
                retire(thread);
                *thread.captured.lock() = Scratch::new();
                thread.weighed.forget();
                EXITING.fetch_sub(is_exiting.load(Acquire).into(), Relaxed);
                // SAFETY: its thread has ended, and it is out of the list.
                unsafe {
                    thread.switches.close();
                    mapping::release(NonNull::from(thread));
                }
            }
        }
    }

    /// Forgets the threads that a `fork` left behind.
    ///
    /// # Safety
    /// This is the child's only thread.
    pub unsafe fn keep_only_caller(&mut self) {
        // SAFETY: a visitor changes nothing that it guards.
        drop(unsafe { VISITING.seize() });
        // SAFETY: it is the caller's. The pages of a ring file are the parent's.
        tls::current().inspect(|thread| unsafe { thread.leave_file() });
        let listed = tls::current().filter(|thread| thread.link.tid.load(Relaxed) != 0);
        FIRST.store(listed.map_or(ptr::null_mut(), |it| ptr::from_ref(it).cast_mut()), Release);
        EXITING.store(listed.is_some_and(|it| it.link.is_exiting.load(Relaxed)).into(), Relaxed);
        if let Some(thread) = listed {
            thread.link.next.store(ptr::null_mut(), Relaxed);
            thread.link.tid.store(os::thread_id(), Relaxed);
            thread.link.pid.store(std::process::id(), Relaxed);
            thread.handshake.reset();
            thread.switches.forget();
            // SAFETY: only the parent's collector could hold it, and it changes nothing.
            drop(unsafe { thread.captured.seize() });
            // SAFETY: the caller's promise.
            unsafe { thread.weighed.begin_in_child() };
        }
    }
}
