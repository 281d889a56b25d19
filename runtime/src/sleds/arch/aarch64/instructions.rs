//! The instructions of sleds, and of the search for other copies of luge.

/// `nop` is a sled, and `site` is a sled with two operands. That keeps every register too: as a C call, it would
/// make its function save eight vector registers even while it is off.
///
/// `return_label` returns the address of label 2, and `walk_objects` jumps to `dl_iterate_phdr` if that is linked.
#[doc(hidden)]
#[macro_export]
macro_rules! __instructions {
    (nop) => {
        "nop"
    };
    (site $name:path, $place:expr, $extra:expr, $first:expr, $second:expr) => {
        $crate::__site!(
            $name,
            $place,
            $extra,
            "5b",
            in("x0") $first,
            in("x1") $second,
            options(nostack)
        )
    };
    (return_label) => {
        "bti c
        adrp x0, 2f
        add x0, x0, :lo12:2f
        ret"
    };
    (walk_objects) => {
        "bti c
        adrp x16, :got:dl_iterate_phdr
        ldr x16, [x16, :got_lo12:dl_iterate_phdr]
        cbz x16, 2f
        br x16
        2: ret"
    };
}
