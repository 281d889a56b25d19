//! Luge's thread-local words, as the thread pointer leads to them.

use core::arch::{asm, naked_asm};
use core::sync::atomic::AtomicIsize;

/// The first word's offset from the thread pointer, once that is known to be the same in every thread.
pub(super) static FIXED_OFFSET: AtomicIsize = AtomicIsize::new(0);

#[repr(C)]
pub(super) struct Found {
    pub offset: isize,
    pub is_fixed: usize,
}

/// The first word's offset from the thread pointer. A thread's first call may use `malloc`.
#[unsafe(naked)]
pub(super) extern "C" fn find() -> Found {
    naked_asm!(
        ".cfi_startproc",
        "push rbx",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_offset rbx, -16",
        "lea rax, [rip + luge_thread_{id}@TLSDESC]",
        "mov rbx, rax",
        "call [rax + luge_thread_{id}@TLSCALL]",
        // The offset is fixed if the linker replaced the call, or if the descriptor just holds the offset.
        "xor edx, edx",
        "cmp rbx, rax",
        "je 2f",
        "cmp [rbx + 8], rax",
        "jne 3f",
        "2: inc edx",
        "3: pop rbx",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        ".pushsection .tbss.luge_thread,\"awT\",@nobits",
        ".balign 8",
        ".globl luge_thread_{id}",
        ".hidden luge_thread_{id}",
        ".type luge_thread_{id}, @object",
        "luge_thread_{id}: .zero 24",
        ".size luge_thread_{id}, 24",
        ".popsection",
        id = sym ID,
    )
}

/// The words' symbol is `luge_thread_` and then this static's symbol. So another version of luge in the same
/// object has words of its own.
pub static ID: () = ();

/// # Safety
/// `offset` is that of one of the calling thread's words.
#[inline(always)]
pub(super) unsafe fn load(offset: isize) -> usize {
    let value;
    // SAFETY: the caller's promise.
    unsafe { asm!("mov {}, fs:[{}]", out(reg) value, in(reg) offset, options(nostack, readonly)) };
    value
}

/// # Safety
/// As for [`load`].
#[inline(always)]
pub(super) unsafe fn store(offset: isize, value: usize) {
    // SAFETY: the caller's promise.
    unsafe { asm!("mov fs:[{}], {}", in(reg) offset, in(reg) value, options(nostack)) };
}
