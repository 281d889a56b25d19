//! The shims through which a trampoline calls Rust.

use core::arch::naked_asm;
use core::mem::offset_of;

use luge_sys::arch::{cpu, own_mark};

use super::{apx, entry_points};
use crate::query_queue::Queue;
use crate::thread::Thread;

macro_rules! saving_everything {
    ($name:ident: $thread:ty, $event:path) => {
        /// Calls a Rust entry point with the busy thread in `rcx`, or null, the event in `esi`, and the
        /// event's position in `rdi`.
        ///
        /// Keeps every register but `rax`, `rdx`, `rsi` and `rdi`. Vector state goes to the thread's
        /// own area where there is one, as the stack may be a signal handler's small one.
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                "push rbp",
                ".cfi_adjust_cfa_offset 8",
                ".cfi_offset rbp, -16",
                "mov rbp, rsp",
                ".cfi_def_cfa_register rbp",
                ".irp register, rbx, rcx, r8, r9, r10, r11",
                "push \\register",
                ".endr",
                ".cfi_offset rbx, -24",
                "rdtsc",
                "shl rdx, 32",
                "lea r8, [rax + rdx]",
                "lea rbx, [rcx + {registers}]",
                "test rcx, rcx",
                "jnz 2f",
                "sub rsp, {area_bytes}",
                "and rsp, -64",
                "mov rbx, rsp",
                // `xrstor` faults unless the area's header began as zeros.
                ".irp word, 0, 1, 2, 3, 4, 5, 6, 7",
                "mov [rbx + 512 + 8 * \\word], rcx",
                ".endr",
                "2: and rsp, -16",
                "mov eax, {state}",
                "xor edx, edx",
                "xsave64 [rbx]",
                // `xrstor` takes the mark off again.
                "fnstcw [rsp - 2]",
                "or word ptr [rsp - 2], {mark}",
                "fldcw [rsp - 2]",
                "xchg rdi, rcx",
                "mov rdx, r8",
                "call {event}",
                "mov eax, {state}",
                "xor edx, edx",
                "xrstor64 [rbx]",
                "lea rsp, [rbp - 48]",
                ".irp register, r11, r10, r9, r8, rcx, rbx, rbp",
                "pop \\register",
                ".endr",
                ".cfi_def_cfa rsp, 8",
                "ret",
                ".cfi_endproc",
                registers = const offset_of!($thread, registers),
                area_bytes = const cpu::SAVE_AREA_BYTES,
                state = const cpu::SAVED_STATE,
                mark = const own_mark::MARK,
                event = sym $event,
            )
        }
    };
}

saving_everything!(to_recorder: Thread, entry_points::recording::event);
saving_everything!(to_queries: Queue, entry_points::queries::event);

/// Calls the entry point in `rax`, as the C call that the sled is, with the key as its third argument and the
/// sled's stack pointer as its fourth. This shim takes the place of a trampoline: the stack is as the stub
/// left it.
#[unsafe(naked)]
pub unsafe extern "C" fn as_c_call() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa_offset 152",
        ".cfi_offset rip, -136",
        "mov edx, [rsp + 8]",
        "push rbp",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_rel_offset rbp, 0",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "sub rsp, 16",
        "and rsp, -16",
        "fnstcw [rsp]",
        "movzx ecx, word ptr [rsp]",
        "or ecx, {mark}",
        "mov [rsp + 2], cx",
        "fldcw [rsp + 2]",
        "lea ecx, [rbp + 160]",
        "cmp byte ptr [rip + {is_apx_absent}], 0",
        "jne 2f",
        "call {call_keeping_apx}",
        "jmp 3f",
        "2: call rax",
        "3: fldcw [rsp]",
        "leave",
        ".cfi_def_cfa rsp, 152",
        ".cfi_restore rbp",
        "ret 144",
        ".cfi_endproc",
        mark = const own_mark::MARK,
        is_apx_absent = sym apx::IS_ABSENT,
        call_keeping_apx = sym apx::call_keeping_registers,
    )
}
