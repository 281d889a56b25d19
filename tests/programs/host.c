// Calls the library: linked in, or loaded from the path that it is given. It ends by
// pthread_exit, which leaves the process running for as long as any thread is.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#ifdef LINKED
unsigned library_work(unsigned n);
#endif

int main(int count, char **arguments) {
#ifndef LINKED
    void *library = dlopen(arguments[count - 1], RTLD_NOW);
    unsigned (*library_work)(unsigned) = dlsym(library, "library_work");
#endif
    printf("%u\n", library_work(4));
#ifndef LINKED
    dlclose(library);
#endif
    pthread_exit(0);
}
