//! The shims through which a trampoline calls Rust. Each keeps all registers that a trampoline does not save.

use core::arch::naked_asm;
use core::mem::offset_of;

use luge_sys::arch::{cpu, own_mark};

use crate::shared::{SHARED, Shared};

/// Calls the function in `x5` as luge's own code, with the arguments in `x0` to `x3`. Keeps `x0`.
///
/// Vector state goes to the `SaveArea` in `x4` where there is one, as the stack may be a signal handler's small one.
#[unsafe(naked)]
pub unsafe extern "C" fn to_rust() {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        "mov x6, x5",
        "adrp x5, {call_marked}",
        "add x5, x5, :lo12:{call_marked}",
        "b {keeping_registers}",
        ".cfi_endproc",
        call_marked = sym call_marked,
        keeping_registers = sym call_keeping_registers,
    )
}

/// As [`cpu::call_keeping_vectors`], but also keeps the general registers that a trampoline does not save.
#[unsafe(naked)]
unsafe extern "C" fn call_keeping_registers() {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        "stp x29, x30, [sp, -64]!",
        ".cfi_def_cfa_offset 64",
        ".cfi_offset x29, -64",
        ".cfi_offset x30, -56",
        "mov x29, sp",
        "stp x11, x12, [sp, 16]",
        "stp x13, x14, [sp, 32]",
        "stp x15, x18, [sp, 48]",
        // A call through the procedure linkage table might run the loader.
        "adrp x9, :got:{keeping_vectors}",
        "ldr x9, [x9, :got_lo12:{keeping_vectors}]",
        "blr x9",
        "ldp x11, x12, [sp, 16]",
        "ldp x13, x14, [sp, 32]",
        "ldp x15, x18, [sp, 48]",
        "ldp x29, x30, [sp], 64",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        keeping_vectors = sym cpu::call_keeping_vectors,
    )
}

/// Calls the function in `x6` with the own-code mark set, and returns its first argument. Makes no call if the
/// thread is looking for its mark, as that is luge's own doing.
#[unsafe(naked)]
unsafe extern "C" fn call_marked() {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        "stp x29, x30, [sp, -80]!",
        ".cfi_def_cfa_offset 80",
        ".cfi_offset x29, -80",
        ".cfi_offset x30, -72",
        "mov x29, sp",
        "stp x0, x1, [sp, 16]",
        "stp x2, x3, [sp, 32]",
        "stp x6, x30, [sp, {return_copy} - 8]",
        "bl {mark_address}",
        "cbz x0, 2f",
        "ldr x1, [x0]",
        "stp x0, x1, [sp, 64]",
        "orr x1, x29, {exact}",
        "str x1, [x0]",
        "ldp x0, x1, [sp, 16]",
        "ldp x2, x3, [sp, 32]",
        "ldr x6, [sp, {return_copy} - 8]",
        "blr x6",
        "ldp x0, x1, [sp, 64]",
        "str x1, [x0]",
        "2: ldr x0, [sp, 16]",
        "ldp x29, x30, [sp], 80",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        mark_address = sym own_mark::address,
        return_copy = const own_mark::RETURN_COPY_OFFSET,
        exact = const own_mark::EXACT,
    )
}

/// Leaves in `w0` whether the caller was reached from luge's own code, with no signal in between. Keeps `x1` and `x2`.
#[unsafe(naked)]
pub unsafe extern "C" fn is_own_code() {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        "adrp x9, {shared} + {tls_offset}",
        "ldr x9, [x9, :lo12:{shared} + {tls_offset}]",
        "cbz x9, 4f",
        "mrs x10, tpidr_el0",
        "add x10, x10, x9",
        "ldr x0, [x10, {mark}]",
        "cbnz x0, 3f",
        "2: ret",
        "3: adrp x16, :got:{holds}",
        "ldr x16, [x16, :got_lo12:{holds}]",
        "br x16",

        // The mark has no fixed offset.
        "4: stp x1, x2, [sp, -32]!",
        ".cfi_def_cfa_offset 32",
        "str x30, [sp, 16]",
        ".cfi_offset x30, -16",
        "mov x4, 0",
        "adrp x5, :got:{mark_address}",
        "ldr x5, [x5, :got_lo12:{mark_address}]",
        "bl {keeping_registers}",
        "ldr x30, [sp, 16]",
        "ldp x1, x2, [sp], 32",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x30",
        "mov x9, x0",
        "mov x0, 1",
        "cbz x9, 2b",
        "ldr x0, [x9]",
        "b 3b",
        ".cfi_endproc",
        shared = sym SHARED,
        tls_offset = const offset_of!(Shared, tls_offset),
        mark = const own_mark::MARK_OFFSET,
        holds = sym own_mark::holds,
        mark_address = sym own_mark::address,
        keeping_registers = sym call_keeping_registers,
    )
}
