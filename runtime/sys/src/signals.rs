//! Signal masks, which keep signals away from luge's threads, and keep luge's failed writes from raising any.

use core::{mem, ptr};

use crate::own_code::OwnCode;

/// Blocks signals in this thread until dropped.
pub struct Blocked(libc::sigset_t);

fn set_of(signals: &[libc::c_int]) -> libc::sigset_t {
    // SAFETY: zeros are an empty set, and the pointer is to a local.
    unsafe {
        let mut set = mem::zeroed();
        for &signal in signals {
            libc::sigaddset(&raw mut set, signal);
        }
        set
    }
}

impl Blocked {
    /// Blocks every signal but SIGBUS. A truncated ring file raises SIGBUS, which kills the process if it is
    /// blocked.
    pub fn all() -> Self {
        let (mut set, mut before) = (set_of(&[]), set_of(&[]));
        // SAFETY: the pointers are to locals.
        unsafe {
            libc::sigfillset(&raw mut set);
            libc::sigdelset(&raw mut set, libc::SIGBUS);
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const set, &raw mut before);
        }
        Self(before)
    }

    /// Blocks only `signal`.
    pub fn one(signal: libc::c_int) -> Self {
        Self::these(&set_of(&[signal]))
    }

    fn these(set: &libc::sigset_t) -> Self {
        let mut before = set_of(&[]);
        // SAFETY: both pointers are to live sets.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, set, &raw mut before) };
        Self(before)
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        // SAFETY: the pointer is to a live set.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.0, ptr::null_mut()) };
    }
}

/// Lets this thread take SIGBUS from now on.
pub fn unblock_bus_errors() {
    let set = set_of(&[libc::SIGBUS]);
    // SAFETY: the pointer is to a local.
    unsafe { libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const set, ptr::null_mut()) };
}

/// The bytes that are left of the alternate stack, if this thread is in a handler that runs on one.
pub fn alternate_stack_room() -> Option<usize> {
    let stack = alternate_stack();
    let is_on_it = stack.ss_flags & libc::SS_ONSTACK != 0;
    is_on_it.then(|| (&raw const stack).addr().saturating_sub(stack.ss_sp.addr()))
}

/// Whether the calling thread's alternate signal stack has an address with that `low_half`.
pub fn alternate_stack_holds(low_half: u32) -> bool {
    let stack = alternate_stack();
    (low_half.wrapping_sub(stack.ss_sp.addr() as u32) as usize) < stack.ss_size
}

fn alternate_stack() -> libc::stack_t {
    let _own = OwnCode::enter();
    let mut stack = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::sigaltstack(ptr::null(), &raw mut stack) };
    stack
}

/// Runs `write` so that a closed pipe or a file size limit is only an error, not a fatal signal.
#[cfg(feature = "std")]
pub fn without_raising<T>(write: impl FnOnce() -> std::io::Result<T>) -> std::io::Result<T> {
    let _blocked = Blocked::these(&set_of(&[libc::SIGPIPE, libc::SIGXFSZ]));
    let result = write();
    let raised = match result.as_ref().map_err(std::io::Error::raw_os_error) {
        Err(Some(libc::EPIPE)) => set_of(&[libc::SIGPIPE]),
        Err(Some(libc::EFBIG)) => set_of(&[libc::SIGXFSZ]),
        _ => return result,
    };
    let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointers are to locals. This takes the pending signal, so it is never delivered.
    unsafe { libc::sigtimedwait(&raw const raised, ptr::null_mut(), &raw const at_once) };
    result
}
