//! Ends the calls that were unwound, when a recording stops or a thread exits.

use core::sync::atomic::Ordering::{Relaxed, Release};

use luge_sys::{Errno, OwnCode, process};

use super::import_frames;
use crate::callbacks::CALLBACKS;
use crate::record;
use crate::thread::registry;

/// Ends the calling thread's calls that were unwound since its last event, as no more will come.
/// `is_import` says whether an id is an import's.
#[inline(never)]
pub fn end_unwound_calls(is_import: &dyn Fn(u32) -> bool) {
    record::end_unwound_calls(&|id, edge| is_import(id) && import_frames::has_been_left(edge));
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
