// Makes the call of an import or of a probed function, between a traced entry and exit. `trampoline.rs`
// supplies the names in braces.
//
// Nobody knows how many arguments lie on the stack, so they stay where they are, and the program's return
// address waits in a `Call`. That is a frame record, and x29 points to it during the call. So it is found
// again after the call, and by any unwinder. Every other register and flag passes in both directions as it
// is, except x17, which a linker may use at any call.
//
// An exception or a `longjmp` leaves its `Call` taken, and so does a coroutine whose stack is copied
// away and will come back. Nothing tells the two apart, so a `Call` is never taken back. A later call that
// would fill it in the same way shares it for good.
//
// The stub has pushed its link, which is the top of a `SavedRegisters`.

.macro luge_transfer_registers transfer
    \transfer x0, x1, [sp, 16]
    \transfer x2, x3, [sp, 32]
    \transfer x4, x5, [sp, 48]
    \transfer x6, x7, [sp, 64]
    \transfer x8, x9, [sp, 80]
    \transfer x10, x16, [sp, 96]
.endm

.macro luge_save_all
    luge_transfer_registers stp
    mrs x9, nzcv
    str x9, [sp, {saved_flags}]
.endm

.macro luge_restore_all
    ldr x9, [sp, {saved_flags}]
    msr nzcv, x9
    luge_transfer_registers ldp
.endm

.macro luge_describe_saved_registers
    .cfi_def_cfa sp, {saved_bytes}
    .cfi_restore sp
    .cfi_offset x29, {saved_record} - {saved_bytes}
    .cfi_offset x30, {saved_record} + 8 - {saved_bytes}
.endm

.macro luge_leave_saved_registers
    ldp x29, x30, [sp, {saved_record}]
    add sp, sp, {saved_bytes}
    .cfi_def_cfa sp, 0
    .cfi_restore x29
    .cfi_restore x30
.endm

// Gives back the `Call` in x29, after saving its frame record in place of ours. Leaves its layout in x4.
.macro luge_end_call
    ldp x6, x5, [x29]
    stp x6, x5, [sp, {saved_record}]
    luge_describe_saved_registers
    ldp x2, x4, [x29, {call_owner}]
    ldr w1, [x4, {layout_key}]
    stp w1, w2, [sp, {saved_key}]
    ldr x10, [x29, {call_is_shared}]
    add x9, x29, {call_owner}
    mov x29, x6
    cbnz x10, 98f
    stlr xzr, [x9]
98:
.endm

.macro luge_address_of_calls register
    adrp \register, {calls}
    add \register, \register, :lo12:{calls}
.endm

    .arch_extension crc
    .cfi_startproc
    .cfi_def_cfa_offset 16
    bti c
    b 20f

    // Unwinders tell frames apart by their CFA, and this one takes no stack. So its CFA is made up; see
    // `Call::cfa`. The stack pointer then needs a rule of its own, which is to round the CFA down.
    .cfi_escape 0x0f, 3, 0x8d, {call_cfa}, 0x06
    .cfi_escape 0x16, 31, 3, 0x09, 0xf0, 0x1a
    .cfi_escape 0x10, 29, 2, 0x8d, 0
    .cfi_escape 0x10, 30, 2, 0x8d, 8
4:  blr x17
    .org {start} + {return_offset}
41: sub sp, sp, {saved_bytes}
    luge_save_all
    luge_end_call
    str x4, [sp, {saved_layout}]
    ldrb w9, [x4, {layout_has_values}]
    cbnz w9, 43f
    bl {exit_plain}
42: luge_restore_all
    luge_leave_saved_registers
    ret
    luge_describe_saved_registers
43: str d0, [sp, {saved_floats}]
    bl {exit}
    b 42b

    .cfi_def_cfa sp, 16
    .cfi_restore x29
    .cfi_restore x30
20: sub sp, sp, {saved_bytes} - 16
    .cfi_def_cfa_offset {saved_bytes}
    stp x29, x30, [sp, {saved_record}]
    luge_describe_saved_registers
    luge_save_all
    // The link may change, so each of its words is read once.
    ldr x9, [sp, {saved_link}]
    ldr x3, [x9, {link_target}]
    ldr x4, [x9, {link_argument}]
    str x3, [sp, {saved_function}]
    str x4, [sp, {saved_layout}]
    bl {is_own_code}
    ldr x4, [sp, {saved_layout}]
    cbnz w0, 81f
    // The program may have kept a pointer to the stub since it was traced.
    ldr w1, [x4, {layout_key}]
    adrp x9, {plans}
    add x9, x9, :lo12:{plans}
    add x9, x9, x1, lsr {id_shift}
    ldrb w9, [x9]
    cbz w9, 8f

    // x2: the call's owner. x5: its return address. x7: its caller. x8: a `Call`.
21: add x2, sp, {saved_bytes} - 9
    ldr x5, [sp, {saved_record} + 8]
    mov x7, x5
    luge_address_of_calls x8
    adr x9, 41b
    cmp x5, x9
    b.eq 5f
2:  str x7, [sp, {saved_caller}]
    stp w1, w2, [sp, {saved_key}]
    crc32cx w9, w5, x2
    and x9, x9, (1 << {call_bits}) - 1
    add x8, x8, x9, lsl 6
    mov x6, {probes}
3:  add x3, x8, {call_owner}
30: ldaxr x9, [x3]
    cbnz x9, 6f
    stxr w9, x2, [x3]
    cbnz w9, 30b
    add x10, x2, 17
    add x3, sp, {saved_bytes}
    sub x9, x29, x3
    mov x6, {signal_frame}
    subs x9, x9, x6
    b.hs 35f
    // A handler may jump out of here, so the fields that let a later call share the `Call` are written last.
31: str x10, [x8, {call_cfa}]
    stp x29, x5, [x8]
    stp x4, x7, [x8, {call_layout}]

    // Record the entry. The link's place now holds the `Call`, or null.
32: str x8, [sp, {saved_link}]
    ldrb w9, [x4, {layout_has_values}]
    cbnz w9, 34f
    bl {enter_plain}
33: luge_restore_all
    ldr x17, [sp, {saved_function}]
    ldr x30, [sp, {saved_link}]
    cbz x30, 82f
    mov x29, x30
    add sp, sp, {saved_bytes}
    .cfi_escape 0x0f, 3, 0x8d, {call_cfa}, 0x06
    .cfi_escape 0x16, 31, 3, 0x09, 0xf0, 0x1a
    .cfi_escape 0x10, 29, 2, 0x8d, 0
    .cfi_escape 0x10, 30, 2, 0x8d, 8
    b 4b
    luge_describe_saved_registers
34: stp d0, d1, [sp, {saved_floats}]
    stp d2, d3, [sp, {saved_floats} + 16]
    stp d4, d5, [sp, {saved_floats} + 32]
    stp d6, d7, [sp, {saved_floats} + 48]
    bl {enter}
    b 33b

    // The caller's frame is large enough to be a signal's, which x3 would lead to. x3 may also be the top of
    // a stack, with a guard page above. So the frame is read only if it has just the usual size, or as far as it
    // lies in the page of the stub's link.
35: sub x6, x3, 16
    and x6, x6, 0xfff
    cmp x6, 0x1000 - 16 - {first_record} - 4
    ccmp x9, 0, 4, hi
    b.ne 31b
    cmp x9, {most_extra_bytes}
    b.hi 31b
    ldr w9, [x3, {first_record}]
    mov w6, {magic} & 0xffff
    movk w6, {magic} >> 16, lsl 16
    cmp w9, w6
    b.ne 31b
    ldr x9, [x3, {saved_x29}]
    ldr x6, [x29]
    cmp x9, x6
    csel x10, x3, x10, eq
    b 31b

    // The `Call` is taken. If it has this owner, it was left on this very stack, so no other thread changes it.
6:  cmp x9, x2
    b.ne 61f
    ldp x9, x10, [x8]
    ldp x16, x17, [x8, {call_layout}]
    cmp x9, x29
    ccmp x10, x5, 0, eq
    ccmp x16, x4, 0, eq
    ccmp x17, x7, 0, eq
    b.ne 61f
    str x2, [x8, {call_is_shared}]
    b 32b
61: add x8, x8, 64
    subs x6, x6, 1
    b.ne 3b
    // With no `Call` the call is still counted, but its end is guessed.
    mov x8, 0
    b 32b

    // One function has jumped to another, if x29 is its `Call` and is for this place in the stack. If both are
    // the same function, its layout says whether this is a new call.
5:  sub x9, x29, x8
    mov x10, 1 << {call_bits}
    add x10, x10, {probes}
    cmp x10, x9, lsr 6
    b.ls 2b
    ldp x3, x6, [x29, {call_owner}]
    sub x10, x2, x3
    cmp x10, 6
    b.hi 2b
    ldr w9, [x6, {layout_key}]
    cmp w9, w1
    b.ne 51f
    ldrb w9, [x4, {layout_is_reentry_a_call}]
    cbz w9, 8f
51: cmp x10, 6
    b.eq 53f
    sub x2, x3, 2
    ldr x7, [x29, {call_caller}]
    b 2b

    // No more calls fit at this place. The innermost ends now, without a result.
53: luge_end_call
    bl {exit_plain}
    ldr x4, [sp, {saved_layout}]
    ldr w1, [x4, {layout_key}]
    b 21b

    // The call is luge's own.
81: ldrb w9, [x4, {layout_is_of_allocator}]
    cbz w9, 8f
    adrp x9, :got:{own_allocations}
    ldr x9, [x9, :got_lo12:{own_allocations}]
83: ldxr x10, [x9]
    add x10, x10, 1
    stxr w17, x10, [x9]
    cbnz w17, 83b

    // Jump to the function, with the return address that it came with.
8:  luge_restore_all
    ldr x17, [sp, {saved_function}]
82: luge_leave_saved_registers
    br x17
    .cfi_endproc
  .irp name, transfer_registers, save_all, restore_all, describe_saved_registers, leave_saved_registers
    .purgem luge_\name
  .endr
    .purgem luge_end_call
    .purgem luge_address_of_calls
