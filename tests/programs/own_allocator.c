// Loads the library in its first argument, and then calls `request` ten times on a new thread. Its `malloc` calls
// `getuid` from deep in the stack, and aborts where a real one would wait for its own lock.
//
// With "allocate", the thread begins by allocating. With "jump", a signal handler leaves the thread's first `malloc`.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void *__libc_malloc(size_t);

static __thread volatile int is_allocating, is_to_jump;
static sigjmp_buf beginning;

__attribute__((noinline)) void in_allocator(void) {
    volatile char buffer[20000];
    buffer[0] = getuid();
}

void *malloc(size_t bytes) {
    if (is_to_jump) raise(SIGUSR1);
    if (is_allocating++) abort();
    in_allocator();
    is_allocating = 0;
    return __libc_malloc(bytes);
}

static void jump(int signal) { siglongjmp(beginning, 1); }

__attribute__((noinline)) void request(void) { getppid(); }

__attribute__((noinline)) void serve(void) {
    volatile char buffer[20000];
    for (int call = 0; call < 10; call++) {
        request();
        buffer[call] = 0;
    }
}

static void *work(void *how) {
    if (!strcmp(how, "allocate")) {
        void *volatile memory = malloc(1);
    }
    if (!strcmp(how, "jump") && !sigsetjmp(beginning, 1)) {
        is_to_jump = 1;
        request();
        abort();
    }
    is_to_jump = 0;
    serve();
    return 0;
}

int main(int count, char **arguments) {
    pthread_t thread;
    signal(SIGUSR1, jump);
    return !dlopen(arguments[1], RTLD_NOW | RTLD_DEEPBIND) || pthread_create(&thread, 0, work, arguments[2]) || pthread_join(thread, 0);
}
