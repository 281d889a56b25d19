//! Lets the command, and not luge, decide what Ctrl-C or a `kill` does.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::{mem, ptr};

use libc::c_int;

static CHILD: AtomicI32 = AtomicI32::new(0);
/// A signal that came before there was a child.
static EARLY: AtomicI32 = AtomicI32::new(0);

/// Passes signals on until it is dropped.
pub struct Forwarding(Vec<c_int>);

extern "C" fn forward(signal: c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid description, and `kill` is safe in a handler.
    unsafe {
        match CHILD.load(SeqCst) {
            0 => EARLY.store(signal, SeqCst),
            // A key in the terminal signals the child too.
            _ if (*info).si_code == libc::SI_KERNEL && signal != libc::SIGHUP => {}
            child => _ = libc::kill(child, signal),
        }
    }
}

impl Forwarding {
    /// A signal that is ignored, as under `nohup`, stays so, and the child inherits that.
    pub fn start() -> Self {
        let mut signals = vec![libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGHUP];
        // SAFETY: zeros are a valid `sigaction`, and `forward` has the signature for `SA_SIGINFO`.
        signals.retain(|&signal| unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &raw mut action);
            let is_default = action.sa_sigaction == libc::SIG_DFL;
            action.sa_sigaction = forward as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            is_default && libc::sigaction(signal, &raw const action, ptr::null_mut()) == 0
        });
        Self(signals)
    }

    pub fn to(&self, child: u32) {
        CHILD.store(child.cast_signed(), SeqCst);
        if let signal @ 1.. = EARLY.swap(0, SeqCst) {
            // SAFETY: the call takes no pointers.
            unsafe { libc::kill(child.cast_signed(), signal) };
        }
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        for &signal in &self.0 {
            // SAFETY: it restores the default.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
    }
}
