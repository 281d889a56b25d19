//! Luge's thread-local words, as the thread pointer leads to them.

use core::arch::{asm, naked_asm};
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicIsize, AtomicUsize, compiler_fence};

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
        "bti c",
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        "mov x1, 0",
        "adrp x0, :tlsdesc:luge_thread_{id}",
        "ldr x1, [x0, :tlsdesc_lo12:luge_thread_{id}]",
        "add x0, x0, :tlsdesc_lo12:luge_thread_{id}",
        "mov x2, x0",
        ".tlsdesccall luge_thread_{id}",
        "blr x1",
        // The offset is fixed if the linker replaced the call, or if the descriptor just holds the offset.
        "mov x3, x0",
        "cbz x1, 2f",
        "ldr x3, [x2, 8]",
        "2: cmp x3, x0",
        "cset x1, eq",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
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
static ID: () = ();

/// The calling thread's word at `offset`.
///
/// # Safety
/// `offset` is that of one of the calling thread's words, and the result is not used after the thread has ended.
#[inline(always)]
pub unsafe fn word<'a>(offset: isize) -> &'a AtomicUsize {
    let thread: usize;
    // SAFETY: the instruction only reads a register, and the caller promises the rest. The read is not `pure`,
    // as a coroutine may move to another thread.
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) thread, options(nomem, nostack, preserves_flags));
        &*ptr::with_exposed_provenance(thread.wrapping_add_signed(offset))
    }
}

/// # Safety
/// As for [`word`].
#[inline(always)]
pub(super) unsafe fn load(offset: isize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { word(offset) }.load(Relaxed)
}

/// # Safety
/// As for [`word`].
#[inline(always)]
pub(super) unsafe fn store(offset: isize, value: usize) {
    // A signal handler must find all that was done before the store.
    compiler_fence(SeqCst);
    // SAFETY: the caller's promise.
    unsafe { word(offset) }.store(value, Relaxed);
    compiler_fence(SeqCst);
}
