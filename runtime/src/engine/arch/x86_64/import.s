// Makes the call of an import, between a traced entry and exit. `import.rs` supplies the names in
// braces.
//
// Nobody knows how many arguments lie on the stack, so they stay where they are, and our return
// address takes the place of the program's. That waits in a `Call`, which rbx leads to meanwhile.
// Every other register reaches the function as the program left it: some PLTs use even r11.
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

    .cfi_startproc
    .cfi_def_cfa_offset 16
    endbr64
    mov [rsp - 16], rax
    mov [rsp - 24], rcx
    mov [rsp - 32], rdx
    fnstcw [rsp - 8]
    test byte ptr [rsp - 7], {own_mark} >> 8
    jnz 8f
    // The program may have kept a pointer to the stub since it was traced.
    mov rax, [rsp]
    mov rax, [rax + {link_argument}]
    mov eax, [rax + {described_key}]
    mov [rsp - 40], rax
    shr eax, {id_shift}
    lea rcx, [rip + {plans}]
    cmp byte ptr [rcx + rax], 0
    je 8f

    // rdx: the call's owner.
    lea rdx, [rsp + 7]
    mov rax, [rsp + 8]
    lea rcx, [rip + 4f]
    cmp rax, rcx
    je 5f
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
    mov [rbx + {call_described}], rax
    cmp byte ptr [rax + {described_has_floats}], 0
    mov rax, [rsp - 16]
    mov rcx, [rsp - 24]
    mov rdx, [rsp - 32]
    // The rest of a `Passing`.
    lea rsp, [rsp - 56]
    .cfi_def_cfa_offset 72
    jne 32f
    .cfi_remember_state
31: push r9
    .cfi_adjust_cfa_offset 8
    push r8
    .cfi_adjust_cfa_offset 8
    push [rbx + {call_caller}]
    .cfi_adjust_cfa_offset 8
    push [rbx + {call_described}]
    .cfi_adjust_cfa_offset 8
    push [rbx + {call_key}]
    .cfi_adjust_cfa_offset 8
    call {enter}
    add rsp, 112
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
    push [rbx + {call_described}]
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
    .cfi_def_cfa_offset 72
32: .irp number, 0, 1, 2, 3, 4, 5, 6, 7
      movq [rsp + 8 * \number], xmm\number
    .endr
    jmp 31b
    .cfi_def_cfa_offset 16
    .cfi_restore rbx

    // One import has jumped to another, and its call is still open at this S. If both are the same
    // function, the first was only a PLT.
5:  mov eax, [rsp - 40]
    cmp eax, [rbx + {call_key}]
    je 8f
    mov rdx, [rbx + {call_owner}]
    sub rdx, 2
    mov rax, [rbx + {call_caller}]
    lea rcx, [rsp + 1]
    cmp rdx, rcx
    jae 2b
    jmp 7f

    // A `Call` in the first half is its first owner's for good, so that it takes no locked
    // instruction again. Between calls it holds one more than that.
63: luge_claim_call
    jne 6f
    lea rax, [rdx + 1]
    mov [rcx + {call_next_owner}], rax
    jmp 3b

    // Try a few in the second half. One that has this owner was most likely left by unwinding or a
    // `longjmp`, but may be of a coroutine whose stack is copied away. So it is never taken back. It
    // is shared if it holds just what this call needs, and then for good.
6:  mov byte ptr [rsp - 8], {probes}
    imul ecx, ebx, {multiplier}
    add ecx, [rsp + 8]
    rol ecx, 13
    add ecx, edx
    luge_find_call 1
61: luge_claim_call
    je 3b
    cmp rax, rdx
    jne 62f
    mov rax, [rsp + 8]
    cmp rax, [rcx + {call_return_address}]
    jne 62f
    cmp rbx, [rcx + {call_rbx}]
    jne 62f
    mov eax, [rsp - 40]
    cmp eax, [rcx + {call_key}]
    jne 62f
    mov [rcx + {call_next_owner}], rdx
    jmp 3b
62: add rcx, 64
    dec byte ptr [rsp - 8]
    jnz 61b
7:  mov rax, [rip + {lost}@GOTPCREL]
    lock add qword ptr [rax], 2
    mov rax, [rip + {query_lost}@GOTPCREL]
    lock add qword ptr [rax], 2

    // Untraced.
8:  mov rax, [rsp]
    mov rax, [rax + {link_target}]
    mov [rsp], rax
    mov rax, [rsp - 16]
    mov rcx, [rsp - 24]
    mov rdx, [rsp - 32]
    add rsp, 8
    .cfi_def_cfa_offset 8
    jmp [rsp - 8]
    .cfi_endproc
    .org {start} + {bytes}, 0xcc
    .purgem luge_find_call
    .purgem luge_claim_call
