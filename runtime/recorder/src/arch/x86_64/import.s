// Makes the call of an import, between a traced entry and exit. `trampoline.rs` supplies the names in
// braces.
//
// Nobody knows how many arguments lie on the stack, so they stay where they are, and our return
// address takes the place of the program's. That waits in a `Call`, which rbx leads to meanwhile.
// Every other register reaches the function as the program left it: some PLTs use even r11.
//
// An exception or a `longjmp` leaves its `Call` taken, and so does a coroutine whose stack is copied
// away and will come back. Nothing tells the two apart, so a `Call` is never taken back. A call that
// finds none returns to a *pad* instead, which stands for a `CallSite`. That is shared by all calls from
// one place and never changes, so it has nothing to give back.
//
// S is the address of the return address. The stub has pushed its link, so rsp starts at S-8.

// Turns a hash in ecx into the address of a `Call` in that half of the table.
.macro luge_find_call half
    imul ecx, ecx, {multiplier}
    shr ecx, 32 - {call_bits}
    shl ecx, 6
    lea rax, [rip + {calls} + (\half << {call_bits} << 6)]
    add rcx, rax
.endm

.macro luge_claim_call
    xor eax, eax
    lock cmpxchg [rcx + {call_owner}], rdx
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

    .cfi_startproc
    .cfi_def_cfa_offset 16
    endbr64
    mov [rsp - 16], rax
    mov [rsp - 24], rcx
    mov [rsp - 32], rdx
    fnstcw [rsp - 8]
    test byte ptr [rsp - 7], {own_mark} >> 8
    jnz 81f
    // The program may have kept a pointer to the stub since it was traced.
    mov rax, [rsp]
    mov rax, [rax + {link_argument}]
    mov eax, [rax + {layout_key}]
    mov [rsp - 40], rax
    shr eax, {id_shift}
    lea rcx, [rip + {plans}]
    cmp byte ptr [rcx + rax], 0
    je 8f

    // rdx: the call's owner.
    lea rdx, [rsp + 7]
    mov rax, [rsp + 8]
    lea rcx, [rip + {start} + {bytes}]
    sub rcx, rax
    cmp rcx, {bytes}
    jbe 5f
2:  mov [rsp - 48], rax
    mov ecx, edx
    luge_find_call 0
    lea rax, [rdx + 1]
    cmp rax, [rcx + {call_owner}]
    jne 63f
    mov [rcx + {call_owner}], rdx

3:  mov rax, [rsp + 8]
    mov [rcx + {call_return_address}], rax
    mov [rcx + {call_rbx}], rbx
    mov rbx, rcx
    // DW_CFA_expression: rbx is at [rbx + call_rbx].
    .cfi_escape 0x10, 3, 2, 0x73, {call_rbx}
    mov rax, [rsp - 40]
    shl rdx, 32
    or rax, rdx
    mov [rbx + {call_key}], rax
    mov rax, [rsp - 48]
    mov [rbx + {call_caller}], rax
    mov rcx, [rsp]
    mov rax, [rcx + {link_target}]
    mov [rbx + {call_target}], rax
    mov rax, [rcx + {link_argument}]
    mov [rbx + {call_layout}], rax
    cmp byte ptr [rax + {layout_has_floats}], 0
    mov rax, [rsp - 16]
    mov rcx, [rsp - 24]
    mov rdx, [rsp - 32]
    // The rest of a `SavedRegisters`.
    lea rsp, [rsp - 64]
    .cfi_def_cfa_offset 80
    jne 32f
    .cfi_remember_state
31: push r9
    .cfi_adjust_cfa_offset 8
    push r8
    .cfi_adjust_cfa_offset 8
    push [rbx + {call_caller}]
    .cfi_adjust_cfa_offset 8
    push [rbx + {call_layout}]
    .cfi_adjust_cfa_offset 8
    push [rbx + {call_key}]
    .cfi_adjust_cfa_offset 8
    call {enter}
    add rsp, 120
    // Unwinders tell frames apart by their CFA, and this one takes no stack. So its CFA is made up:
    // the owner plus 17. The stack pointer then needs a rule of its own, which is that it stays.
    .cfi_escape 0x0f, 5, 0x73, {call_owner}, 0x06, 0x23, 17
    .cfi_escape 0x16, 7, 2, 0x77, 0
    .cfi_escape 0x10, 16, 2, 0x73, {call_return_address}
    call [rbx + {call_target}]

4:  push [rbx + {call_return_address}]
    .cfi_def_cfa rsp, 8
    .cfi_restore rsp
    .cfi_offset rip, -8
    sub rsp, 88
    .cfi_adjust_cfa_offset 88
    movq [rsp + 24], xmm0
    push [rbx + {call_layout}]
    .cfi_adjust_cfa_offset 8
    push [rbx + {call_key}]
    .cfi_adjust_cfa_offset 8
    call {exit}
    add rsp, 104
    .cfi_def_cfa_offset 8
    push [rbx + {call_rbx}]
    .cfi_def_cfa_offset 16
    .cfi_offset rbx, -16
    push [rbx + {call_next_owner}]
    .cfi_def_cfa_offset 24
    pop [rbx + {call_owner}]
    .cfi_def_cfa_offset 16
    pop rbx
    .cfi_def_cfa_offset 8
    .cfi_restore rbx
    ret

    .cfi_restore_state
    .cfi_def_cfa_offset 80
32: .irp number, 0, 1, 2, 3, 4, 5, 6, 7
      movq [rsp + 8 * \number], xmm\number
    .endr
    jmp 31b
    .cfi_def_cfa_offset 16
    .cfi_restore rbx

    // One import has jumped to another, and its call is still open at this S. If both are the same
    // function, the first was only a PLT.
5:  lea rcx, [rip + 4b]
    cmp rax, rcx
    jne 52f
    mov eax, [rsp - 40]
    cmp eax, [rbx + {call_key}]
    je 8f
    mov rdx, [rbx + {call_owner}]
    mov rax, [rbx + {call_caller}]
51: sub rdx, 2
    lea rcx, [rsp + 1]
    cmp rdx, rcx
    jae 2b
    jmp 7f
52: luge_site_of_pad
    mov rax, [rcx + {site_link}]
    mov rax, [rax + {link_argument}]
    mov eax, [rax + {layout_key}]
    cmp eax, [rsp - 40]
    je 8f
    mov rdx, [rcx + {site_owner_offset}]
    add rdx, rsp
    mov rax, [rcx + {site_caller}]
    jmp 51b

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
    mov byte ptr [rsp - 8], {probes}
    mov ecx, edx
    rol ecx, 13
    luge_find_call 1
61: luge_claim_call
    je 3b
    cmp rax, rdx
    je 70f
    add rcx, 64
    dec byte ptr [rsp - 8]
    jnz 61b

    // Find the `CallSite`, or make it. Its owner's offset claims it, and its return address publishes it.
70: mov [rsp - 100], edx
    sub rdx, rsp
    mov byte ptr [rsp - 8], {probes}
    mov ecx, [rsp]
    add ecx, [rsp - 48]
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
    mov rax, [rsp]
    cmp rax, [rcx + {site_link}]
    jne 72f
    mov rax, [rsp - 48]
    cmp rax, [rcx + {site_caller}]
    je 74f
72: add rcx, 40
    dec byte ptr [rsp - 8]
    jnz 71b
    // With no pad the call is still counted, but its end is guessed.
    jmp 75f
73: lock cmpxchg [rcx + {site_owner_offset}], rdx
    jne 72b
    mov rax, [rsp]
    mov [rcx + {site_link}], rax
    mov rax, [rsp - 48]
    mov [rcx + {site_caller}], rax
    mov rax, [rsp + 8]
    mov [rcx + {site_return_address}], rax
74: lea rax, [rip + {call_sites}]
    sub rcx, rax
    shr rcx, 3
    lea rax, [rip + 90f - 5]
    sub rax, rcx
    mov [rsp + 8], rax

    // A `SavedRegisters`, whose stack pointer is in place already. Then on to the function.
75: mov [rsp - 72], r9
    mov [rsp - 80], r8
    mov rax, [rsp - 48]
    mov [rsp - 88], rax
    mov rax, [rsp]
    mov rax, [rax + {link_argument}]
    mov [rsp - 96], rax
    mov eax, [rsp - 40]
    mov [rsp - 104], eax
    mov rax, [rsp - 16]
    mov rcx, [rsp - 24]
    mov rdx, [rsp - 32]
    sub rsp, 104
    .cfi_def_cfa_offset 120
    .irp number, 0, 1, 2, 3, 4, 5, 6, 7
      movq [rsp + 40 + 8 * \number], xmm\number
    .endr
    call {enter}
    add rsp, 104
    .cfi_def_cfa_offset 16
    mov [rsp - 16], rax
    mov [rsp - 24], rcx
    mov [rsp - 32], rdx
    jmp 8f

    // The call is luge's own.
81: mov rax, [rsp]
    mov rax, [rax + {link_argument}]
    cmp byte ptr [rax + {layout_is_of_allocator}], 0
    je 8f
    mov rax, [rip + {own_allocations}@GOTPCREL]
    lock inc qword ptr [rax]
    jmp 8f

    // Too many imports have jumped to one another.
7:  mov rax, [rip + {lost}@GOTPCREL]
    lock add qword ptr [rax], 2
    lock add qword ptr [rip + {query_losses} + {lost_of_imports}], 2

    // Jump to the function.
8:  mov rax, [rsp]
    mov rax, [rax + {link_target}]
    mov [rsp], rax
    mov rax, [rsp - 16]
    mov rcx, [rsp - 24]
    mov rdx, [rsp - 32]
    add rsp, 8
    .cfi_def_cfa_offset 8
    jmp [rsp - 8]

    // The pads' frames are made up as the one above is. An unwinder looks at the byte before a pad.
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
91: sub qword ptr [rsp], 5
    .cfi_offset rip, -8
    sub rsp, 104
    .cfi_def_cfa_offset 112
    movq [rsp + 40], xmm0
    mov [rsp + 48], rax
    mov [rsp + 56], rcx
    mov rax, [rsp + 104]
    luge_site_of_pad
    mov rax, [rcx + {site_link}]
    mov rax, [rax + {link_argument}]
    mov [rsp + 8], rax
    mov eax, [rax + {layout_key}]
    mov [rsp], eax
    mov rax, [rcx + {site_owner_offset}]
    lea eax, [rsp + rax + 96]
    mov [rsp + 4], eax
    mov rax, [rcx + {site_return_address}]
    mov [rsp + 104], rax
    mov rax, [rsp + 48]
    mov rcx, [rsp + 56]
    call {exit}
    add rsp, 104
    .cfi_def_cfa_offset 8
    ret
    .cfi_endproc
    .org {start} + {bytes}, 0xcc
    .purgem luge_find_call
    .purgem luge_claim_call
    .purgem luge_site_of_pad
    .purgem luge_describe_site_of_pad
