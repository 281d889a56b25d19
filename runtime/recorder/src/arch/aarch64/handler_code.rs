//! The trampoline for sleds that the program has attached a handler to.

use core::arch::naked_asm;

use luge_format::sled::{Origin, Role};
use luge_sys::OwnCode;
use luge_sys::arch::stack::STUB_FRAME_BYTES;

use super::handled::{self, IS_COMPILED};
use super::import_calls::RETURN_OFFSET;
use super::slow;
use super::trampoline::divert;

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
/// As for [`handled::dispatch`].
unsafe extern "C" fn dispatch(life: *mut u64, end: usize, number: u32, stack: u32) {
    let _own = OwnCode::enter();
    // SAFETY: the caller's promise.
    unsafe { handled::dispatch(life, end, number, stack) };
}

/// Calls [`dispatch`] with the sled's two arguments, if it has any. Vectors are saved on the stack, because a
/// handler may record, and that uses the thread's own save area.
#[unsafe(naked)]
unsafe extern "C" fn trampoline() {
    naked_asm!(
        include_str!("frame.s"),
        "luge_open_frame",
        "tbz w1, {compiled_bit}, 2f",
        "luge_step_below_import",
        "luge_call {is_own_code}",
        "cbnz w0, 3f",
        "2: mov w3, w2",
        "mov w2, w1",
        "ldp x0, x1, [sp, 16]",
        "mov x4, 0",
        "luge_address x5, {dispatch}",
        "luge_call {to_rust}",
        "3: luge_return",
        ".cfi_endproc",
        "luge_forget_frame",
        ".purgem luge_forget_frame",
        stub_frame = const STUB_FRAME_BYTES,
        is_diverted = const 0,
        divert = sym divert,
        return_offset = const RETURN_OFFSET,
        compiled_bit = const IS_COMPILED.ilog2(),
        is_own_code = sym slow::is_own_code,
        to_rust = sym slow::to_rust,
        dispatch = sym dispatch,
    )
}
