//! The machine code of the [thunks](super::wake_thunks).

use core::arch::naked_asm;
use core::sync::atomic::AtomicUsize;

use luge_format::sled::WAKES_ID;

use super::{entry_points, slow};
use crate::plan;

const THUNKS: usize = 1024;
pub(super) const THUNK_BYTES: usize = 12;

/// The function that each thunk stands for. It never changes, since a thread may be about to run the thunk.
pub(super) static ORIGINALS: [AtomicUsize; THUNKS] = [const { AtomicUsize::new(0) }; THUNKS];

/// The thunks, one after another. A waker's function gets the waker's data in `x0`, and returns nothing.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn thunks() {
    naked_asm!(
        ".cfi_startproc",
        ".set .Lluge_thunk, 0",
        ".rept {thunks}",
        "bti c",
        "movz x9, .Lluge_thunk",
        "b 2f",
        ".set .Lluge_thunk, .Lluge_thunk + 1",
        ".endr",
        "2: stp x29, x30, [sp, -32]!",
        ".cfi_def_cfa_offset 32",
        ".cfi_offset x29, -32",
        ".cfi_offset x30, -24",
        "mov x29, sp",
        "stp x0, x9, [sp, 16]",
        "mov x1, x30",
        "mov x4, 0",
        "adrp x5, :got:{wake}",
        "ldr x5, [x5, :got_lo12:{wake}]",
        "bl {to_rust}",
        "ldp x0, x9, [sp, 16]",
        "ldp x29, x30, [sp], 32",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        // The thunk's address was published after its entry, but nothing has ordered this thread's two loads.
        "dmb ishld",
        "adrp x16, {originals}",
        "add x16, x16, :lo12:{originals}",
        "ldr x16, [x16, x9, lsl 3]",
        "br x16",
        ".cfi_endproc",
        thunks = const THUNKS,
        wake = sym wake,
        to_rust = sym slow::to_rust,
        originals = sym ORIGINALS,
    )
}

extern "C" fn wake(task: u64, return_address: u64) {
    if plan::is_recorded(WAKES_ID) {
        entry_points::recording::wake(task, return_address);
    }
}
