//! Empty functions, on which the cost of each kind of site is measured.

use core::arch::naked_asm;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use luge_format::sled::Link;
use luge_sys::arch::stack::STUB_FRAME_BYTES;

use super::trampoline::{compiled_enter, compiled_exit, divert};

/// An empty function whose sleds are off.
#[unsafe(naked)]
pub(super) extern "C" fn dormant() {
    naked_asm!("bti c", "b 2f", "udf 0", "2: b 3f", "udf 0", "3: ret")
}

/// An empty function of id 0 whose sleds are on, with ordinary stubs.
#[unsafe(naked)]
pub(super) extern "C" fn traced() {
    naked_asm!(
        "bti c",
        "b 4f",
        "2: b 5f",
        "3: ret",
        ".p2align 5",
        "4: stp x17, x30, [sp, -{frame}]!",
        "bl {enter}",
        "ldp x17, x30, [sp], {frame}",
        "b 2b",
        ".long 0, {frame} - 9, 0, 0",
        "5: stp x17, x30, [sp, -{frame}]!",
        "bl {exit}",
        "ldp x17, x30, [sp], {frame}",
        "b 3b",
        ".long 0, {frame} - 9, 0, 0",
        frame = const STUB_FRAME_BYTES,
        enter = sym compiled_enter,
        exit = sym compiled_exit,
    )
}

pub(super) static LINK: Link = Link { target: AtomicU64::new(0), argument: AtomicUsize::new(0) };

/// An empty function of id 0 that is probed, whose moved instructions are at `LINK`.
#[unsafe(naked)]
pub(super) extern "C" fn probed() {
    naked_asm!(
        "bti c",
        "b 2f",
        ".p2align 5",
        "2: adrp x17, {link}",
        "add x17, x17, :lo12:{link}",
        "str x17, [sp, -16]!",
        "b {divert}",
        link = sym LINK,
        divert = sym divert,
    )
}
