//! Signal handlers that the user asked for. Each passes its signal on to the handler before it.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Release};
use std::{mem, ptr};

use crate::engine::os;

pub type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

struct Taken {
    /// Whether ours is installed, or another's that may pass the signal on to ours.
    is_taken: AtomicBool,
    before: UnsafeCell<libc::sigaction>,
}

// SAFETY: `before` is written only by whoever has just set `is_taken`, before a handler can read it.
unsafe impl Sync for Taken {}

// SAFETY: zeros are `false`, and the default action.
static TAKEN: [Taken; 65] = unsafe { mem::zeroed() };

fn taken(signal: c_int) -> &'static Taken {
    &TAKEN[signal as usize % TAKEN.len()]
}

pub fn current(signal: c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid action, and the pointer is to a local.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut action);
        action
    }
}

/// What [`take`] replaced.
pub fn before(signal: c_int) -> &'static libc::sigaction {
    // SAFETY: see `Taken`.
    unsafe { &*taken(signal).before.get() }
}

pub fn is_function(action: &libc::sigaction) -> bool {
    ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
}

/// Installs `handler`, with the mask and flags of the one before, or `flags` if there is none.
pub fn take(signal: c_int, handler: Handler, flags: c_int) {
    if taken(signal).is_taken.swap(true, AcqRel) {
        return;
    }
    let mut action = current(signal);
    // SAFETY: see `Taken`.
    unsafe { *taken(signal).before.get() = action };
    action.sa_flags = libc::SA_SIGINFO | if is_function(&action) { action.sa_flags } else { flags };
    // A signal that is only for luge must not use up a one-shot handler. `pass_on` does the reset.
    action.sa_flags &= !libc::SA_RESETHAND;
    action.sa_sigaction = handler as usize;
    // SAFETY: the pointer is to a local, and this object is pinned.
    unsafe { libc::sigaction(signal, &raw const action, ptr::null_mut()) };
}

/// Puts back the one before, unless the program has installed another since.
pub fn give_back(signal: c_int, handler: Handler) {
    let now = current(signal);
    if now.sa_sigaction == handler as usize {
        // SAFETY: the pointer is to a static.
        unsafe { libc::sigaction(signal, before(signal), ptr::null_mut()) };
    } else if is_function(&now) {
        return;
    }
    taken(signal).is_taken.store(false, Release);
}

/// The bytes that are left of the alternate stack, if this runs on one.
pub fn stack_room() -> usize {
    let mut stack = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::sigaltstack(ptr::null(), &raw mut stack) };
    match stack.ss_flags & libc::SS_ONSTACK {
        0 => usize::MAX,
        _ => (&raw const stack).addr().saturating_sub(stack.ss_sp.addr()),
    }
}

/// Calls the handler that was there before `ours`, if there was one.
///
/// # Safety
/// The arguments are those of a handler.
pub unsafe fn pass_on(
    ours: Handler,
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    let before = before(signal);
    if is_function(before) {
        if before.sa_flags & libc::SA_RESETHAND != 0
            && current(signal).sa_sigaction == ours as usize
        {
            // SAFETY: the default action is valid for any signal that can have a handler.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        // SAFETY: it is a handler. The kernel too passes all three arguments to either kind.
        unsafe { mem::transmute::<usize, Handler>(before.sa_sigaction)(signal, info, context) };
    }
}

/// Has the signal take its default action as the handler returns, with the registers and details that
/// it came with.
///
/// # Safety
/// The arguments are those of a handler.
pub unsafe fn die_of(signal: c_int, info: *mut libc::siginfo_t) {
    // Returning from the handler puts the mask back.
    mem::forget((os::signals::Blocked::all(), os::signals::Blocked::one(signal)));
    // SAFETY: a thread may send itself any details.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        if libc::syscall(
            libc::SYS_rt_tgsigqueueinfo,
            std::process::id(),
            os::thread_id(),
            signal,
            info,
        ) != 0
        {
            libc::raise(signal);
        }
    }
}
