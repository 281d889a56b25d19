// Finds memory for a new thread's state, as `mapping.rs` lays it out. `attach.rs` supplies the
// names in braces.
//
// rbx: the offset of the thread-local word. r12: the supply. r13: how many tries are left.

    .cfi_startproc
    cmp byte ptr [rip + {shared} + {wants_events}], 0
    je 4f
    cmp qword ptr fs:[rcx], {untraced}
    je 4f
    // By the table, as a Rust `dylib` may export these.
    mov rax, [rip + {exiting}@GOTPCREL]
    cmp qword ptr [rax], {max_exiting}
    jae 3f
    cmp qword ptr fs:[rcx], {unbuffered}
    je 3f
  .irp register, rbx, rdx, rsi, rdi, r8, r9, r10, r11, r12, r13
    push \register
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset \register, 0
  .endr
    mov rbx, rcx
    // One instruction, so that a signal handler cannot get in between and attach too.
    mov eax, {new}
    mov edx, {unbuffered}
    cmpxchg fs:[rbx], rdx
    jne 2f

    // The state of a thread that has ended.
    mov r12, [rip + {supply}@GOTPCREL]
    mov r13d, {spare_count}
6:  cmp qword ptr [r12 + r13 * 8 + {spares} - 8], 0
    je 7f
    xor eax, eax
    xchg rax, [r12 + r13 * 8 + {spares} - 8]
    test rax, rax
    jnz 5f
7:  dec r13d
    jnz 6b

    // New memory, unless luge has used up its share of the process's limits.
    mov rax, [rip + {share}@GOTPCREL]
    mov rdx, [rax + {charged}]
    cmp rdx, [rax + {allowed}]
    jae 2f
    mov edx, {protection}
    mov r10d, {flags}
    or r8, -1
    xor r9d, r9d
    cmp qword ptr [r12 + {first_plot}], 0
    je 9f

    // The next plot that is free. For one that is taken, the kernel gives another address.
    mov r13d, {most_tries}
    mov esi, {first_bytes}
8:  mov edi, 1
    lock xadd [r12 + {plots_tried}], rdi
    and edi, {plots} - 1
    imul rdi, rdi, {plot_bytes}
    add rdi, [r12 + {first_plot}]
    mov eax, {mmap}
    syscall
    cmp rax, -4095
    jae 2f
    cmp rax, rdi
    je 22f
    mov rdi, rax
    mov eax, {munmap}
    syscall
    dec r13d
    jnz 8b

    // The whole layout, wherever the kernel likes.
9:  xor edi, edi
    mov esi, {whole_bytes}
    mov eax, {mmap}
    syscall
    cmp rax, -4095
    jae 2f
    add rax, {whole_thread_offset}
    mov byte ptr [rax + {is_whole}], 1
    jmp 5f

22: add rax, {first_thread_offset}
5:  mov fs:[rbx], rax
2:  mov rcx, rbx
  .irp register, r13, r12, r11, r10, r9, r8, rdi, rsi, rdx, rbx
    pop \register
    .cfi_adjust_cfa_offset -8
    .cfi_restore \register
  .endr
    cmp qword ptr fs:[rcx], {unbuffered}
    ja 4f
3:  mov rax, [rip + {lost}@GOTPCREL]
    lock inc qword ptr [rax]
4:  mov rcx, fs:[rcx]
    ret
    .cfi_endproc
