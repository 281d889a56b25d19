// The frame in which a trampoline runs. The file that includes this one supplies the names in braces.
//
// A stub takes the frame, saves x17 and x30 in its first two words, and calls the trampoline. The frame's
// other words are for x0 to x10 and x16. So a trampoline may use those, x17 and the flags. Three values
// follow the stub's code, where x30 leads to them:
//
//     [x30 + 8]   the stub's argument
//     [x30 + 12]  what to add to sp, to get the stack pointer that the call's frame keeps
//     [x30 + 16]  the end of the sled
//
// The frame is described as if the sled had called us, so that backtraces pass through. The traced
// function needs its own x30, so x17 stands for the return address.
//
// The paths of an import or a probe, which are *diverted*, are called in a `SavedRegisters` instead. That
// begins in the same way, and `import.s` has filled it.

.macro luge_transfer_registers transfer
    \transfer x0, x1, [sp, 16]
    \transfer x2, x3, [sp, 32]
    \transfer x4, x5, [sp, 48]
    \transfer x6, x7, [sp, 64]
    \transfer x8, x9, [sp, 80]
    \transfer x10, x16, [sp, 96]
.endm

// DW_CFA_expression: x17 lies at x30 + 16.
.macro luge_describe_sled
    .cfi_escape 0x10, 17, 2, 0x8e, 16
.endm

// Leaves the stub's argument in w1, and the stack pointer in w2.
.macro luge_load_site
  .if {is_diverted}
    ldp w1, w2, [sp, {stub_frame}]
  .else
    ldp w1, w2, [x30, 8]
    add w2, wsp, w2
  .endif
.endm

.macro luge_open_frame
    .cfi_startproc
  .if !{is_diverted}
    .cfi_return_column x17
    .cfi_def_cfa_offset {stub_frame}
    .cfi_offset x30, 8 - {stub_frame}
    luge_describe_sled
    bti c
    luge_transfer_registers stp
  .endif
    luge_load_site
.endm

.macro luge_return
  .if !{is_diverted}
    luge_transfer_registers ldp
  .endif
    ret
.endm

.macro luge_call routine
    str x30, [sp, -16]!
  .if {is_diverted}
    .cfi_def_cfa_offset 16
    .cfi_offset x30, -16
  .else
    .cfi_def_cfa_offset {stub_frame} + 16
    // DW_CFA_expression: x17 lies at [sp] + 16.
    .cfi_escape 0x10, 17, 5, 0x8f, 0, 0x06, 0x23, 16
  .endif
    bl \routine
    ldr x30, [sp], 16
  .if {is_diverted}
    .cfi_def_cfa_offset 0
    .cfi_restore x30
  .else
    .cfi_def_cfa_offset {stub_frame}
    luge_describe_sled
  .endif
.endm

// By the table, as a Rust `dylib` may export the symbol.
.macro luge_address register, symbol
    adrp \register, :got:\symbol
    ldr \register, [\register, :got_lo12:\symbol]
.endm

// Sets the zero flag if an import has jumped to the function, which has the compiler's sleds. Only the low
// half of the function's return address is compared, as the rest may hold a signature. Uses x9 and x10.
.macro luge_test_jumped_to
    ldr w9, [sp, 8]
    adrp x10, {divert} + {return_offset}
    add x10, x10, :lo12:{divert} + {return_offset}
    cmp w9, w10
.endm

// The import's frame must then lie outside the function's own.
.macro luge_step_below_import
    luge_test_jumped_to
    sub w9, w2, 8
    csel w2, w9, w2, eq
.endm

// This file is read once for each trampoline, and all may land in one object.
.macro luge_forget_frame
  .irp name, transfer_registers, describe_sled, load_site, open_frame, return, call, address
    .purgem luge_\name
  .endr
    .purgem luge_test_jumped_to
    .purgem luge_step_below_import
.endm
