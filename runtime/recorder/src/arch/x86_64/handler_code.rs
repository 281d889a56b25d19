//! The trampoline for sleds that the program has attached a handler to.

use core::arch::naked_asm;

use luge_format::sled::{Origin, Role};
use luge_sys::OwnCode;
use luge_sys::arch::{cpu, own_mark};

use super::handled::{self, IS_COMPILED};
use super::import_frames;

/// Returns the trampoline for a sled that has a handler, and the number that its stub passes; `None` for a
/// role that handlers do not see. The trampoline preserves every register. It also serves the recording and
/// the queries, so the sled need not change when one of those starts or stops.
#[inline(never)]
pub fn handler_trampoline(
    role: Role,
    origin: Origin,
    id: u32,
) -> Option<(unsafe extern "C" fn(), u32)> {
    Some((trampoline, handled::number(role, origin, id)?))
}

/// # Safety
/// As for [`handled::dispatch`]. `stack` is the sled's stack pointer.
unsafe extern "C" fn dispatch(life: *mut u64, end: usize, number: u32, stack: usize) {
    let is_compiled = number & IS_COMPILED != 0;
    if is_compiled && own_mark::is_marked() {
        return;
    }
    let _own = OwnCode::enter();
    // SAFETY: the caller's promise. The compiler's sleds stand where a return address is on top of the stack.
    unsafe {
        let stack = if is_compiled { import_frames::stack_at_edge(stack) } else { stack as u32 };
        handled::dispatch(life, end, number, stack);
    }
}

/// Calls [`dispatch`] with the sled's two C arguments, if it has any, the stub's number and the sled's stack
/// pointer. Preserves every register and the flags. They are saved on the stack, because a handler may
/// record, and that uses the thread's own save area.
#[unsafe(naked)]
unsafe extern "C" fn trampoline() {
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
        dispatch = sym dispatch,
    )
}
