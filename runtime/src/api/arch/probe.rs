//! USDT probes, as SystemTap's `.note.stapsdt` describes them.

/// A nop that tools know as `luge:CHANNEL_LINE`. A call follows the nop, so no sled can.
#[doc(hidden)]
#[macro_export]
macro_rules! __probe {
    ($channel:literal, $operands:literal $(, $value:ident)*) => {
        // As with a sled, Clippy would object to the assembly's syntax.
        #[cfg(not(clippy))]
        // SAFETY: the instruction is a nop. A debugger that stops on it may read what the operands point at.
        unsafe {
            $crate::__probe_asm!(
                // Tools compare this byte's address with the address that the note records, so the byte must
                // be kept.
                ".ifndef _.stapsdt.base",
                ".pushsection .stapsdt.base,\"aGR\",@progbits,.stapsdt.base,comdat",
                ".weak _.stapsdt.base",
                ".hidden _.stapsdt.base",
                ".set _.stapsdt.base, .",
                ".size _.stapsdt.base, 1",
                ".zero 1",
                ".popsection",
                ".endif",
                // The `o` flag below needs a named label. Probes are counted to make its name
                // unique, as the optimiser may copy this code.
                ".ifndef .Lluge_probes",
                ".set .Lluge_probes, 0",
                ".endif",
                ".set .Lluge_probes, .Lluge_probes + 1",
                ".altmacro",
                ".irp serial, %.Lluge_probes",
                ".Lluge_probe_\\serial:",
                "2: nop",
                // GNU ld and lld drop a section that has the `o` flag along with its dead code. Gold and mold
                // ignore the flag and keep every note. They also keep any section whose name starts with
                // `.init`, so this section makes them keep the note's code.
                ".pushsection .init_luge_probes,\"ao?\",@progbits,.Lluge_probe_\\serial",
                ".long 2b - .",
                ".popsection",
                ".pushsection .note.stapsdt,\"o?\",@note,.Lluge_probe_\\serial",
                ".endr",
                ".noaltmacro",
                ".balign 4",
                ".long 8, 4f - 3f, 3",
                ".asciz \"stapsdt\"",
                "3: .quad 2b, _.stapsdt.base, 0",
                ::core::concat!(".asciz \"luge\", \"", $channel, "_", ::core::line!(), "\", \"", $operands, "\""),
                "4: .balign 4",
                ".popsection",
                $(in(reg) $crate::Loggable::probed($value),)*
            )
        }
    };
}
