//! Luge's own threads.
//!
//! They are bare pthreads, so that they are untraced before they run any of the program's code,
//! such as its allocator. They take no signals.

use std::ffi::{CStr, c_void};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, io, ptr};

use super::signals::Blocked;
use crate::engine::arch::{own, tls};

static RUNNING: AtomicU64 = AtomicU64::new(0);

struct Work(&'static CStr, Box<dyn FnOnce() + Send>);

#[must_use]
pub struct OwnThread(libc::pthread_t);

extern "C" fn run(work: *mut c_void) -> *mut c_void {
    own::mark();
    tls::make_untraced();
    RUNNING.fetch_add(1, Relaxed);
    // SAFETY: `spawn` gave up this box to this thread. It is freed only at the end, as the
    // allocator may be held by a thread that waits for this one.
    let mut boxed = unsafe { Box::from_raw(work.cast::<Work>()) };
    // SAFETY: the name is a C string.
    unsafe { libc::prctl(libc::PR_SET_NAME, boxed.0.as_ptr()) };
    let work = std::mem::replace(&mut boxed.1, Box::new(|| ()));
    // A fault of ours ends this thread, and not the program.
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    RUNNING.fetch_sub(1, Relaxed);
    ptr::null_mut()
}

impl OwnThread {
    /// Call it with this object pinned.
    pub fn spawn(name: &'static CStr, work: Box<dyn FnOnce() + Send>) -> io::Result<Self> {
        let work = Box::into_raw(Box::new(Work(name, work)));
        // A new thread inherits the mask.
        let _blocked = Blocked::all();
        // SAFETY: zeros are a valid `pthread_t`. `run` takes over the box, unless it never starts.
        unsafe {
            let mut thread = std::mem::zeroed();
            match libc::pthread_create(&raw mut thread, ptr::null(), run, work.cast()) {
                0 => Ok(Self(thread)),
                errno => {
                    drop(Box::from_raw(work));
                    Err(io::Error::from_raw_os_error(errno))
                }
            }
        }
    }

    /// Waits for it to end. If it is the caller, this returns at once.
    pub fn join(self) {
        // SAFETY: the thread is joinable, and `self` was the only handle.
        unsafe { libc::pthread_join(self.0, ptr::null_mut()) };
    }

    pub fn detach(self) {
        // SAFETY: as in `join`.
        unsafe { libc::pthread_detach(self.0) };
    }

    /// In a forked child.
    pub fn forget_all() {
        RUNNING.store(0, Relaxed);
    }
}

/// Breaks up long work on one of these threads, so that a thread of the program which waits for
/// the same processor need not wait for a whole time slice.
pub struct Courtesy {
    began: Instant,
    turn_began: Instant,
}

impl Courtesy {
    const TURN: Duration = Duration::from_micros(300);
    /// After this, it hurries: the history that a snapshot copies is being overwritten.
    const PATIENCE: Duration = Duration::from_millis(300);

    pub fn new() -> Self {
        Self { began: Instant::now(), turn_began: Instant::now() }
    }

    pub fn give_way(&mut self) {
        if self.turn_began.elapsed() > Self::TURN
            && self.began.elapsed() < Self::PATIENCE
            && tls::is_untraced()
        {
            std::thread::yield_now();
            self.turn_began = Instant::now();
        }
    }
}

/// Whether the main thread has left by `pthread_exit`, and all others are luge's.
pub fn has_program_ended() -> bool {
    // The folder has two links and one for each thread, the dead main one included. A process's
    // links to its files go with its main thread. Neither check takes a descriptor.
    fs::metadata("/proc/self/task").is_ok_and(|it| it.nlink() == 3 + RUNNING.load(Relaxed))
        && fs::metadata("/proc/self/exe").is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
}
