//! The shims through which a trampoline calls Rust. Each keeps all registers that a trampoline does not save.

use core::arch::naked_asm;
use core::mem::offset_of;

use luge_sys::arch::{cpu, own_mark, signal_frame};

use super::import_calls::{CALL_BITS, CALLS, PROBES};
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
        "stp x6, x30, [sp, 48]",
        "bl {mark_address}",
        "cbz x0, 2f",
        "ldr x1, [x0]",
        "stp x0, x1, [sp, 64]",
        "orr x1, x29, {exact}",
        "str x1, [x0]",
        "ldp x0, x1, [sp, 16]",
        "ldp x2, x3, [sp, 32]",
        "ldr x6, [sp, 48]",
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
        exact = const EXACT,
    )
}

/// Set in a mark that is the address of the frame record of [`call_marked`]. That frame has a copy of its return
/// address at this offset. So a mark that a `longjmp` has left behind can be told from one that holds.
const EXACT: usize = 1;
const RETURN_COPY_OFFSET: usize = 56;
/// Luge's code may run a little above the stack pointer in its mark. This is less than a signal's frame, so a
/// handler in which the mark was set is not found.
const ABOVE_MARK_BYTES: usize = 4096;
/// Luge's code never takes this much of the program's stack.
const BELOW_MARK_BYTES: usize = 256 << 10;
const MOST_FRAMES: usize = 1024;

/// Leaves in `w0` whether the caller was reached from luge's own code, with no signal in between. Keeps `x1` and `x2`.
#[unsafe(naked)]
pub unsafe extern "C" fn is_own_code() {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        "adrp x9, {shared} + {tls_offset}",
        "ldr x9, [x9, :lo12:{shared} + {tls_offset}]",
        "cbz x9, 8f",
        "mrs x10, tpidr_el0",
        "add x10, x10, x9",
        "ldr x0, [x10, {mark}]",
        "2: cmp x0, {on_any_stack}",
        "b.hi 3f",
        "ret",

        // A handler that is far from the mark has a stack of its own.
        "3: add x3, x0, {above_mark}",
        "tst x0, {exact}",
        "csel x3, x0, x3, ne",
        "mov x4, sp",
        "sub x9, x3, x4",
        "mov x0, 0",
        "cmp x9, {below_mark}",
        "b.hi 7f",

        // Follow the frame records up to x3. x4: the last one in the stack. x5: the next one. x6: how many more.
        "mov x5, x29",
        "mov x6, {most_frames}",
        "4: adrp x9, {calls}",
        "add x9, x9, :lo12:{calls}",
        "sub x9, x5, x9",
        "mov x10, 1 << {call_bits}",
        "add x10, x10, {probes}",
        "cmp x10, x9, lsr 6",
        "b.hi 5f",
        "cmp x5, x4",
        "b.ls 6f",
        "cmp x5, x3",
        "b.hs 62f",
        "orr x9, x5, {exact}",
        "cmp x9, x3",
        "b.eq 61f",
        "mov x9, {signal_frame}",
        "sub x9, x5, x9",
        "cmp x9, x4",
        "mov x4, x5",
        "b.lo 5f",
        "ldr x7, [x9, {saved_x29}]",
        "ldr x8, [x9, {saved_x29} + 8]",
        "ldp x16, x17, [x5]",
        "ldr w9, [x9, {first_record}]",
        "mov w10, {magic} & 0xffff",
        "movk w10, {magic} >> 16, lsl 16",
        "cmp w9, w10",
        "ccmp x7, x16, 0, eq",
        "ccmp x8, x17, 0, eq",
        "b.eq 7f",
        "5: ldr x5, [x5]",
        "subs x6, x6, 1",
        "b.ne 4b",
        "6: mov x0, 1",
        "7: ret",
        // The chain has reached an exact mark.
        "61: ldr x9, [x5, 8]",
        "ldr x10, [x5, {return_copy}]",
        "cmp x9, x10",
        "cset x0, eq",
        "ret",
        // It has passed the mark. If that is exact and the next record lies in the same stack, its frame has gone.
        "62: tbz x3, 0, 6b",
        "sub x9, x5, x3",
        "cmp x9, {below_mark}",
        "cset x0, hi",
        "ret",

        // The mark has no fixed offset.
        "8: stp x1, x2, [sp, -32]!",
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
        "cbz x0, 6b",
        "ldr x0, [x0]",
        "b 2b",
        ".cfi_endproc",
        shared = sym SHARED,
        tls_offset = const offset_of!(Shared, tls_offset),
        mark = const own_mark::MARK_OFFSET,
        on_any_stack = const own_mark::ON_ANY_STACK,
        mark_address = sym own_mark::address,
        keeping_registers = sym call_keeping_registers,
        calls = sym CALLS,
        call_bits = const CALL_BITS,
        probes = const PROBES,
        exact = const EXACT,
        return_copy = const RETURN_COPY_OFFSET,
        above_mark = const ABOVE_MARK_BYTES,
        below_mark = const BELOW_MARK_BYTES,
        most_frames = const MOST_FRAMES,
        signal_frame = const signal_frame::BYTES,
        saved_x29 = const signal_frame::SAVED_X29_OFFSET,
        first_record = const signal_frame::FIRST_RECORD_OFFSET,
        magic = const signal_frame::FPSIMD_MAGIC,
    )
}
