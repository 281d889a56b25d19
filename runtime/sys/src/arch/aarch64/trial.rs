//! Makes a system call in a child process that shares this one's memory, where a kill harms nobody.

use core::arch::asm;
use core::ffi::c_long;

use super::SystemCall;

/// Makes the call `start_child`, which is `clone` or `clone3`. The child makes each of `calls`, and exits
/// with 0. Returns the child's id or minus the error number.
///
/// # Safety
/// `start_child` has `CLONE_VM` and `CLONE_VFORK`, and no new stack. Every signal is blocked, so that no
/// handler runs in the child. The `calls` are sound to make in this address space.
pub(crate) unsafe fn in_child(start_child: SystemCall, calls: &[SystemCall]) -> c_long {
    let result: c_long;
    // SAFETY: the caller's promise. The child touches no stack, and this thread sleeps until it has gone.
    unsafe {
        asm!(
            "svc 0",
            "cbnz x0, 4f",
            "2: cmp x9, x10",
            "b.hs 3f",
            "ldp x1, x2, [x9, 16]",
            "ldp x8, x0, [x9], {call_bytes}",
            "svc 0",
            "b 2b",
            "3: mov x8, {exit}",
            "mov x0, 0",
            "svc 0",
            "udf 0",
            "4:",
            call_bytes = const size_of::<SystemCall>(),
            exit = const libc::SYS_exit_group,
            in("x8") start_child.number,
            inlateout("x0") start_child.arguments[0] => result,
            in("x1") start_child.arguments[1],
            in("x2") start_child.arguments[2],
            in("x3") 0usize,
            in("x4") 0usize,
            in("x5") 0usize,
            in("x9") calls.as_ptr_range().start,
            in("x10") calls.as_ptr_range().end,
            // A system call does not keep SVE's registers.
            clobber_abi("C"),
            options(nostack),
        );
    }
    result
}
