//! Empty functions, on which the cost of each kind of site is measured.

use core::arch::naked_asm;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use luge_format::sled::Link;

use super::trampoline::{compiled_enter, compiled_exit, divert};

/// An empty function whose sleds are off.
#[unsafe(naked)]
pub(super) extern "C" fn dormant() {
    naked_asm!("jmp 2f", "int3", "2: ret")
}

/// An empty function of id 0 whose sleds are on, with ordinary stubs.
#[unsafe(naked)]
pub(super) extern "C" fn traced() {
    naked_asm!(
        "jmp 2f",
        "int3",
        "2: jmp 4f",
        "3: jmp 5f",
        ".p2align 5",
        "4: lea rsp, [rsp - 128]",
        "push rax",
        "push 0",
        "call {enter}",
        "jmp 3b",
        ".p2align 5",
        "5: lea rsp, [rsp - 128]",
        "push rax",
        "push 0",
        "call {exit}",
        "ret",
        enter = sym compiled_enter,
        exit = sym compiled_exit,
    )
}

pub(super) static LINK: Link = Link { target: AtomicU64::new(0), argument: AtomicUsize::new(0) };

/// An empty function of id 0 that is probed, whose moved instructions are at `LINK`.
#[unsafe(naked)]
pub(super) extern "C" fn probed() {
    naked_asm!(
        "jmp 2f",
        ".p2align 5",
        "2: lea rax, [rip + {link}]",
        "push rax",
        "jmp {divert}",
        link = sym LINK,
        divert = sym divert,
    )
}
