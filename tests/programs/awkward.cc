// What programs do that a tracer of imports must survive. Its first argument says which.
// With -DLIBRARY it is a library for it, with XRay's sleds.
#include <atomic>
#include <cassert>
#include <cerrno>
#include <csetjmp>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <luge.h>
#include <new>
#include <string>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <thread>
#include <ucontext.h>
#include <unistd.h>

#ifdef LIBRARY
extern "C" {
[[clang::xray_always_instrument, gnu::noinline, gnu::visibility("hidden")]] int inner(int us) { return usleep(us) + 1; }
[[clang::xray_never_instrument]] int outer(int us) { return inner(us); }
}
#else
extern "C" int outer(int us);

// Two coroutines take turns on one stack, and each stops inside an import at the same address.
namespace copied {
char stack[1 << 16], kept[2][sizeof stack];
ucontext_t home, contexts[2];
int current;
std::string order;

int yields(const void *, const void *) { return swapcontext(&contexts[current], &home); }
template <char name> void runs() {
    int pair[2] = {};
    qsort(pair, 2, sizeof(int), yields);
    order += name;
}
void check() {
    for (current = 0; current < 2; current++) {
        getcontext(&contexts[current]);
        contexts[current].uc_stack = {stack, 0, sizeof stack}, contexts[current].uc_link = &home;
        makecontext(&contexts[current], current ? runs<'b'> : runs<'a'>, 0);
        swapcontext(&home, &contexts[current]);
        memcpy(kept[current], stack, sizeof stack);
    }
    for (current = 0; current < 2; current++) {
        memcpy(stack, kept[current], sizeof stack);
        swapcontext(&home, &contexts[current]);
    }
    assert(order == "ab");
}
}

// The child maps memory where its parent had logs of switches, and its last destructor uses that.
char *pages[64];
[[gnu::destructor]] void touches() {
    for (char *page : pages) if (page) page[0] = page[(64 << 10) - 1] = 1;
}

void forks() {
    static std::atomic<int> stage;
    std::thread holder([] {
        dl_iterate_phdr([](dl_phdr_info *, size_t, void *) { stage = 1; while (stage < 2) usleep(100); return 1; }, nullptr);
    });
    while (stage < 1) usleep(100);
    if (fork() == 0) {
        alarm(60);
        for (char *&page : pages) page = (char *)mmap(nullptr, 64 << 10, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        exit(0);
    }
    stage = 2, holder.join();
    int status;
    assert(wait(&status) > 0 && status == 0);
}

// Luge asks the kernel whether it may read a string. Here each answer takes 100 ms.
void asks_slowly() {
    static int asked;
    struct sigaction action = {};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int, siginfo_t *, void *context) {
        asked++, usleep(100000);
#ifdef __x86_64__
        ((ucontext_t *)context)->uc_mcontext.gregs[REG_RAX] = -EINVAL;
#else
        ((ucontext_t *)context)->uc_mcontext.regs[0] = -EINVAL;
#endif
    };
    sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_ABS, offsetof(seccomp_data, nr)), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_rt_sigprocmask, 0, 3),
        BPF_STMT(BPF_LD | BPF_ABS, offsetof(seccomp_data, args)), BPF_JUMP(BPF_JMP | BPF_JEQ, ~0u, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_TRAP), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    sock_fprog filter = {std::size(rules), rules};
    assert(!sigaction(SIGSYS, &action, nullptr) && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
    for (int left = 3; left; left--) assert(access("/", F_OK) == 0);
    assert(asked >= 3);
}

// No traced call may become a cancellation point: neither a thread's first, nor one that waits for a buffer.
void is_cancelled() {
    static int calls;
    pthread_t thread;
    pthread_create(&thread, nullptr, [](void *nothing) {
        pthread_cancel(pthread_self());
        for (; calls < 100000; calls++) rand();
        return pthread_testcancel(), nothing;
    }, nullptr);
    void *result;
    assert(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED && calls == 100000);
}

int main(int, char **words) {
    std::string what = words[1];
    if (what == "copies") copied::check();
    if (what == "forks") forks();
    if (what == "asks") asks_slowly();
    if (what == "cancels") is_cancelled();
    if (what == "tail") return outer(20000) - 1;
    // Their first traced call is the C library's own, after their destructors.
    for (int left = 1000; what == "threads" && left; left--) {
        pthread_t thread;
        pthread_create(&thread, nullptr, [](void *nothing) { return nothing; }, nullptr);
        pthread_join(thread, nullptr);
        usleep(100);
    }
    // One operator jumps to the other, which throws.
    for (int left = 100; what == "throws" && left; left--) {
        try { return !operator new[](what.size() << 59); } catch (const std::bad_alloc &) {}
    }
    // Each leaves a record behind, which has another value of a register.
    for (long left = 50000; what == "jumps" && left; left--) {
        static jmp_buf place;
        static long kept;
        kept = left;
        if (!_setjmp(place)) asm volatile("call _longjmp@PLT" : : "D"(place), "S"(1), "b"(kept) : "memory");
        left = kept;
    }
    // Their lengths bring each block's end to another place in a call.
    for (int left = 20000; what == "compares" && left; left--) {
        std::string text(100 + left % 28, 'a');
        assert(strcoll(text.c_str(), text.c_str() + 1) > 0);
    }
    if (what == "moves") {
        auto other = (int (*)(int))dlsym(dlopen("./libother.so", RTLD_NOW), "outer");
        std::string options = std::string("output=") + getcwd(nullptr, 0) + "/trace.luge";
        assert(chdir("/") == 0 && luge_start(options.c_str()) == 0);
        other(1);
    }
}
#endif
