//! Gives a thread its state at its first event.
#![allow(unsafe_code)]

use core::arch::{asm, naked_asm};
use core::mem::offset_of;

use luge_sys::PAGE_BYTES;
use luge_sys::address_space::{SHARE, Share};
use luge_sys::arch::tls;
use luge_sys::memory::{READ_WRITE, SPARSE_FLAGS};

use super::mapping::{self, SUPPLY, Supply};
use super::registry;
use super::state::Thread;
use crate::session::UNBUFFERED_EVENTS;
use crate::shared::{SHARED, Shared};

/// The calling thread's state, made now if need be. Without any, the event is counted as lost.
#[inline(always)]
pub fn current_or_new() -> Option<&'static Thread> {
    registry::current().or_else(|| {
        // SAFETY: `attach` takes the word's offset in `rcx`, and changes only `rax` and `rcx`.
        unsafe { asm!("call {}", sym attach, inout("rcx") tls::offset() => _, out("rax") _) };
        registry::current()
    })
}

/// Gives this thread a [`Thread`] if it should have one, or else counts a lost event.
///
/// Takes the word's offset in `rcx`, and leaves the word there. Preserves `errno`, and every other register
/// but `rax`. There is nowhere to save vector registers yet, so this routine cannot call Rust.
#[unsafe(naked)]
pub unsafe extern "C" fn attach() {
    naked_asm!(
        include_str!("attach.s"),
        shared = sym SHARED,
        wants_events = const offset_of!(Shared, wants_events),
        exiting = sym registry::EXITING,
        max_exiting = const registry::MAX_EXITING,
        lost = sym UNBUFFERED_EVENTS,
        new = const tls::NEW,
        untraced = const tls::UNTRACED,
        unbuffered = const tls::UNBUFFERED,

        share = sym SHARE,
        charged = const offset_of!(Share, charged),
        allowed = const offset_of!(Share, allowed),
        supply = sym SUPPLY,
        spares = const offset_of!(Supply, spares),
        spare_count = const mapping::SPARES,
        first_plot = const offset_of!(Supply, first_plot),
        plots_tried = const offset_of!(Supply, plots_tried),
        plots = const mapping::PLOTS,
        plot_bytes = const mapping::PLOT_BYTES,
        most_tries = const mapping::PLOTS_TRIED,
        first_bytes = const mapping::FIRST_BYTES,
        first_thread_offset = const PAGE_BYTES,
        whole_bytes = const mapping::WHOLE_BYTES,
        whole_thread_offset = const mapping::WHOLE_THREAD_OFFSET,
        is_whole = const offset_of!(Thread, extent.is_whole),

        protection = const READ_WRITE,
        flags = const SPARSE_FLAGS,
        mmap = const libc::SYS_mmap,
        munmap = const libc::SYS_munmap,
    )
}
