//! Keeps the memory that luge maps for threads to a share of the process's limits.
//!
//! Under `ulimit -v` or `ulimit -d`, whatever luge maps is taken from the program, touched or not.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

/// Threads' state may take one part in this many of a limit, and so may a default buffer.
const PARTS_OF_A_LIMIT: usize = 8;

/// Luge's share of the address space. Assembly reads it too.
#[repr(C)]
pub struct Share {
    /// The bytes that are mapped now.
    pub charged: AtomicUsize,
    /// The most bytes that may be mapped, as of the last look at the limits.
    pub allowed: AtomicUsize,
}

/// The process's one [`Share`].
pub static SHARE: Share =
    Share { charged: AtomicUsize::new(0), allowed: AtomicUsize::new(usize::MAX) };

/// Luge's share of the process's limits in bytes, if there are any. The program may change them at any time.
pub fn share() -> Option<usize> {
    let mut least = libc::RLIM_INFINITY;
    for resource in [libc::RLIMIT_AS, libc::RLIMIT_DATA] {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: the pointer is to a local.
        unsafe { libc::getrlimit(resource, &raw mut limit) };
        least = least.min(limit.rlim_cur);
    }
    let share = (least != libc::RLIM_INFINITY).then_some(least as usize / PARTS_OF_A_LIMIT);
    SHARE.allowed.store(share.unwrap_or(usize::MAX), Relaxed);
    share
}

/// Counts `bytes` that are about to be mapped, unless that would exceed the share.
pub fn charge(bytes: usize) -> bool {
    let allowed = SHARE.allowed.load(Relaxed);
    let add = |charged: usize| charged.checked_add(bytes).filter(|&sum| sum <= allowed);
    SHARE.charged.fetch_update(Relaxed, Relaxed, add).is_ok()
}

/// Counts `bytes` that have been mapped already.
pub fn charge_regardless(bytes: usize) {
    SHARE.charged.fetch_add(bytes, Relaxed);
}

/// Stops counting `bytes` that have been unmapped.
pub fn refund(bytes: usize) {
    SHARE.charged.fetch_sub(bytes, Relaxed);
}
