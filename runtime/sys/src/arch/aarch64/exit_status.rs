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
                "bti c",
                ".irp register, w19, w20, w21, w22, w23, w24, w25, w26, w27, w28",
                "cmp \\register, {status}",
                "b.eq 3f",
                ".endr",
                "mov x0, 8 * {words}",
                "2: sub x0, x0, 8",
                "ldr w1, [sp, x0]",
                "cmp w1, {status}",
                "b.eq 3f",
                "cbnz x0, 2b",
                "ret",
                "3: b {then}",
                ".cfi_endproc",
                status = const $status,
                // More than the frames between `exit` and a handler hold.
                words = const 24,
                then = sym $then,
            )
        }
    };
}
