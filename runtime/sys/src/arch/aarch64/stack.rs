//! The stack pointer, and running on a thread that was stopped at any point, by a signal or a debugger.

/// The stack that a stub takes before it calls a trampoline. The stub uses the lowest two words, and the
/// trampoline the rest.
pub const STUB_FRAME_BYTES: usize = 112;

/// The calling function's stack pointer.
#[inline(always)]
pub fn pointer() -> usize {
    let pointer;
    // SAFETY: the instruction only reads a register.
    unsafe { core::arch::asm!("mov {}, sp", out(reg) pointer, options(nomem, nostack)) };
    pointer
}

/// Calls `work` on the stack that ends at `top`. Backtraces pass through.
///
/// # Safety
/// The stack is used by nothing else, is aligned to 16 bytes, and large enough.
pub unsafe fn call_on(top: *mut u8, mut work: &mut dyn FnMut()) {
    extern "C" fn run(work: &mut &mut dyn FnMut()) {
        work();
    }
    #[unsafe(naked)]
    unsafe extern "C" fn switch(work: &mut &mut dyn FnMut(), top: *mut u8) {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "bti c",
            "stp x29, x30, [sp, -16]!",
            ".cfi_def_cfa_offset 16",
            ".cfi_offset x29, -16",
            ".cfi_offset x30, -8",
            "mov x29, sp",
            ".cfi_def_cfa_register x29",
            "mov sp, x1",
            "bl {run}",
            "mov sp, x29",
            "ldp x29, x30, [sp], 16",
            ".cfi_def_cfa sp, 0",
            ".cfi_restore x29",
            ".cfi_restore x30",
            "ret",
            ".cfi_endproc",
            run = sym run,
        )
    }
    // SAFETY: the caller's promise.
    unsafe { switch(&mut work, top) };
}

/// Defines `$keep`, which does nothing but keep `$function` in the program under the plain `$name`. Unlike
/// `no_mangle`, the name is not exported, and does not clash with another version of luge.
#[macro_export]
macro_rules! name_for_debuggers {
    ($keep:ident, $name:literal, $function:ident) => {
        #[unsafe(naked)]
        pub extern "C" fn $keep() {
            core::arch::naked_asm!(
                "bti c",
                "ret",
                concat!(".ifndef ", $name),
                concat!(".type ", $name, ", @function"),
                concat!($name, ": bti c"),
                "b {}",
                concat!(".size ", $name, ", . - ", $name),
                ".endif",
                sym $function,
            )
        }
    };
}
