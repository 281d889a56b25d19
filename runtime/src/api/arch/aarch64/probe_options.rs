//! The options of the assembly of a USDT probe.

/// `asm!` for a probe.
#[doc(hidden)]
#[macro_export]
macro_rules! __probe_asm {
    ($($templates_and_operands:tt)*) => {
        ::core::arch::asm!($($templates_and_operands)* options(readonly, nostack, preserves_flags))
    };
}
