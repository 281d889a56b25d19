// The code that `--attach` copies into a process. It needs no relocation, and a `LoaderData` follows it.
//
// A thread of the program is sent here, with its state on top of its stack in the frame of a signal. It starts a new
// thread, and then makes the *last call*, at which the tracer may put it back as it was found. Otherwise, as when
// the tracer has died, it goes back by returning from that signal.

    .pushsection .rodata.luge_loader, "a"
    .balign 8
    .globl luge_loader_start, luge_loader_end
    .hidden luge_loader_start, luge_loader_end
luge_loader_start:
    adr x19, 9f
    // The new thread inherits this mask, and so takes none of the program's signals.
    mov x0, {set_mask}
    add x1, x19, {blocked_signals}
    mov x2, 0
    mov x3, 8
    mov x8, {rt_sigprocmask}
    svc 0

    sub sp, sp, 16
    ldr x9, [x19, {errno_location}]
    blr x9
    mov x20, x0
    ldr w21, [x20]
    mov x0, sp
    mov x1, 0
    adr x2, 6f
    ldr x9, [x19, {pthread_create}]
    blr x9
    cbnz w0, 2f
    ldr x0, [sp]
    ldr x9, [x19, {pthread_detach}]
    blr x9
2:  str w21, [x20]
    add sp, sp, 16

    ldr w1, 8f
    mov x8, {last_call}
    svc 0
    mov x8, {rt_sigreturn}
    svc 0

    // The new thread, which may wait for the loader's lock without holding the program up.
6:  bti c
    stp x29, x30, [sp, -48]!
    stp x19, x20, [sp, 16]
    adr x19, 9f
    add x0, x19, {path}
    mov x1, {bind_now}
    ldr x9, [x19, {dlopen}]
    blr x9
    mov x20, x0
    cbz x0, 7f
    add x1, x19, {listen_symbol}
    ldr x9, [x19, {dlsym}]
    blr x9
    cbz x0, 7f
    blr x0
    cbz w0, 4f
    mov x0, x20
    add x1, x19, {error_symbol}
    ldr x9, [x19, {dlsym}]
    blr x9
    b 5f
7:  ldr x0, [x19, {dlerror}]
5:  blr x0
    // Wait half a second, with the error's text in an unused argument, where `/proc` shows it.
    mov x4, x0
    ldr w3, 8f
    mov x9, 0x1dcd0000
    stp xzr, x9, [sp, 32]
    add x0, sp, 32
    mov x1, 0
    mov x8, {failure_call}
    svc 0
4:  ldp x19, x20, [sp, 16]
    ldp x29, x30, [sp], 48
    ret
8:  .long {mark}
    .balign 8
9:
luge_loader_end:
    .popsection
