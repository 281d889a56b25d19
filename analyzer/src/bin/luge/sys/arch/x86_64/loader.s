// The code that `--attach` copies into a process. It needs no relocation, and a `LoaderData` follows it.
//
// A thread of the program is sent here. The address to go on at and its mask of signals are pushed below its red zone.
// It starts a new thread, and then makes the *last call*, at which the tracer puts it back as it was found.
// If the tracer has died, the thread goes back by itself.

    .pushsection .rodata.luge_loader, "a"
    .balign 8
    .globl luge_loader_start, luge_loader_end
    .hidden luge_loader_start, luge_loader_end
luge_loader_start:
    pushfq
    .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbx, rbp
      push \register
    .endr
    mov rbp, rsp
    cld
    // The new thread inherits this mask, and so takes none of the program's signals.
    push [rip + 9f + {blocked_signals}]
    xor edi, edi
    call 5f
    // If the tracer has set that mask already, the thread's own is the one on the stack.
    mov rax, [rbp - 8]
    cmp rax, [rip + 9f + {blocked_signals}]
    cmove rax, [rbp + 13 * 8]
    mov [rbp - 8], rax

    sub rsp, 4096
    and rsp, -64
    // `xrstor` faults unless the area's header began as zeros.
    lea rdi, [rsp + 512]
    xor eax, eax
    mov ecx, 8
    rep stosq
    mov eax, {saved_state}
    xor edx, edx
    xsave64 [rsp]
    call [rip + 9f + {errno_location}]
    mov rbx, rax
    mov eax, [rbx]
    push rax
    push rax
    mov rdi, rsp
    xor esi, esi
    lea rdx, [rip + 6f]
    call [rip + 9f + {pthread_create}]
    test eax, eax
    jnz 2f
    mov rdi, [rsp]
    call [rip + 9f + {pthread_detach}]
2:  pop rax
    pop rax
    mov [rbx], eax
    mov eax, {saved_state}
    xor edx, edx
    xrstor64 [rsp]

    lea rsp, [rbp - 8]
    mov rdi, [rsp]
    mov esi, {mark}
    mov eax, {last_call}
    syscall
    mov edi, {set_mask}
    call 5f
    pop rax
    .irp register, rbp, rbx, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
      pop \register
    .endr
    popfq
    ret 136

    // Changes the mask of signals by the word below rbp, as edi says, and leaves the earlier mask there.
5:  lea rsi, [rbp - 8]
    mov rdx, rsi
    mov r10d, 8
    mov eax, {rt_sigprocmask}
    syscall
    ret

    // The new thread, which may wait for the loader's lock without holding the program up.
6:  push rbx
    lea rdi, [rip + 9f + {path}]
    mov esi, {bind_now}
    call [rip + 9f + {dlopen}]
    mov rbx, rax
    lea rsi, [rip + 9f + {listen_symbol}]
    mov rdi, rax
    test rax, rax
    jz 7f
    call [rip + 9f + {dlsym}]
    test rax, rax
    jz 7f
    call rax
    test eax, eax
    jz 4f
    lea rsi, [rip + 9f + {error_symbol}]
    mov rdi, rbx
    call [rip + 9f + {dlsym}]
    call rax
    jmp 8f
7:  call [rip + 9f + {dlerror}]
    // Wait a moment, with the error's text in an unused argument, where `/proc` shows it.
8:  mov r8, rax
    mov r10d, {mark}
    xor edi, edi
    xor esi, esi
    mov edx, 500
    mov eax, {failure_call}
    syscall
4:  pop rbx
    ret
    .balign 8
9:
luge_loader_end:
    .popsection
