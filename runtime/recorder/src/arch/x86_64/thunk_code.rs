//! The machine code of the [thunks](super::wake_thunks).

use core::arch::naked_asm;
use core::sync::atomic::AtomicUsize;

use super::trampoline::wake;

const THUNKS: usize = 1024;
pub(super) const THUNK_BYTES: usize = 16;

/// The function that each thunk stands for. It never changes, since a thread may be about to run the thunk.
pub(super) static ORIGINALS: [AtomicUsize; THUNKS] = [const { AtomicUsize::new(0) }; THUNKS];

/// The thunks, one after another. A waker's function gets the waker's data in `rdi`, and returns nothing.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn thunks() {
    naked_asm!(
        ".cfi_startproc",
        ".set .Lluge_thunk, 0",
        ".rept {thunks}",
        "endbr64",
        "mov eax, offset .Lluge_thunk",
        // The jump has its long form, so that every thunk has the same size.
        ".byte 0xe9",
        ".long 2f - . - 4",
        "int3",
        "int3",
        ".set .Lluge_thunk, .Lluge_thunk + 1",
        ".endr",
        "2: push rax",
        ".cfi_def_cfa_offset 16",
        "push rdi",
        ".cfi_def_cfa_offset 24",
        "mov rsi, [rsp + 16]",
        // Make the frame that a stub would have, for a sled that ends at `3`.
        "lea rax, [rip + 3f]",
        "lea rsp, [rsp - 128]",
        ".cfi_def_cfa_offset 152",
        "push rax",
        ".cfi_def_cfa_offset 160",
        "push 0",
        ".cfi_def_cfa_offset 168",
        "call {wake}",
        ".cfi_def_cfa_offset 24",
        "nop",
        "3: pop rdi",
        ".cfi_def_cfa_offset 16",
        "pop rax",
        ".cfi_def_cfa_offset 8",
        "lea rcx, [rip + {originals}]",
        "jmp [rcx + 8 * rax]",
        ".cfi_endproc",
        thunks = const THUNKS,
        wake = sym wake,
        originals = sym ORIGINALS,
    )
}
