//! The trampoline of a sled that a handler wants.

use std::arch::naked_asm;

use super::cpu;
use crate::engine::handlers;

/// Calls [`handlers::dispatch`] with the sled's two C arguments, if it has any, the stub's
/// number and the sled's stack pointer. It keeps every register and the flags. A handler may record, so none goes to the thread's own area.
#[unsafe(naked)]
pub unsafe extern "C" fn trampoline() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa_offset 152",
        ".cfi_offset rip, -136",
        "push rbp",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_rel_offset rbp, 0",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        ".irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11",
        "push \\register",
        ".endr",
        "pushfq",
        "sub rsp, {area_bytes}",
        "and rsp, -64",
        "xor edx, edx",
        // `xrstor` faults unless the area's header began as zeros.
        ".irp word, 0, 1, 2, 3, 4, 5, 6, 7",
        "mov [rsp + 512 + 8 * \\word], rdx",
        ".endr",
        "mov eax, {state}",
        "xsave64 [rsp]",
        "mov edx, [rbp + 16]",
    "lea rcx, [rbp + 160]",
        "call {dispatch}",
        "mov eax, {state}",
        "xor edx, edx",
        "xrstor64 [rsp]",
        "lea rsp, [rbp - 80]",
    "popfq",
        ".irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax, rbp",
        "pop \\register",
        ".endr",
        ".cfi_def_cfa rsp, 152",
        ".cfi_restore rbp",
        "ret 144",
        ".cfi_endproc",
        area_bytes = const cpu::SAVE_AREA_BYTES,
        state = const cpu::SAVED_STATE,
        dispatch = sym handlers::dispatch,
    )
}
