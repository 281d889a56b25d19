//! Sleds as assembly. `luge build` compiles this file into tokio too, with the processor's
//! `instructions.rs`. So it needs only those and `$crate::__private::init`.

/// A nop, and its entry in the table that `luge_format::sites` reads.
///
/// `$third` is the entry's third field, and `$extra` any data that it points at.
///
/// Clippy is not shown the assembly. It has a lint against each of the two syntaxes, and an `allow`
/// would be an error in a crate that forbids that lint.
#[doc(hidden)]
#[macro_export]
macro_rules! __site {
    ($name:path, $place:expr, $extra:expr, $third:literal, $($operands:tt)*) => {{
        #[cfg(not(clippy))]
        // SAFETY: unpatched, the sled is a nop. The code that it may be patched into honours the declared
        // operands.
        unsafe {
            ::core::arch::asm!(
                ::core::concat!("2: ", $crate::__instructions!(nop)),
                // Once per object file: a note that points to the table, even in a stripped program, and a
                // constructor. The linker keeps one of each.
                ".ifndef .Lluge_sites2",
                ".set .Lluge_sites2, 0",
                ".pushsection .note.luge,\"aGR\",@note,luge_note2,comdat",
                ".balign 4",
                ".long 5, 8, 2",
                ".asciz \"luge\"",
                ".balign 4",
                ".hidden __start_luge_sites2, __stop_luge_sites2",
                ".long __start_luge_sites2 - .",
                ".long __stop_luge_sites2 - .",
                ".popsection",
                ".pushsection .init_array,\"awG\",@init_array,luge_note2,comdat",
                ".balign 8",
                ".quad {init}",
                ".popsection",
                ".pushsection luge_sites2,\"aR\",@progbits",
                ".popsection",
                ".endif",
                ".set .Lluge_sites2, .Lluge_sites2 + 1",
                ".pushsection .rodata.luge,\"aMS\",@progbits,1",
                "4: .asciz \"{name}\"",
                $extra,
                ".popsection",
                // The entry has a section of its own, which only the sled refers to, so the linker drops it
                // with dead code.
                ".pushsection luge_sites2,\"a?\",@progbits,unique,.Lluge_sites2",
                ".balign 4",
                ::core::concat!("3: .long 2b - ., 4b - ., ", $third, " - ., {place}"),
                ".popsection",
                ".reloc 2b, BFD_RELOC_NONE, 3b",
                name = sym $name,
                init = sym $crate::__private::init,
                place = const $place,
                $($operands)*
            );
        }
    }};
}

/// A sled. Without operands it keeps every register but the flags.
#[doc(hidden)]
#[macro_export]
macro_rules! __sled {
    ($name:path, $detail:literal, $place:expr) => {
        $crate::__site!(
            $name,
            $place,
            ::core::concat!("5: .asciz \"", $detail, "\""),
            "5b",
            options(nomem, nostack)
        )
    };
    ($name:path, $detail:literal, $place:expr, $first:expr, $second:expr) => {
        $crate::__instructions!(
            site $name,
            $place,
            ::core::concat!("5: .asciz \"", $detail, "\""),
            $first,
            $second
        )
    };
}

/// A sled that is `false` while off, and `true` while on.
#[doc(hidden)]
#[macro_export]
macro_rules! __gate {
    ($name:path, $place:expr) => {
        'gate: {
            $crate::__site!(
                $name,
                $place,
                "",
                "{open}",
                open = label { break 'gate true },
                options(nomem, nostack)
            );
            false
        }
    };
}
