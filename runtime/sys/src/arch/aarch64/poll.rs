//! The system call that the C library's `poll` makes, and that a seccomp filter is therefore likely to allow.

use core::time::Duration;

/// Waits for the descriptor in `ready`, and returns the call's result.
pub fn wait(ready: &mut libc::pollfd, timeout: Duration) -> libc::c_long {
    let tv_sec = timeout.as_secs().try_into().unwrap_or(i64::MAX);
    let mut left = libc::timespec { tv_sec, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: the pointers are to one `pollfd` and to a local, and there is no signal mask.
    unsafe { libc::syscall(libc::SYS_ppoll, ready, 1usize, &raw mut left, 0usize, 0usize) }
}
