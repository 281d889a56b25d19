//! Lets the command, and not luge, decide what Ctrl-C or a `kill` does.

use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::{mem, ptr};

use libc::c_int;

/// The signals that one process sends to end or to steer another.
const FORWARDED: [c_int; 7] = [
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGHUP,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
];

/// The signals that a key in a terminal sends.
const KEYS: [c_int; 2] = [libc::SIGINT, libc::SIGQUIT];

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
            _ if (*info).si_code == libc::SI_KERNEL && KEYS.contains(&signal) => {}
            // The child has signalled its parent or its whole group, and expects no echo.
            child if (*info).si_code == libc::SI_USER && (*info).si_pid() == child => {}
            child => _ = libc::kill(child, signal),
        }
    }
}

impl Forwarding {
    /// A signal that is ignored, as under `nohup`, stays so, and the child inherits that.
    pub fn start() -> Self {
        let mut signals = FORWARDED.to_vec();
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
