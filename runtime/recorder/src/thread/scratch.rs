//! A thread's state that belongs to no recording, on which the fast paths can be timed.
#![allow(unsafe_code)]

use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use luge_sys::PAGE_BYTES;
use luge_sys::arch::tls::ThreadWord;
use luge_sys::memory::Mapping;
use luge_sys::signals::Blocked;

use super::mapping::FRAMES_OFFSET;
use super::state::{FRAME_BYTES, Thread};
use crate::shared::SHARED;

/// Runs `work` while the calling thread's state is a scratch one, with room for one open call of id 0. That
/// call's context is the root. An event that a fast path gives up on is dropped.
pub(crate) fn with_scratch_state<T>(work: &dyn Fn(&Thread) -> T) -> Option<T> {
    // The kernel's pages may be smaller than those of the layout, so one more leaves room to align it.
    let pages = Mapping::sparse(3 * PAGE_BYTES + FRAMES_OFFSET).ok()?;
    let address = pages.addresses().start.next_multiple_of(PAGE_BYTES) + PAGE_BYTES;
    // SAFETY: the pages hold one page of totals, a `Thread`, and one page of frames. Zeros are valid there.
    let thread: &Thread = unsafe { &*ptr::with_exposed_provenance(address) };
    thread.set_totals_bytes(PAGE_BYTES);
    thread.extent.deepest.set(FRAME_BYTES);
    thread.is_scratch.store(true, Relaxed);
    thread.index.start.set(thread.tree_head.first_slots.as_ptr().expose_provenance() as u64);
    for limit in [&thread.deadline, &thread.long_gap, &thread.min_duration, &thread.least_checked] {
        limit.set(u64::MAX);
    }
    thread.epoch.set(SHARED.epoch.load(SeqCst));

    let (_blocked, own_state) = (Blocked::all(), ThreadWord::Recording.get());
    // SAFETY: the state is mapped until the word has its old value again, and no signal handler runs meanwhile.
    unsafe {
        ThreadWord::Recording.set(address);
        let result = work(thread);
        ThreadWord::Recording.set(own_state);
        Some(result)
    }
}
