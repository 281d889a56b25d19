// Functions that are hard to probe, in a program that knows nothing of luge. It prints what they compute.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
#define FUNCTION(name, body) \
    __asm__(".text\n.p2align 4\n.globl " #name "\n.type " #name ", @function\n" #name ":\n.cfi_startproc\n" body \
            "\n.cfi_endproc\n.size " #name ", . - " #name)

#ifdef __x86_64__
// Takes and gives a value in rbx and in the carry flag.
FUNCTION(odd_convention, "adc $0, %rbx\nadd %rbx, %rbx\nret");
FUNCTION(call_oddly, "push %rbx\n.cfi_adjust_cfa_offset 8\nmov %rdi, %rbx\nstc\ncall odd_convention\nadc $0, %rbx\n"
                     "mov %rbx, %rax\npop %rbx\n.cfi_adjust_cfa_offset -8\nret");
// Another function jumps to its second instruction.
FUNCTION(entered_sideways, "push %rax\n.cfi_adjust_cfa_offset 8\n1: lea 1(%rdi), %rax\npop %rcx\n.cfi_adjust_cfa_offset -8\nret");
FUNCTION(enter_sideways, "add $100000, %rdi\npush %rax\n.cfi_adjust_cfa_offset 8\njmp 1b");
// Its loop begins at its entry, and keeps a sum below the stack pointer.
FUNCTION(red_zone_loop, "2: add %rdi, -16(%rsp)\ndec %rdi\njnz 2b\nmov -16(%rsp), %rax\nret");
// The jump can replace only a call, a conditional jump, or a lone `ret` and its padding.
FUNCTION(starts_with_call, "push %rax\n.cfi_adjust_cfa_offset 8\ncall frames\npop %rcx\n.cfi_adjust_cfa_offset -8\nret");
FUNCTION(only_returns, "ret\n.p2align 4");
// The first is called anew from code that has no symbol. The second only loops.
FUNCTION(reentered, "sub $1, %rdi\njnz 3f\nret");
__asm__(".p2align 4\n.cfi_startproc\n3: jmp reentered\n.cfi_endproc");
FUNCTION(loops_to_entry, "4: {disp32} lea -1(%rdi), %rdi\ntest %rdi, %rdi\njnz 4b\nret");
FUNCTION(loops_and_reenters, "5: {disp32} lea -1(%rdi), %rdi\ntest $1, %dil\njnz 5b\njmp jumps_back");
FUNCTION(jumps_back, "test %rdi, %rdi\njnz loops_and_reenters\nret");
#else
#define PUSH(pair) "stp " pair ", [sp, -16]!\n.cfi_def_cfa_offset 16\n.cfi_offset x30, -8\n"
#define POP(pair) "ldp " pair ", [sp], 16\n.cfi_def_cfa_offset 0\n.cfi_restore x30\n"
// Takes and gives a value in x19, in x15 and in the carry flag.
FUNCTION(odd_convention, "adc x19, x19, x15\nadds x19, x19, x19\nret");
FUNCTION(call_oddly, PUSH("x19, x30") "mov x19, x0\nmov x15, 5\ncmp x0, x0\nbl odd_convention\nadc x0, x19, x15\n" POP("x19, x30") "ret");
// The first instructions of these two name addresses by their distance. The second function jumps into the first.
FUNCTION(entered_sideways, "ldr x1, 6f\n1: add x0, x0, x1\nret\n6: .quad 77");
FUNCTION(enter_sideways, "adr x1, 6b\nldr x1, [x1]\nb 1b");
// It signs its return address, which must be undone before the trampoline.
FUNCTION(starts_with_call, "paciasp\n.cfi_negate_ra_state\n" PUSH("x29, x30") "bl frames\n" POP("x29, x30") "autiasp\n.cfi_negate_ra_state\nret");
FUNCTION(only_returns, "ret");
// These work in their caller's frame, as the pieces do that LLVM outlines.
FUNCTION(borrows_frame, "ldr x0, [x29, 8]\nret");
FUNCTION(OUTLINED_FUNCTION_0, "add x0, x0, x17\nret");
FUNCTION(OUTLINED_FUNCTION_1, POP("x29, x30") "ret");
FUNCTION(jumps_to_borrower, "b borrows_frame");
// This one has a frame of its own, which an outlined piece takes down.
FUNCTION(shares_epilogue, PUSH("x29, x30") "b OUTLINED_FUNCTION_1");
// The first is called anew from code that has no symbol. The second only loops.
FUNCTION(reentered, "subs x0, x0, 1\nb.ne 3f\nret");
__asm__(".p2align 4\n.cfi_startproc\n3: b reentered\n.cfi_endproc");
FUNCTION(loops_to_entry, "bti c\n4: cbz x0, 7f\nsub x0, x0, 1\nb 4b\n7: ret");
FUNCTION(loops_and_reenters, "5: sub x0, x0, 1\ntbnz x0, 0, 5b\nb jumps_back");
FUNCTION(jumps_back, "cbnz x0, loops_and_reenters\nret");
#endif
long call_oddly(long), entered_sideways(long), enter_sideways(long), starts_with_call(void);
void only_returns(void), reentered(long), loops_to_entry(long);

KEPT void *return_address(void) { return __builtin_return_address(0); }
KEPT void *jumps_to_return_address(void) { return return_address(); }
KEPT void *jumps_to_dlsym(const char *name) { return dlsym(RTLD_NEXT, name); }

static const char *name_at(void *address) {
    Dl_info found;
    return dladdr(address, &found) && found.dli_sname ? found.dli_sname : "";
}

// Whether a backtrace reaches `main`.
KEPT long frames(void) {
    void *all[64];
    for (int at = backtrace(all, 64); at-- > 0;)
        if (!strcmp(name_at(all[at]), "main")) return 1;
    return 0;
}

KEPT long pong(long n);
KEPT long ping(long n) { return n ? pong(n - 1) : frames(); }
KEPT long pong(long n) { return n ? ping(n - 1) : frames(); }

KEPT double many(int a, int b, int c, int d, int e, int f, int g, double x, long double y, ...) {
    va_list rest;
    va_start(rest, y);
    double last = va_arg(rest, double);
    va_end(rest);
    return a + b + c + d + e + f + g + x + y + last;
}

KEPT int described(const char *text, int number) { return strlen(text) + number; }

KEPT int choose(int n) {
    switch (n % 7) {
        case 0: return described("a", n);
        case 1: return n * 3;
        case 2: return ping(1) + 4;
        case 3: return n ^ 5;
        case 4: return getpid() > 0;
        default: return -1;
    }
}

static jmp_buf landing;
KEPT void dive(int depth) { depth ? dive(depth - 1) : longjmp(landing, 1); __asm__ volatile(""); }
KEPT int jump_out(int depth) { return setjmp(landing) ? depth : (dive(depth), -1); }

static volatile sig_atomic_t signalled;
KEPT void on_signal(int number) { signalled += frames() * number; }

KEPT void clean_up(void *flag) { *(int *)flag = 1; }
KEPT void sleep_for_good(void) { for (;;) pause(); }
KEPT void *cancelled(void *flag) {
    pthread_cleanup_push(clean_up, flag);
    sleep_for_good();
    pthread_cleanup_pop(0);
    return 0;
}

static ucontext_t outer, inner;
KEPT void yield(void) { swapcontext(&inner, &outer); __asm__ volatile(""); }
KEPT void coroutine(void) { for (int turn = 0; turn < 3; turn++) yield(); }

KEPT int spawn(int with_vfork) {
    int status, child = with_vfork ? vfork() : fork();
    if (!child) _exit(choose(1));
    waitpid(child, &status, 0);
    return WEXITSTATUS(status);
}

int main(void) {
    long sum = 0;
    for (int n = 0; n < 7000; n++) sum += choose(n), only_returns();
    reentered(30), loops_to_entry(30);
    printf("%ld %ld %ld\n", sum, ping(1001), starts_with_call());
    printf("%ld %ld %ld\n", call_oddly(1L << 63 | 20), entered_sideways(1), enter_sideways(1));
    printf("%s %s\n", name_at(return_address()), name_at(jumps_to_return_address()));
    printf("%d %g\n", jumps_to_dlsym("abs") == dlsym(RTLD_NEXT, "abs"), many(1, 2, 3, 4, 5, 6, 7, 0.5, 0.25L, 0.125));
    for (int depth = sum = 0; depth < 50; depth++) sum += jump_out(depth) + ping(3);
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
    int is_clean = 0;
    pthread_t thread;
    pthread_create(&thread, 0, cancelled, &is_clean);
    usleep(20000);
    pthread_cancel(thread);
    pthread_join(thread, 0);
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = malloc(1 << 18), .ss_size = 1 << 18};
    inner.uc_link = &outer;
    makecontext(&inner, coroutine, 0);
    for (int turn = 0; turn < 4; turn++) swapcontext(&outer, &inner);
    printf("%ld %d %d %d %d\n", sum, signalled, is_clean, spawn(0), spawn(1));
}
