// Makes the call of an import, between a traced entry and exit. `import.rs` supplies the names in
// braces.
//
// Nobody knows how many arguments lie on the stack, so they stay where they are, and our return
// address takes the place of the program's. That waits in a `Call`, which rbx leads to meanwhile.
// Every other register reaches the function as the program left it: some PLTs use even r11.
//
// S is the address of the return address. The stub has pushed its link, so rsp starts at S-8.

    .p2align 6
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

    // rdx: the call's owner, which no other open call has.
    lea rdx, [rsp + 7]
    mov rax, [rsp + 8]
    lea rcx, [rip + 4f]
    cmp rax, rcx
    je 5f
2:  mov [rsp - 48], rax
    imul ecx, edx, {multiplier}
    shr ecx, 32 - {call_bits}
    shl ecx, 6
    lea rax, [rip + {calls}]
    add rcx, rax
    xor eax, eax
    lock cmpxchg [rcx + {call_owner}], rdx
    jne 6f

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
    je 31f
    .irp number, 0, 1, 2, 3, 4, 5, 6, 7
      movq [rsp + 8 * \number], xmm\number
    .endr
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
    // Unwinders tell frames apart by their CFA, and this one takes no stack. So its CFA is made up,
    // and the stack pointer has a rule of its own: DW_CFA_val_expression, rsp is rsp.
    .cfi_def_cfa_offset 8
    .cfi_escape 0x16, 7, 2, 0x77, 0
    .cfi_escape 0x10, 16, 2, 0x73, {call_return_address}
    call [rbx + {call_target}]

4:  push [rbx + {call_return_address}]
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
    mov qword ptr [rbx + {call_owner}], 0
    pop rbx
    .cfi_def_cfa_offset 8
    .cfi_restore rbx
    ret
    .cfi_def_cfa_offset 16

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

    // A call that has this owner was left by unwinding or a `longjmp`. Else try the next few.
6:  mov byte ptr [rsp - 8], {probes}
61: cmp rax, rdx
    je 3b
    dec byte ptr [rsp - 8]
    jz 7f
    add rcx, 64
    xor eax, eax
    lock cmpxchg [rcx + {call_owner}], rdx
    je 3b
    jmp 61b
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
