//! Signal handlers that the user asked for. Each passes its signal on to the handler that it replaced.

use core::cell::UnsafeCell;
use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{AcqRel, Release};
use core::{mem, ptr};

use crate::process;
use crate::signals::Blocked;

/// The last two arguments of a handler. Only the kernel, or a handler that passes them on, makes them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Delivery {
    info: *mut libc::siginfo_t,
    context: *mut c_void,
}

/// A signal handler. The C calling convention passes a [`Delivery`] as its two fields.
pub type Handler = extern "C" fn(c_int, Delivery);

impl Delivery {
    /// `si_code`, which is above zero if the kernel raised the signal itself.
    pub fn code(self) -> c_int {
        // SAFETY: the kernel passes a valid description.
        unsafe { (*self.info).si_code }
    }

    /// The address of a fault.
    pub fn address(self) -> usize {
        // SAFETY: the kernel passes a valid description, all of whose bytes are set.
        unsafe { (*self.info).si_addr().addr() }
    }
}

struct Chain {
    /// Whether luge's handler is installed, or another that may pass the signal on to luge's.
    is_taken: AtomicBool,
    before: UnsafeCell<libc::sigaction>,
}

// SAFETY: `before` is written only by whoever has just set `is_taken`, before a handler can read it.
unsafe impl Sync for Chain {}

// SAFETY: zeros are `false`, and the default action.
static CHAINS: [Chain; 65] = unsafe { mem::zeroed() };

fn chain(signal: c_int) -> &'static Chain {
    &CHAINS[signal as usize % CHAINS.len()]
}

/// The action that `signal` has now.
pub fn current(signal: c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid action, and the pointer is to a local.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut action);
        action
    }
}

/// The action that [`take`] replaced.
pub fn before(signal: c_int) -> &'static libc::sigaction {
    // SAFETY: see `Chain`.
    unsafe { &*chain(signal).before.get() }
}

/// Whether `action` calls a handler.
pub fn is_function(action: &libc::sigaction) -> bool {
    ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
}

/// Installs `handler`. It gets the mask and flags of the handler that it replaces, or `flags` if there was
/// none.
pub fn take(signal: c_int, handler: Handler, flags: c_int) {
    if chain(signal).is_taken.swap(true, AcqRel) {
        return;
    }
    let mut action = current(signal);
    // SAFETY: see `Chain`.
    unsafe { *chain(signal).before.get() = action };
    action.sa_flags = libc::SA_SIGINFO | if is_function(&action) { action.sa_flags } else { flags };
    // A signal that is only for luge must not use up a one-shot handler. `pass_on` does the reset.
    action.sa_flags &= !libc::SA_RESETHAND;
    action.sa_sigaction = handler as usize;
    // SAFETY: the pointer is to a local, and this object is pinned.
    unsafe { libc::sigaction(signal, &raw const action, ptr::null_mut()) };
}

/// Puts back the action from before `handler`, unless the program has installed another since.
pub fn give_back(signal: c_int, handler: Handler) {
    let now = current(signal);
    if now.sa_sigaction == handler as usize {
        // SAFETY: the pointer is to a static.
        unsafe { libc::sigaction(signal, before(signal), ptr::null_mut()) };
    } else if is_function(&now) {
        return;
    }
    chain(signal).is_taken.store(false, Release);
}

/// Calls the handler that was there before `ours`, if there was one.
pub fn pass_on(ours: Handler, signal: c_int, delivery: Delivery) {
    let before = before(signal);
    if is_function(before) {
        if before.sa_flags & libc::SA_RESETHAND != 0
            && current(signal).sa_sigaction == ours as usize
        {
            // SAFETY: the default action is valid for any signal that can have a handler.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        // SAFETY: the action is a function. The kernel too passes all three arguments, with or without
        // `SA_SIGINFO`.
        unsafe { mem::transmute::<usize, Handler>(before.sa_sigaction)(signal, delivery) };
    }
}

/// Makes the signal take its default action when the handler returns, with its original registers and
/// `siginfo_t`.
pub fn die_of(signal: c_int, delivery: Delivery) {
    // Returning from the handler puts the mask back.
    mem::forget((Blocked::all(), Blocked::one(signal)));
    // SAFETY: a thread may send itself any `siginfo_t`.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        if libc::syscall(
            libc::SYS_rt_tgsigqueueinfo,
            process::id(),
            process::thread_id(),
            signal,
            delivery.info,
        ) != 0
        {
            libc::raise(signal);
        }
    }
}
