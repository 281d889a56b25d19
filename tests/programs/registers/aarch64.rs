//! Passes sleds with every register of AArch64 set, SVE's too where there are any.

use std::arch::naked_asm;

#[derive(Clone, PartialEq)]
#[repr(C, align(64))]
pub struct State {
    /// `x0` to `x30`, and the status of floating-point arithmetic.
    general: [u64; 32],
    /// Neon's registers. Or else SVE's 32 vectors, and then its 16 predicates and its first-fault register.
    vectors: [u8; 35 * 256],
}

// XRay's sleds, before a prologue and before a `ret`.
std::arch::global_asm!(
    ".macro sled kind",
    "2: b 3f; nop; nop; nop; nop; nop; nop; nop; 3:",
    r#".pushsection xray_instr_map,"aR",@progbits"#,
    r".quad 2b - ., edged - .; .byte \kind, 0, 2; .zero 13; .popsection",
    ".endm",
    ".p2align 2; .globl edged; .type edged, @function; edged:",
    "sled 0",
    "sled 1",
    "ret",
    ".size edged, . - edged",
);

#[unsafe(naked)]
unsafe extern "C" fn through_sleds(before: &State, after: &mut State, has_sve: u64) {
    naked_asm!(
        ".arch_extension sve",
        ".macro each_vector transfer, with_sve",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        r".if \with_sve; \transfer z\n, [x9, \n, mul vl]; .else; \transfer q\n, [x9, 16 * \n]; .endif",
        ".endr",
        r".if \with_sve",
        "addvl x9, x9, 16; addvl x9, x9, 16",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        r"\transfer p\n, [x9, \n, mul vl]",
        ".endr",
        ".endif",
        ".endm",
        ".macro each_kept transfer",
        ".irp n, 19,20,21,22,23,24,25,26,27,28,29,30",
        r"\transfer x\n, [sp, 8 * (\n - 15)]",
        ".endr",
        ".irp n, 8,9,10,11,12,13,14,15",
        r"\transfer d\n, [sp, 8 * (\n + 8)]",
        ".endr",
        ".endm",
        ".macro each_general transfer",
        ".irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30",
        r"\transfer x\n, [x0, 8 * \n]",
        ".endr",
        ".endm",
        "sub sp, sp, 192; each_kept str; stp x1, x2, [sp]",
        "add x9, x0, 256; cbnz x2, 5f",
        "each_vector ldr, 0; b 6f",
        "5: ptrue p0.b, vl7; wrffr p0.b; each_vector ldr, 1",
        "6: ldr x9, [x0, 248]; msr fpsr, x9",
        "each_general ldr; ldr x0, [x0]",
        "str x30, [sp, 16]; bl edged; ldr x30, [sp, 16]",
        ".irp role, 0, 1",
        "2: nop",
        r#".pushsection .rodata; 4: .asciz "registers"; .popsection"#,
        r#".pushsection luge_sites2,"aR",@progbits; .balign 4"#,
        r".long 2b - ., 4b - ., 4b - ., \role; .popsection",
        ".endr",
        "str x0, [sp, 16]; ldr x0, [sp]; each_general str",
        "ldr x9, [sp, 16]; str x9, [x0]; mrs x9, fpsr; str x9, [x0, 248]",
        "add x9, x0, 256; ldr x2, [sp, 8]; cbnz x2, 5f",
        "each_vector str, 0; b 6f",
        "5: each_vector str, 1; rdffr p0.b; str p0, [x9, 16, mul vl]",
        "6: each_kept ldr; add sp, sp, 192; ret",
    )
}

/// The size of an SVE vector, if there are any.
fn vector_bytes() -> Option<usize> {
    const PR_SVE_GET_VL: i32 = 51;
    usize::try_from(unsafe { libc::prctl(PR_SVE_GET_VL) }).ok().map(|it| it & 0xffff)
}

pub fn patterned() -> State {
    let general = std::array::from_fn(|at| 0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(at as u64 + 1));
    let mut state = State { general, vectors: [0; _] };
    let patterned_bytes = vector_bytes().map_or(32 * 16, |bytes| 34 * bytes);
    (0..patterned_bytes).for_each(|at| state.vectors[at] = (at % 251) as u8 + 1);
    state.vectors[patterned_bytes] = if vector_bytes().is_some() { 0x7f } else { 0 };
    state
}

pub fn check(before: &mut State, round: u64) {
    // The flags of floating-point exceptions, in all their mixes.
    before.general[31] = round & 0x1f;
    let mut after = State { general: [0; _], vectors: [0; _] };
    let has_sve = unsafe { libc::getauxval(libc::AT_HWCAP) } & libc::HWCAP_SVE != 0;
    unsafe { through_sleds(before, &mut after, has_sve.into()) };
    assert_eq!(after.general, before.general, "round {round}");
    assert!(after.vectors == before.vectors, "vector registers in round {round}");
}
