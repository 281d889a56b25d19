//! USDT probes, as SystemTap's `.note.stapsdt` describes them.

/// A one-byte nop that tools know as `luge:CHANNEL_LINE`. A call follows it, so no sled does.
#[doc(hidden)]
#[macro_export]
macro_rules! __probe {
    ($channel:literal, $operands:literal $(, $value:ident)*) => {
        // SAFETY: it is a nop. A debugger that stops on it may read what the operands point at.
        #[allow(unused_unsafe)]
        unsafe {
            ::core::arch::asm!(
                "2: nop",
                // Tools compare this byte's address with the note's idea of it, so it must stay.
                ".ifndef _.stapsdt.base",
                ".pushsection .stapsdt.base,\"aGR\",@progbits,.stapsdt.base,comdat",
                ".weak _.stapsdt.base",
                ".hidden _.stapsdt.base",
                ".set _.stapsdt.base, .",
                ".size _.stapsdt.base, 1",
                ".zero 1",
                ".popsection",
                ".endif",
                ".pushsection .note.stapsdt,\"?\",@note",
                ".balign 4",
                ".long 8, 4f - 3f, 3",
                ".asciz \"stapsdt\"",
                "3: .quad 2b, _.stapsdt.base, 0",
                ::core::concat!(".asciz \"luge\", \"", $channel, "_", ::core::line!(), "\", \"", $operands, "\""),
                "4: .balign 4",
                ".popsection",
                $(in(reg) $crate::Loggable::probed($value),)*
                options(att_syntax, readonly, nostack, preserves_flags)
            )
        }
    };
}
