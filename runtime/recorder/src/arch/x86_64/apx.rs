//! Keeps `r16` to `r31`, the registers of Intel's APX, across a sled that is a C call.
//!
//! A C function may change them. But `clobber_abi("C")` does not tell the compiler so, and `asm!`
//! cannot name them, so code that is built for APX keeps values there across such a sled. The fast
//! paths never touch them. Rust hooks and the C library may, however the sled's own crate was built.

use core::arch::naked_asm;
use core::sync::atomic::AtomicBool;

/// APX's bit in `XCR0`, which is set if programs can use those registers.
const ENABLED: u32 = 1 << 19;

/// Set once [`call_keeping_registers`] has found no APX. From then on, callers need not use it.
pub static IS_ABSENT: AtomicBool = AtomicBool::new(false);

/// Calls the C function in `rax` with up to three arguments, and keeps `r16` to `r31`.
///
/// The instructions are bytes, since an older assembler does not know them. `D5 10` is the REX2
/// prefix for `r16` to `r23`, and `D5 11` for `r24` to `r31`; `50+n` pushes and `58+n` pops.
#[unsafe(naked)]
pub unsafe extern "C" fn call_keeping_registers() {
    naked_asm!(
        ".cfi_startproc",
        "mov r10, rax",
        "mov r11, rdx",
        "mov r9, rcx",
        "xor ecx, ecx",
        "xgetbv",
        "mov rcx, r9",
        "mov rdx, r11",
        "test eax, {enabled}",
        "jnz 2f",
        "mov byte ptr [rip + {is_absent}], 1",
        "jmp r10",
        "2:",
        ".irp prefix, 0x10, 0x11",
        ".irp number, 0, 1, 2, 3, 4, 5, 6, 7",
        ".byte 0xd5, \\prefix, 0x50 + \\number",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        ".endr",
        // The extra push aligns the stack.
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call r10",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        ".irp prefix, 0x11, 0x10",
        ".irp number, 7, 6, 5, 4, 3, 2, 1, 0",
        ".byte 0xd5, \\prefix, 0x58 + \\number",
        ".cfi_adjust_cfa_offset -8",
        ".endr",
        ".endr",
        "ret",
        ".cfi_endproc",
        enabled = const ENABLED,
        is_absent = sym IS_ABSENT,
    )
}
