// Loads the library in its argument, and then calls `getppid` on a new thread. Its `malloc` makes a traced call
// from deep in the stack, and aborts where a real one would wait for its own lock.
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

void *__libc_malloc(size_t);

static __thread volatile int is_allocating;

__attribute__((noinline)) static void work_with_buffer(void) {
    volatile char buffer[20000];
    buffer[0] = getuid();
}

void *malloc(size_t bytes) {
    if (is_allocating++) abort();
    work_with_buffer();
    is_allocating = 0;
    return __libc_malloc(bytes);
}

static void *work(void *nothing) {
    for (int call = 0; call < 10; call++) getppid();
    return 0;
}

int main(int count, char **arguments) {
    pthread_t thread;
    return !dlopen(arguments[1], RTLD_NOW) || pthread_create(&thread, 0, work, 0) || pthread_join(thread, 0);
}
