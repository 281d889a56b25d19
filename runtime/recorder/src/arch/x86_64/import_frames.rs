//! Recognises an import's frame by its return address, which the trampoline has replaced.

use core::sync::atomic::Ordering::{Relaxed, Release};

use luge_sys::{Errno, OwnCode, peek, process};

use super::import_calls::CODE_BYTES;
use super::trampoline::divert;
use crate::callbacks::CALLBACKS;
use crate::record;
use crate::thread::registry;

/// The stack pointer that a frame keeps, for a sled of the compiler's that stands at `stack`. The
/// function may have been jumped to by an import, whose frame must then lie outside its own.
///
/// # Safety
/// `stack` is the address of a return address.
pub unsafe fn stack_at_edge(stack: usize) -> u32 {
    // SAFETY: the caller's promise.
    let returns_to = unsafe { *(stack as *const usize) };
    (stack - 1 - 8 * usize::from(is_return_from_import(returns_to))) as u32
}

/// Whether `address` is one that an import's trampoline has put in the place of a return address.
fn is_return_from_import(address: usize) -> bool {
    address.wrapping_sub(divert as *const () as usize) < CODE_BYTES
}

/// Ends the calling thread's calls that were unwound since its last event, as no more will come.
/// `is_import` says whether an id is an import's.
#[inline(never)]
pub fn end_unwound_calls(is_import: &dyn Fn(u32) -> bool) {
    record::end_unwound_calls(&|id, return_slot| {
        // SAFETY: the word is aligned and readable, and lies in a stack that this thread runs on.
        let return_address = || unsafe { (return_slot as *const usize).read_volatile() };
        is_import(id) && peek::is_readable(return_slot) && !is_return_from_import(return_address())
    });
}

/// Arranges for a callback as each thread exits. Call this before patching, with the object that holds luge
/// pinned.
#[inline(never)]
pub fn prepare_threads() -> Result<(), Errno> {
    registry::prepare(on_thread_exit)
}

extern "C" fn on_thread_exit(state: *mut core::ffi::c_void) {
    let _own = OwnCode::enter();
    // A key that was set after a thread's destructors ran is inherited by the next thread to get that stack.
    let is_own = |thread: &&_| core::ptr::addr_eq(*thread, state);
    let Some(thread) = registry::current().filter(is_own) else { return };
    // The thread's first event may have been in a `vfork` child, which had another id.
    thread.membership.tid.store(process::thread_id(), Relaxed);
    // No function of the program is open any more, so each frame may be checked as an import's.
    end_unwound_calls(&|_| true);
    registry::EXITING.fetch_add(1, Relaxed);
    thread.membership.is_exiting.store(true, Release);
    CALLBACKS.get().inspect(|callbacks| (callbacks.on_thread_exit)());
}
