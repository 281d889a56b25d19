//! The instructions of sleds, and of the search for other copies of luge.

/// `nop` is a sled's six bytes, and `site` is a sled with two operands, which is a C call. `clobber_abi` leaves out
/// APX's registers, so the runtime keeps those; see its `apx.rs`.
///
/// `return_label` returns the address of label 2, and `walk_objects` jumps to `dl_iterate_phdr` if that is linked.
#[doc(hidden)]
#[macro_export]
macro_rules! __instructions {
    (nop) => {
        ".byte 0x48, 0x0f, 0x1f, 0x44, 0, 0"
    };
    (site $name:path, $place:expr, $extra:expr, $first:expr, $second:expr) => {
        $crate::__site!(
            $name,
            $place,
            $extra,
            "5b",
            in("rdi") $first,
            in("rsi") $second,
            clobber_abi("C"),
            options(nostack)
        )
    };
    (return_label) => {
        "lea rax, [rip + 2f]
        ret"
    };
    (walk_objects) => {
        "mov rax, [rip + dl_iterate_phdr@GOTPCREL]
        test rax, rax
        jz 2f
        jmp rax
        2: ret"
    };
}
