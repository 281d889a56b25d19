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
            "syscall",
            "test rax, rax",
            "jnz 4f",
            "2: cmp r12, r13",
            "jae 3f",
            "mov rax, [r12]",
            "mov rdi, [r12 + 8]",
            "mov rsi, [r12 + 16]",
            "mov rdx, [r12 + 24]",
            "syscall",
            "add r12, {call_bytes}",
            "jmp 2b",
            "3: mov eax, {exit}",
            "xor edi, edi",
            "syscall",
            "ud2",
            "4:",
            call_bytes = const size_of::<SystemCall>(),
            exit = const libc::SYS_exit_group,
            inout("rax") start_child.number => result,
            in("rdi") start_child.arguments[0],
            in("rsi") start_child.arguments[1],
            in("rdx") start_child.arguments[2],
            in("r10") 0usize,
            in("r8") 0usize,
            in("r9") 0usize,
            in("r12") calls.as_ptr_range().start,
            in("r13") calls.as_ptr_range().end,
            out("rcx") _,
            out("r11") _,
            options(nostack),
        );
    }
    result
}
