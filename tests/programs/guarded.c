// With -DLIBRARY, a library whose code the loader guards by BTI. Otherwise a program that calls it through pointers
// while another thread runs, and says whether it is still guarded after each line of input.
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#ifdef LIBRARY
int leaf(int n) { return n + 1; }
int signs(int (*inner)(int), int n) { return 2 * inner(n); }
#else
int leaf(int), signs(int (*)(int), int);

static int is_guarded(void) {
    char line[512];
    int is_library = 0, is_guarded = 0;
    FILE *maps = fopen("/proc/self/smaps", "r");
    while (fgets(line, sizeof line, maps)) {
        if (strstr(line, " r-xp ")) is_library = strstr(line, "libguarded.so") != 0;
        if (is_library && !strncmp(line, "VmFlags:", 8)) is_guarded = strstr(line, " bt ") != 0, is_library = 0;
    }
    return fclose(maps), is_guarded;
}

static void *idle(void *nothing) {
    for (;;) pthread_cond_wait(&(pthread_cond_t)PTHREAD_COND_INITIALIZER, &(pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER);
}

int main(void) {
    pthread_create(&(pthread_t){0}, 0, idle, 0);
    do {
        int (*volatile outer)(int (*)(int), int) = signs;
        printf("%d %d\n", outer(leaf, 20), is_guarded());
        fflush(stdout);
    } while (getchar() != EOF);
}
#endif
