// Functions that start with a loop, and so have the entry sled inside it. `main` calls each 100 times.
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>
#define FUNCTION __attribute__((noinline)) void
typedef volatile int *counter;
volatile int sink[8];

FUNCTION counts_down(counter left) { while (--*left > 0) {} }
FUNCTION two_edges(counter left) {
    for (;;) {
        if (--*left & 1) continue;
        if (*left <= 0) return;
        sink[0] = 1;
    }
}
FUNCTION then_jumps(counter left) { while (--*left > 0) {} two_edges(left); }

// Real tail calls through each other's start: 500 calls of each.
FUNCTION pong(counter left);
FUNCTION ping(counter left) { if (--*left > 0) pong(left); }
FUNCTION pong(counter left) { if (--*left > 0) ping(left); }

// Its arms jump back, and its table does not.
FUNCTION switches(counter left) {
    for (;;) switch (--*left) {
        case 0: return;
        case 1: sink[1] = 1; break;
        case 2: sink[2] = 5; break;
        case 3: sink[3]++; break;
        case 4: sink[4]--; break;
        case 5: sink[5] ^= 3; break;
        default: sink[6] = 0;
    }
}

// Without PIC, its table leads straight back to the sled.
FUNCTION table_leads_back(counter left) {
    for (;;) switch (--*left) {
        case 0: return;
        case -1: sink[1] = 1; return;
        case -2: sink[2] = 5; return;
        case -3: sink[3]++; return;
        case -4: sink[4]--; return;
        case -5: sink[5] ^= 3; return;
        case -7: sink[6] = 9; return;
    }
}

// Loops of 64 lengths in a row, some of whose jumps change in two bytes.
#define LONG(n) FUNCTION long_##n(counter left) { do __asm__ volatile(".rept 0" #n " + 200\nnop\n.endr"); while (--*left > 0); }
#define EIGHT(each, n) each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7)
#define ALL(each) EIGHT(each, 0) EIGHT(each, 1) EIGHT(each, 2) EIGHT(each, 3) EIGHT(each, 4) EIGHT(each, 5) EIGHT(each, 6) EIGHT(each, 7)
ALL(LONG)

#define NAME(n) long_##n,
void (*volatile functions[])(counter) = {counts_down, then_jumps, ping, switches, table_leads_back, ALL(NAME)};

__attribute__((xray_never_instrument)) void *idles(void *nothing) { return pause(), nothing; }

// With an argument, it starts the recording itself, beside another thread.
__attribute__((xray_never_instrument)) int main(int count, char **options) {
    if (count > 1) {
        pthread_t thread;
        int (*luge_start)(const char *) = dlsym(RTLD_DEFAULT, "luge_start");
        assert(pthread_create(&thread, NULL, idles, NULL) == 0 && luge_start(options[1]) == 0);
    }
    for (unsigned at = 0; at < sizeof functions / sizeof *functions; at++) {
        for (int call = 0; call < 100; call++) {
            volatile int left = 10;
            functions[at](&left);
            assert(left == (functions[at] == then_jumps ? -2 : 0));
        }
    }
}
