//! The options of the assembly of a USDT probe.

/// `asm!` for a probe. Tools expect its operands in AT&T's syntax.
#[doc(hidden)]
#[macro_export]
macro_rules! __probe_asm {
    ($($templates_and_operands:tt)*) => {
        ::core::arch::asm!($($templates_and_operands)* options(att_syntax, readonly, nostack, preserves_flags))
    };
}
