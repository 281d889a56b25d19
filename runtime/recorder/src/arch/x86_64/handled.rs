//! The trampoline for sleds that the program has attached a handler to.

use core::arch::naked_asm;

use luge_format::record::ID_SHIFT;
use luge_format::sled::Origin;
use luge_format::sled::Role;
use luge_sys::arch::{cpu, own_mark};
use luge_sys::{OwnCode, clock};

use super::entry_points::queries;
use super::import_frames;
use crate::callbacks::{HANDLER_CALLBACK, QUERY_CALLBACKS};
use crate::value::SlowEvent;
use crate::{plan, record};

/// A stub passes its trampoline one number: the function's key, plus these flags.
const IS_EXIT: u32 = 1;
const IS_POLL: u32 = 2;
const IS_COMPILED: u32 = 4;

/// Returns the trampoline for a sled that has a handler, and the number that its stub passes; `None` for a
/// role that handlers do not see. The trampoline preserves every register. It also serves the recording and
/// the queries, so the sled need not change when one of those starts or stops.
#[inline(never)]
pub fn handler_trampoline(
    role: Role,
    origin: Origin,
    id: u32,
) -> Option<(unsafe extern "C" fn(), u32)> {
    let flags = match role {
        Role::Enter => 0,
        Role::Exit => IS_EXIT,
        Role::PollEnter => IS_POLL,
        Role::PollExit => IS_POLL | IS_EXIT,
        _ => return None,
    };
    let origin_flag = if origin == Origin::Compiler { IS_COMPILED } else { 0 };
    Some((trampoline, id << ID_SHIFT | flags | origin_flag))
}

/// # Safety
/// `number` is from [`handler_trampoline`]. For a poll, `life` and `end` are the sled's arguments.
unsafe extern "C" fn dispatch(life: *mut u64, end: usize, number: u32, stack: usize) {
    let is_compiled = number & IS_COMPILED != 0;
    if is_compiled && own_mark::is_marked() {
        return;
    }
    let _own = OwnCode::enter();
    let (id, is_exit, is_poll) = (number >> ID_SHIFT, number & IS_EXIT != 0, number & IS_POLL != 0);
    let role = match (is_poll, is_exit) {
        (false, false) => Role::Enter,
        (false, true) => Role::Exit,
        (true, false) => Role::PollEnter,
        (true, true) => Role::PollExit,
    };
    let call_handlers = || HANDLER_CALLBACK.get().map_or((), |callback| callback(id, role));
    let stack = if is_compiled {
        // SAFETY: the compiler's sleds stand where a return address is on top of the stack.
        unsafe { import_frames::stack_at_edge(stack) }
    } else {
        stack as u32
    };
    // The handlers' time is left out of the call's own.
    if !is_exit {
        call_handlers();
    }
    let key = id << ID_SHIFT;
    if !is_poll {
        let event = SlowEvent { key, is_entry: !is_exit, stack, time: clock::now(), import: None };
        if plan::of(id) & plan::query_bit(role) != 0 {
            QUERY_CALLBACKS.get().inspect(|callbacks| (callbacks.event)(event, false));
        }
        if plan::is_recorded(id) {
            record::event(event);
        }
    } else if plan::wants(id, role) {
        let entry_point: unsafe extern "C" fn(_, _, _, _) =
            if is_exit { queries::poll_exit } else { queries::poll_enter };
        // SAFETY: the caller's promise.
        unsafe { entry_point(&mut *life, end, key, stack) };
    }
    if is_exit {
        call_handlers();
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
