//! Gives a thread its state at its first event. Vector registers fit on the stack here, so this is Rust.
#![allow(unsafe_code)]

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use luge_sys::address_space::SHARE;
use luge_sys::arch::thread_pointer;
use luge_sys::arch::tls::{self, ThreadWord};
use luge_sys::memory::{self, NO_FILE, READ_WRITE, SPARSE_FLAGS};
use luge_sys::{OwnCode, PAGE_BYTES};

use super::mapping::{
    FIRST_BYTES, PLOT_BYTES, PLOTS, PLOTS_TRIED, SUPPLY, WHOLE_BYTES, WHOLE_THREAD_OFFSET,
};
use super::registry;
use super::state::Thread;
use crate::session::UNBUFFERED_EVENTS;
use crate::shared;

/// The calling thread's state, made now if need be. Without any, the event is counted as lost.
#[inline(always)]
pub fn current_or_new() -> Option<&'static Thread> {
    registry::current().or_else(attach)
}

#[cold]
#[inline(never)]
fn attach() -> Option<&'static Thread> {
    if !shared::wants_events() || tls::is_untraced() {
        return None;
    }
    let _own = OwnCode::enter();
    // SAFETY: the offset is that of this thread's word.
    let word = unsafe { thread_pointer::word(tls::offset() + ThreadWord::Recording as isize) };
    // The exchange keeps a signal handler from getting in between and attaching too.
    if registry::EXITING.load(Relaxed) < registry::MAX_EXITING
        && word.compare_exchange(tls::NEW, tls::UNBUFFERED, Acquire, Relaxed).is_ok()
        && let Some(thread) = take_spare().or_else(map_new)
    {
        // SAFETY: the state is whole, and nothing else owns it.
        unsafe { ThreadWord::Recording.set(thread) };
    }
    let thread = registry::current();
    UNBUFFERED_EVENTS.fetch_add(thread.is_none().into(), Relaxed);
    thread
}

/// The address of the state of a thread that has ended.
fn take_spare() -> Option<usize> {
    let offered = SUPPLY.spares.iter().rev().filter(|spare| !spare.load(Relaxed).is_null());
    let mut taken = offered.map(|spare| spare.swap(ptr::null_mut(), Acquire).expose_provenance());
    taken.find(|&address| address != 0)
}

fn map(wanted: usize, bytes: usize) -> Option<usize> {
    // SAFETY: the address is only a hint, so nothing is replaced.
    let start = unsafe { memory::mmap(wanted as _, bytes, READ_WRITE, SPARSE_FLAGS, NO_FILE) };
    start.ok().map(<*mut u8>::expose_provenance)
}

/// # Safety
/// The pages are from [`map`], and are not used.
unsafe fn unmap(start: usize, bytes: usize) {
    if bytes > 0 {
        // SAFETY: the caller's promise.
        unsafe { libc::munmap(start as _, bytes) };
    }
}

/// The address of a new state, unless luge has used up its share of the process's limits.
fn map_new() -> Option<usize> {
    if SHARE.charged.load(Relaxed) >= SHARE.allowed.load(Relaxed) {
        return None;
    }
    let first_plot = SUPPLY.first_plot.load(Relaxed);
    for _ in 0..if first_plot == 0 { 0 } else { PLOTS_TRIED } {
        let plot = first_plot + SUPPLY.plots_tried.fetch_add(1, Relaxed) % PLOTS * PLOT_BYTES;
        // For a plot that is taken, the kernel gives another address.
        match map(plot, FIRST_BYTES)? {
            start if start == plot => return Some(plot + PAGE_BYTES),
            // SAFETY: the pages were mapped just now.
            other => unsafe { unmap(other, FIRST_BYTES) },
        }
    }
    map_whole()
}

/// Maps the whole layout, wherever the kernel likes.
fn map_whole() -> Option<usize> {
    // The kernel's pages may be smaller than those of the layout, so one more leaves room to align it.
    let mapped = map(0, WHOLE_BYTES + PAGE_BYTES)?;
    let start = mapped.next_multiple_of(PAGE_BYTES);
    let address = start + WHOLE_THREAD_OFFSET;
    // SAFETY: the two ends were mapped just now, and what lies between is zeros, which are a `Thread`.
    unsafe {
        unmap(mapped, start - mapped);
        unmap(start + WHOLE_BYTES, PAGE_BYTES - (start - mapped));
        (*ptr::with_exposed_provenance::<Thread>(address)).extent.is_whole.store(true, Relaxed);
    }
    Some(address)
}
