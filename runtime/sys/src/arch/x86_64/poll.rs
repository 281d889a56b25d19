//! The system call that the C library's `poll` makes, and that a seccomp filter is therefore likely to allow.

use core::time::Duration;

/// Waits for the descriptor in `ready`, and returns the call's result.
pub fn wait(ready: &mut libc::pollfd, timeout: Duration) -> libc::c_long {
    // SAFETY: the pointer is to one `pollfd`.
    unsafe { libc::syscall(libc::SYS_poll, ready, 1, timeout.as_millis() as i32) }
}
