//! The status that a process exits with, where the C library does not pass it to exit handlers.

/// Defines the exit handler `$name`, which calls `$then` if `exit` may have been given `$status`.
///
/// `exit` needs its argument after the handlers have run. So the argument is in a register that calls
/// keep, or has been saved on the stack since. Another value there may happen to be equal.
#[macro_export]
macro_rules! handler_for_status {
    ($name:ident, $status:expr, $then:path) => {
        #[unsafe(naked)]
        extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                ".irp register, ebx, ebp, r12d, r13d, r14d, r15d",
                "cmp \\register, {status}",
                "je {then}",
                ".endr",
                "mov eax, {words}",
                "2: cmp dword ptr [rsp + 8 * rax], {status}",
                "je {then}",
                "dec eax",
                "jnz 2b",
                "ret",
                ".cfi_endproc",
                status = const $status,
                // More than the frames between `exit` and a handler hold. With musl that is at most a dozen.
                words = const 24,
                then = sym $then,
            )
        }
    };
}
