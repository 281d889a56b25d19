// The body of `call_keeping_vectors`. `cpu.rs` supplies the names in braces.
//
// A write to a Neon register clears the rest of its SVE register, and a system call may clear all of SVE's
// state. So where there is SVE, all of that is saved. SME's streaming mode has vectors of its own and
// forbids Neon, so it is left for the call.
//
// x19: the area. x20: bit 0 is set for SVE, and bit 1 for streaming mode.

    .arch_extension sve
    .arch_extension sme
    .cfi_startproc
    bti c
    stp x29, x30, [sp, -48]!
    .cfi_def_cfa_offset 48
    .cfi_offset x29, -48
    .cfi_offset x30, -40
    mov x29, sp
    .cfi_def_cfa_register x29
    stp x19, x20, [x29, 16]
    .cfi_offset x19, -32
    .cfi_offset x20, -24
    mrs x9, fpsr
    str x9, [x29, 32]
    mov x19, x4
    adrp x9, :got:{vector_units}
    ldr x9, [x9, :got_lo12:{vector_units}]
    ldrb w9, [x9]
    ubfx x20, x9, {sve_bit}, 1
    tbz w9, {sme_bit}, 2f
    mrs x9, svcr
    bfi x20, x9, 1, 1
2:  cbnz x20, 4f

    cbnz x19, 3f
    sub sp, sp, 32 * 16
    mov x19, sp
3:
  .macro luge_neon_pairs transfer
    .irp pair, "q0,q1,[x19]", "q2,q3,[x19,32]", "q4,q5,[x19,64]", "q6,q7,[x19,96]", "q8,q9,[x19,128]", "q10,q11,[x19,160]", "q12,q13,[x19,192]", "q14,q15,[x19,224]"
      \transfer \pair
    .endr
    .irp pair, "q16,q17,[x19,256]", "q18,q19,[x19,288]", "q20,q21,[x19,320]", "q22,q23,[x19,352]", "q24,q25,[x19,384]", "q26,q27,[x19,416]", "q28,q29,[x19,448]", "q30,q31,[x19,480]"
      \transfer \pair
    .endr
  .endm
    luge_neon_pairs stp
    blr x5
    luge_neon_pairs ldp
    b 9f

    // The predicates lie in the room of the first three vectors, and the first-fault register after them.
  .macro luge_sve_registers transfer
    .irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
      \transfer p\number, [x19, \number, mul vl]
      \transfer z\number, [x19, 3 + \number, mul vl]
    .endr
    .irp number, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
      \transfer z\number, [x19, 3 + \number, mul vl]
    .endr
  .endm
4:  cbnz x19, 5f
    addvl sp, sp, -32
    addvl sp, sp, -3
    mov x19, sp
5:  luge_sve_registers str
    tbnz x20, 1, 6f
    rdffr p0.b
    str p0, [x19, 16, mul vl]
    blr x5
    ldr p0, [x19, 16, mul vl]
    wrffr p0.b
    b 7f
6:  smstop sm
    blr x5
    smstart sm
7:  luge_sve_registers ldr

9:  ldr x9, [x29, 32]
    msr fpsr, x9
    ldp x19, x20, [x29, 16]
    mov sp, x29
    ldp x29, x30, [sp], 48
    .cfi_def_cfa sp, 0
  .irp register, x19, x20, x29, x30
    .cfi_restore \register
  .endr
    ret
    .cfi_endproc
    .purgem luge_neon_pairs
    .purgem luge_sve_registers
