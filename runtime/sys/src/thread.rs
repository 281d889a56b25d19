//! Luge's own threads.
//!
//! These threads are bare pthreads, so that they are untraced before they run any of the program's code, such
//! as its allocator. They take no signals.

use std::ffi::{CStr, c_void};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::{fs, io, ptr};

use crate::arch::{own_mark, tls};
use crate::process::OnlyThread;
use crate::seccomp::UnusualCall;
use crate::signals::Blocked;

static RUNNING: AtomicU64 = AtomicU64::new(0);

/// The last detached thread to bypass glibc as it exited, which has yet to be joined; or zero.
static UNJOINED: AtomicUsize = AtomicUsize::new(0);

/// The least size of a thread's stack. musl's default is 128 KiB.
const STACK_BYTES: usize = 1 << 20;

struct Work {
    name: &'static CStr,
    run: Box<dyn FnOnce() + Send>,
    is_detached: bool,
}

/// A `pthread_t`, which is a number with glibc and a pointer with musl.
#[must_use]
pub struct OwnThread(usize);

/// Whether glibc's own use of `madvise` would kill the process. glibc makes that call as a thread ends, and
/// to trim the heap of any thread but the first.
fn is_glibc_unsafe() -> bool {
    cfg!(target_env = "gnu") && UnusualCall::DontNeed.is_fatal()
}

extern "C" fn run(work: *mut c_void) -> *mut c_void {
    own_mark::mark();
    tls::make_untraced();
    RUNNING.fetch_add(1, Relaxed);
    // SAFETY: `start` gave up this box to this thread. It is freed only at the end, as the
    // allocator may be held by a thread that waits for this one.
    let mut work = unsafe { Box::from_raw(work.cast::<Work>()) };
    // SAFETY: the name is a C string.
    unsafe { libc::prctl(libc::PR_SET_NAME, work.name.as_ptr()) };
    let (job, is_detached) = (std::mem::replace(&mut work.run, Box::new(|| ())), work.is_detached);
    // A panic in luge ends this thread, and not the program.
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(job));
    drop(work);
    let must_bypass_glibc = is_glibc_unsafe() && !has_program_ended();
    RUNNING.fetch_sub(1, Relaxed);
    // SAFETY: the handle is this thread's, which nobody else joins or detaches if it `is_detached`.
    // The kernel tells a joiner of a bare exit too, and the joiner frees the stack.
    unsafe {
        let this_thread = libc::pthread_self();
        if must_bypass_glibc {
            if is_detached && let earlier @ 1.. = UNJOINED.swap(this_thread as usize, AcqRel) {
                OwnThread(earlier).join();
            }
            libc::syscall(libc::SYS_exit, 0);
        } else if is_detached {
            libc::pthread_detach(this_thread);
        }
    }
    ptr::null_mut()
}

impl OwnThread {
    /// Starts a thread that is to be joined. Pin the object that holds luge first.
    pub fn spawn(name: &'static CStr, run: Box<dyn FnOnce() + Send>) -> io::Result<Self> {
        Self::start(Work { name, run, is_detached: false })
    }

    /// Starts a thread that nobody waits for. Pin the object that holds luge first.
    pub fn spawn_detached(name: &'static CStr, run: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        Self::start(Work { name, run, is_detached: true }).map(drop)
    }

    fn start(work: Work) -> io::Result<Self> {
        #[cfg(target_env = "gnu")]
        if is_glibc_unsafe() {
            // SAFETY: the call takes no pointers. The program's own threads could use no other heap either.
            unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
        }
        let work = Box::into_raw(Box::new(work));
        // A new thread inherits the mask.
        let _blocked = Blocked::all();
        // SAFETY: the pointers are to locals. `run` takes over the box, unless it never starts.
        unsafe {
            let (mut thread, mut attributes, mut stack_bytes) = std::mem::zeroed();
            libc::pthread_attr_init(&raw mut attributes);
            libc::pthread_attr_getstacksize(&raw const attributes, &raw mut stack_bytes);
            if stack_bytes < STACK_BYTES {
                libc::pthread_attr_setstacksize(&raw mut attributes, STACK_BYTES);
            }
            let errno =
                libc::pthread_create(&raw mut thread, &raw const attributes, run, work.cast());
            libc::pthread_attr_destroy(&raw mut attributes);
            if errno != 0 {
                drop(Box::from_raw(work));
                return Err(io::Error::from_raw_os_error(errno));
            }
            Ok(Self(thread as usize))
        }
    }

    /// Waits for the thread to end. If that is the caller, this returns at once.
    pub fn join(self) {
        // SAFETY: the thread is joinable, and `self` was the only handle.
        unsafe { libc::pthread_join(self.0 as libc::pthread_t, ptr::null_mut()) };
    }

    /// Forgets the threads that a `fork` left behind.
    pub fn forget_all(_: OnlyThread) {
        RUNNING.store(0, Relaxed);
        UNJOINED.store(0, Relaxed);
    }
}

/// Whether the main thread has left by `pthread_exit`, and all others are luge's.
pub fn has_program_ended() -> bool {
    // The folder has two links and one for each thread, the dead main one included. A process's
    // links to its files go with its main thread. Neither check takes a descriptor.
    fs::metadata("/proc/self/task").is_ok_and(|it| it.nlink() == 3 + RUNNING.load(Relaxed))
        && fs::metadata("/proc/self/exe").is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
}

/// Asks the scheduler for the shortest time slices, which lets the calling thread preempt others as it wakes.
/// Linux heeds that from 6.12 on. A seccomp filter may forbid the call, so it is only for luge's own process.
pub fn ask_for_short_slices() {
    const SHORTEST_SLICE_NS: u64 = 100_000;
    let size = size_of::<libc::sched_attr>();
    // SAFETY: zeros are valid attributes, and both calls get a local with its size.
    unsafe {
        let mut attributes: libc::sched_attr = core::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER as u32
        {
            attributes.sched_runtime = SHORTEST_SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
