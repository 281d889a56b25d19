// Calls the library: linked in, or loaded from the path that it is given. It ends by
// pthread_exit, which leaves the process running for as long as any thread is.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#ifdef LINKED
unsigned library_work(unsigned n);
#endif

#ifdef LOADS_IN_THREAD
static void *load(void *path) { return dlopen(path, RTLD_NOW); }
#endif

int main(int count, char **arguments) {
#ifdef LOADS_IN_THREAD
    pthread_t loader;
    pthread_create(&loader, NULL, load, arguments[count - 1]);
    pthread_join(loader, NULL);
    usleep(100000);
#endif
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
