// Loads the library in its argument. After a line of input, a thread that has had no traced call makes the C
// library's allocator call `mmap` while it holds its lock.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// In a program that is not position-independent, this makes `malloc` seem to lie in the program.
void *(*volatile allocate)(size_t);

static void *work(void *nothing) {
    allocate = malloc;
    allocate(1);
    puts("ready");
    fflush(stdout);
    for (char byte; read(0, &byte, 1) > 0 && byte != '\n';) {}
    alarm(60);
    allocate(1 << 20);
    getppid();
    puts("done");
    fflush(stdout);
    for (char byte; read(0, &byte, 1) > 0;) {}
    return 0;
}

int main(int count, char **arguments) {
    pthread_t thread;
    return !dlopen(arguments[1], RTLD_NOW) || pthread_create(&thread, 0, work, 0) || pthread_join(thread, 0);
}
