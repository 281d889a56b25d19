//! System services in forms that do not allocate, and are safe in a signal handler or after `fork`.
#![allow(unsafe_code)]

pub mod lock;
pub mod memory;
pub mod signals;
mod thread;

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

pub use thread::{Courtesy, OwnThread, has_program_ended};

/// Puts `errno` back when dropped.
pub struct KeepErrno(libc::c_int);

impl KeepErrno {
    pub fn new() -> Self {
        // SAFETY: the C library gives each thread a valid `errno`.
        Self(unsafe { *libc::__errno_location() })
    }
}

impl Drop for KeepErrno {
    fn drop(&mut self) {
        // SAFETY: as in `new`.
        unsafe { *libc::__errno_location() = self.0 };
    }
}

pub fn thread_id() -> u32 {
    // SAFETY: the call takes no arguments.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// The calling thread's name, padded with zeros.
pub fn thread_name() -> [u64; 2] {
    let mut name = [0; 2];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
}

/// Whether a thread of this process is certain never to run again.
pub fn has_ended(thread_id: u32) -> bool {
    // SAFETY: signal 0 is not sent; it only asks whether the thread exists.
    let found = unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), thread_id, 0) };
    found != 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
}

pub fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the length leaves the last byte zero.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    std::ffi::CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into()
}

/// Whether the program runs with rights that whoever set its environment may lack.
pub fn is_privileged() -> bool {
    // SAFETY: it only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

pub fn clock_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    (time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64)
}

/// Random bits, or zero where the kernel refuses.
pub fn random() -> u64 {
    let mut bits = 0u64;
    // SAFETY: the pointer is to eight bytes.
    unsafe { libc::syscall(libc::SYS_getrandom, &raw mut bits, 8, libc::GRND_NONBLOCK) };
    bits
}

/// Wakes its sleepers. Unlike the C library's waits, none of this is a cancellation point.
pub struct Bell(AtomicU32);

impl Bell {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// How often it has rung. Read this before looking for work.
    pub fn rings(&self) -> u32 {
        self.0.load(Ordering::Acquire)
    }

    pub fn ring(&self) {
        self.0.fetch_add(1, Ordering::Release);
        let wake = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the pointer is to a live atomic.
        unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), wake, i32::MAX) };
    }

    /// Sleeps for up to `timeout`, unless it has rung since `rings`.
    pub fn wait(&self, rings: u32, timeout: Duration) {
        let timeout = libc::timespec {
            tv_sec: timeout.as_secs() as _,
            tv_nsec: timeout.subsec_nanos().into(),
        };
        let wait = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the pointers are to a live atomic and a local.
        unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), wait, rings, &raw const timeout) };
    }
}

/// Waits for another thread: by spinning at first, then in ever longer sleeps.
pub struct Pause {
    spin: crossbeam_utils::Backoff,
    sleep: Duration,
}

impl Pause {
    pub fn new() -> Self {
        Self { spin: crossbeam_utils::Backoff::new(), sleep: Duration::from_micros(20) }
    }

    pub fn wait(&mut self) {
        if self.spin.is_completed() {
            Bell::new().wait(0, self.sleep);
            self.sleep = (self.sleep * 2).min(Duration::from_millis(2));
        } else {
            self.spin.snooze();
        }
    }
}
