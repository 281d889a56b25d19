// Makes the call of an import or of a probed function, between a traced entry and exit. `trampoline.rs`
// supplies the names in braces.
//
// Nobody knows how many arguments lie on the stack, so they stay where they are, and our return
// address takes the place of the program's. That waits in a `Call`, which is found again by the stack pointer.
// Every register and flag passes in both directions as it is, since a function may have any calling
// convention, and a garbage collector may look for pointers in any register.
//
// An exception or a `longjmp` leaves its `Call` taken, and so does a coroutine whose stack is copied
// away and will come back. Nothing tells the two apart, so a `Call` is never taken back. A call that
// finds none returns to a *pad* instead, which stands for a `CallSite`. That is shared by all calls from
// one place and never changes, so it has nothing to give back.
//
// S is the address of the return address. The stub has pushed its link, so rsp starts at S-8. A
// `SavedRegisters` is built below that, and its place for floats holds rax, rcx and rdx meanwhile:
//
//     [rsp - 8]    the flags                 [rsp - 104]  the caller
//     [rsp - 16]   where to go on            [rsp - 112]  the layout
//     [rsp - 24]   rax, then rcx and rdx     [rsp - 120]  the key, and the stack pointer of its frame
//     [rsp - 48]   a word to spare

// Turns the owner in ecx into the offset of its `Call` in a half of the table.
.macro luge_hash
    imul ecx, ecx, {multiplier}
    shr ecx, 32 - {call_bits}
    shl ecx, 6
.endm

.macro luge_claim_call
    xor eax, eax
    lock cmpxchg [rcx + {call_owner}], rdx
.endm

.macro luge_save_flags place
    lahf
    seto al
    mov [rsp + \place], eax
.endm

// Restores the flags from `place`, using `spare` to keep rax.
.macro luge_restore_flags place, spare
    mov [rsp + \spare], rax
    mov eax, [rsp + \place]
    add al, 127
    sahf
    mov rax, [rsp + \spare]
.endm

// Follows a comparison of two keys, and uses rax.
.macro luge_leave_if_same_call
    jne 98f
    mov rax, [rsp - 112]
    cmp byte ptr [rax + {layout_is_reentry_a_call}], 0
    je 8f
98:
.endm

// A *way* is a place where an owner's `Call` may lie, with the code that calls the function and finds that
// `Call` again. The code is in an aligned block of 64 bytes, which starts with what finding it takes: the
// table's offset from the block, and how far the hashed owner lies below the stack pointer.
.macro luge_way offset, distance
    .p2align 6, 0xcc
97: .quad {calls} + \offset - 97b
    .byte \distance
    call [rsp - 16]
    mov [rsp - 32], rax
    mov [rsp - 40], rcx
    luge_save_flags -24
    lea ecx, [rsp - \distance]
    luge_hash
    lea rax, [rip + {calls} + \offset]
    add rcx, rax
    jmp 4f
.endm

// The address of the `Call` as a DWARF expression of 34 bytes, for the way that holds rip.
.macro luge_describe_call
    .cfi_escape 0x80, 0, 0x09, 0xc0, 0x1a, 0x12, 0x23, 8, 0x94, 1, 0x77, 0, 0x16, 0x1c
    .cfi_escape 0x0c, {multiplier} & 255, {multiplier} >> 8 & 255, {multiplier} >> 16 & 255, {multiplier} >> 24
    .cfi_escape 0x1e, 0x0c, 255, 255, 255, 255, 0x1a, 0x30 + 32 - {call_bits}, 0x25, 0x36, 0x24
    .cfi_escape 0x14, 0x06, 0x22, 0x22
.endm

// Turns the address of a pad in rax into that of its `CallSite` in rcx. A pad is a five-byte call of 91,
// so its operand is 8 for the last pad and five more for each one before. A `CallSite` has 40 bytes.
.macro luge_site_of_pad
    mov ecx, [rax + 1]
    lea rax, [rip + {call_sites} - 64]
    lea rcx, [rax + 8 * rcx]
.endm

// The same as a DWARF expression of 15 bytes, for the pad at rip. It has no relocations, so it finds the
// table through the word at 90.
.macro luge_describe_site_of_pad
    .cfi_escape 0x80, 1, 0x94, 4, 0x12, 0x80, 0x7d, 0x22, 0x12, 0x06, 0x22, 0x16, 0x33, 0x24, 0x22
.endm

    .p2align 6
    .cfi_startproc
    .cfi_def_cfa_offset 16
    endbr64
    mov [rsp - 24], rax
    mov [rsp - 32], rcx
    mov [rsp - 40], rdx
    luge_save_flags -8
    // The link may change, so each of its words is read once. Its place then holds the function.
    mov rcx, [rsp]
    mov rax, [rcx + {link_target}]
    mov [rsp], rax
    mov rax, [rcx + {link_argument}]
    mov [rsp - 112], rax
    fnstcw [rsp - 48]
    test byte ptr [rsp - 47], {own_mark} >> 8
    jnz 81f
    // The program may have kept a pointer to the stub since it was traced.
    mov eax, [rax + {layout_key}]
    mov [rsp - 120], eax
    shr eax, {id_shift}
    lea rcx, [rip + {plans}]
    cmp byte ptr [rcx + rax], 0
    je 8f

    // rdx: the call's owner. rax: its caller.
    lea rdx, [rsp + 7]
    lea rcx, [rip + 95f + 9]
    mov [rsp - 16], rcx
    mov rax, [rsp + 8]
    lea rcx, [rip + {start} + {bytes}]
    sub rcx, rax
    cmp rcx, {bytes}
    jbe 5f
2:  mov [rsp - 104], rax
    mov [rsp - 116], edx
    mov ecx, edx
    luge_hash
    lea rax, [rip + {calls}]
    add rcx, rax
    lea rax, [rdx + 1]
    cmp rax, [rcx + {call_owner}]
    jne 63f
    mov [rcx + {call_owner}], rdx

3:  mov rax, [rsp + 8]
    mov [rcx + {call_return_address}], rax
    mov rax, [rsp - 104]
    mov [rcx + {call_caller}], rax
31: mov eax, [rsp - 120]
    shl rdx, 32
    or rax, rdx
    mov [rcx + {call_key}], rax
    mov rax, [rsp - 112]
    mov [rcx + {call_layout}], rax

    // Record the entry. rax: the layout.
32: cmp byte ptr [rax + {layout_has_values}], 0
    mov rax, [rsp - 24]
    mov rcx, [rsp - 32]
    mov rdx, [rsp - 40]
    lea rsp, [rsp - 120]
    .cfi_def_cfa_offset 136
    jne 34f
    call {enter_plain}
33: lea rsp, [rsp + 136]
    .cfi_def_cfa_offset 0
    luge_restore_flags -24, -40
    jmp [rsp - 32]

    .cfi_def_cfa_offset 136
34: mov [rsp + 24], r8
    mov r8, [rsp + 8]
    cmp byte ptr [r8 + {layout_has_floats}], 0
    mov r8, [rsp + 24]
    mov [rsp + 32], r9
    je 35f
    .irp number, 0, 1, 2, 3, 4, 5, 6, 7
      movq [rsp + 40 + 8 * \number], xmm\number
    .endr
35: call {enter}
    jmp 33b

    // Unwinders tell frames apart by their CFA, and this one takes no stack. So its CFA is made up:
    // the owner plus 17. The stack pointer then needs a rule of its own, which is that it stays.
    .cfi_escape 0x0f, 39
    luge_describe_call
    .cfi_escape 0x23, {call_owner}, 0x06, 0x23, 17
    .cfi_escape 0x16, 7, 2, 0x77, 0
    .cfi_escape 0x10, 16, 36
    luge_describe_call
    .cfi_escape 0x23, {call_return_address}
    // The first half of the table has a way for each of the calls that have jumped to one another.
    .p2align 6, 0xcc
95:
    .irp depth, 0, 1, 2, 3
      luge_way 0, (9+2*\depth)
    .endr
    .p2align 6, 0xcc
96:
    .irp try, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
      luge_way (((1<<{call_bits})+\try)*64), 9
    .endr
    .org 96b + 64 * {probes}, 0xcc

    // The function has returned, and rcx is its `Call`.
    .cfi_def_cfa rsp, 0
    .cfi_restore rsp
    .cfi_escape 0x10, 16, 2, 0x72, {call_return_address}
4:  mov rax, [rcx + {call_return_address}]
    mov [rsp - 8], rax
    .cfi_offset rip, -8
    lea rsp, [rsp - 136]
    .cfi_def_cfa_offset 136
    mov rax, [rcx + {call_key}]
    mov [rsp], rax
    mov rax, [rcx + {call_layout}]
    mov [rsp + 8], rax
    cmp byte ptr [rax + {layout_has_values}], 0
    mov rax, [rcx + {call_next_owner}]
    mov [rcx + {call_owner}], rax
41: mov rax, [rsp + 104]
    mov rcx, [rsp + 96]
    jne 43f
    call {exit_plain}
42: lea rsp, [rsp + 128]
    .cfi_def_cfa_offset 8
    luge_restore_flags -16, -24
    ret
    .cfi_def_cfa_offset 136
43: movq [rsp + 40], xmm0
    call {exit}
    jmp 42b
    .cfi_def_cfa_offset 16

    // One function has jumped to another, and its call is still open at this S. If both are the same
    // function, its layout says whether this is a new call.
5:  lea rcx, [rip + 4b]
    cmp rax, rcx
    jae 52f
    and rax, -64
    movzx edx, byte ptr [rax + 8]
    lea ecx, [rsp + 16]
    sub ecx, edx
    luge_hash
    add rax, [rax]
    add rcx, rax
    mov eax, [rsp - 120]
    cmp eax, [rcx + {call_key}]
    luge_leave_if_same_call
    mov rdx, [rcx + {call_owner}]
    lea rax, [rsp + 1]
    cmp rdx, rax
    je 53f
    mov rax, [rcx + {call_caller}]
51: sub rdx, 2
    // The way of this depth is 32 bytes further for each byte that the owner is lower.
    lea rcx, [rsp + 7]
    sub rcx, rdx
    cmp rcx, 6
    ja 7f
    shl ecx, 5
    add [rsp - 16], rcx
    jmp 2b
52: luge_site_of_pad
    mov rax, [rcx + {site_layout}]
    mov eax, [rax + {layout_key}]
    cmp eax, [rsp - 120]
    luge_leave_if_same_call
    mov rdx, [rcx + {site_owner_offset}]
    add rdx, rsp
    mov rax, [rcx + {site_caller}]
    jmp 51b

    // No more calls fit at this S. The innermost ends now, without a result, and the new one takes its `Call`.
53: mov [rsp - 116], edx
    mov rax, [rcx + {call_caller}]
    mov [rsp - 104], rax
    lea rax, [rip + 82f]
    mov [rsp - 16], rax
    lea rsp, [rsp - 120]
    .cfi_def_cfa_offset 136
    push [rcx + {call_key}]
    .cfi_def_cfa_offset 144
    call {exit_plain}
    lea rsp, [rsp + 128]
    .cfi_def_cfa_offset 16
    jmp 31b

    // A `Call` in the first half is its first owner's for good, so that it takes no locked
    // instruction again. Between calls it holds one more than that.
63: luge_claim_call
    jne 6f
    lea rax, [rdx + 1]
    mov [rcx + {call_next_owner}], rax
    jmp 3b

    // Try a few in the second half, unless this owner has left a `Call` behind and so may again.
6:  cmp rax, rdx
    je 70f
    lea rax, [rip + 96b + 9]
    mov [rsp - 16], rax
    lea ecx, [rsp + 7]
    luge_hash
    lea rax, [rip + {calls} + (64 << {call_bits})]
    add rcx, rax
61: luge_claim_call
    je 3b
    cmp rax, rdx
    je 70f
    add rcx, 64
    add qword ptr [rsp - 16], 64
    lea rax, [rip + 4b]
    cmp [rsp - 16], rax
    jb 61b

    // Find the `CallSite`, or make it. Its owner's offset claims it, and its return address publishes it.
70: sub rdx, rsp
    mov byte ptr [rsp - 48], {probes}
    mov ecx, [rsp - 112]
    add ecx, [rsp - 104]
    imul ecx, ecx, {multiplier}
    shr ecx, 32 - {site_bits}
    lea ecx, [rcx + 4 * rcx]
    lea rax, [rip + {call_sites}]
    lea rcx, [rax + 8 * rcx]
71: mov rax, [rcx + {site_return_address}]
    test rax, rax
    jz 73f
    cmp rax, [rsp + 8]
    jne 72f
    cmp rdx, [rcx + {site_owner_offset}]
    jne 72f
    mov rax, [rsp - 112]
    cmp rax, [rcx + {site_layout}]
    jne 72f
    mov rax, [rsp - 104]
    cmp rax, [rcx + {site_caller}]
    je 74f
72: add rcx, 40
    dec byte ptr [rsp - 48]
    jnz 71b
    // With no pad the call is still counted, but its end is guessed.
    jmp 75f
73: lock cmpxchg [rcx + {site_owner_offset}], rdx
    jne 72b
    mov rax, [rsp - 112]
    mov [rcx + {site_layout}], rax
    mov rax, [rsp - 104]
    mov [rcx + {site_caller}], rax
    mov rax, [rsp + 8]
    mov [rcx + {site_return_address}], rax
74: lea rax, [rip + {call_sites}]
    sub rcx, rax
    shr rcx, 3
    lea rax, [rip + 90f - 5]
    sub rax, rcx
    mov [rsp + 8], rax
75: lea rax, [rip + 82f]
    mov [rsp - 16], rax
    mov rax, [rsp - 112]
    jmp 32b

    // The call is luge's own.
81: cmp byte ptr [rax + {layout_is_of_allocator}], 0
    je 8f
    mov rax, [rip + {own_allocations}@GOTPCREL]
    lock inc qword ptr [rax]
    jmp 8f

    // Too many functions have jumped to one another, behind a pad.
7:  mov rax, [rip + {lost}@GOTPCREL]
    lock add qword ptr [rax], 2
    lock add qword ptr [rip + {query_losses} + {lost_of_imports}], 2

    // Jump to the function, with the return address that is there.
8:  mov rax, [rsp - 24]
    mov rcx, [rsp - 32]
    mov rdx, [rsp - 40]
    luge_restore_flags -8, -24
    lea rsp, [rsp + 16]
    .cfi_def_cfa_offset 0
82: lea rsp, [rsp - 8]
    .cfi_def_cfa_offset 8
    jmp [rsp - 8]

    // The pads' frames are made up as those of the ways are. An unwinder looks at the byte before a pad.
    .cfi_escape 0x0f, 21
    luge_describe_site_of_pad
    .cfi_escape 0x23, {site_owner_offset}, 0x06, 0x77, 1, 0x22
    .cfi_escape 0x16, 7, 2, 0x77, 0
    .cfi_escape 0x10, 16, 15
    luge_describe_site_of_pad
    int3
    .rept {pads}
      call 91f
    .endr
90: .quad {call_sites} - 64 - 90b

    // The function has returned to a pad. That is taken for the caller until its `CallSite` has been read.
    .cfi_def_cfa rsp, 8
    .cfi_restore rsp
    // DW_CFA_val_expression: rip is [rsp] - 5.
    .cfi_escape 0x16, 16, 5, 0x77, 0, 0x06, 0x35, 0x1c
91: mov [rsp - 24], rax
    mov [rsp - 32], rcx
    luge_save_flags -16
    sub qword ptr [rsp], 5
    .cfi_offset rip, -8
    lea rsp, [rsp - 128]
    .cfi_def_cfa_offset 136
    mov rax, [rsp + 128]
    luge_site_of_pad
    mov rax, [rcx + {site_owner_offset}]
    lea eax, [rsp + rax + 120]
    mov [rsp + 4], eax
    mov rax, [rcx + {site_return_address}]
    mov [rsp + 128], rax
    mov rcx, [rcx + {site_layout}]
    mov [rsp + 8], rcx
    mov eax, [rcx + {layout_key}]
    mov [rsp], eax
    cmp byte ptr [rcx + {layout_has_values}], 0
    jmp 41b
    .cfi_endproc
    .org {start} + {bytes}, 0xcc
  .irp name, hash, claim_call, save_flags, restore_flags, leave_if_same_call, way, describe_call, site_of_pad, describe_site_of_pad
    .purgem luge_\name
  .endr
