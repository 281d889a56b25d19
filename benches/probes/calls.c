// For each line with a number of calls, prints the nanoseconds of one call of `work` and of two `rdtsc`, and the longest
// gap in nanoseconds that a spinning thread has seen since the last line. That thread runs if there is an argument.
#include <pthread.h>
#include <stdio.h>
#include <time.h>

#define KEPT __attribute__((noipa))
#define TEN(make, name) make(name##0) make(name##1) make(name##2) make(name##3) make(name##4) \
                        make(name##5) make(name##6) make(name##7) make(name##8) make(name##9)
#define ONE(name) KEPT long name(long x) { return x * 1000003 + 1; }
#define TENS(name) ONE(name##0) ONE(name##1) ONE(name##2) ONE(name##3) ONE(name##4) \
                   ONE(name##5) ONE(name##6) ONE(name##7) ONE(name##8) ONE(name##9)
#define HUNDRED(name) TEN(TENS, name)
HUNDRED(many0) HUNDRED(many1) HUNDRED(many2) HUNDRED(many3) HUNDRED(many4)
HUNDRED(many5) HUNDRED(many6) HUNDRED(many7) HUNDRED(many8) HUNDRED(many9)
// A few are not probed, where some word of the file looks like an address inside them.
HUNDRED(many_spare)

KEPT long work(long x) { return x * 1000003 + 1; }

static inline long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static volatile long longest_gap;

static void *spin(void *unused) {
    for (long last = now(), next;; last = next) {
        for (int turn = 0; turn < 1000; turn++) __asm__ volatile("");
        if ((next = now()) - last > longest_gap) longest_gap = next - last;
    }
    return unused;
}

int main(int count, char **arguments) {
    pthread_t thread;
    if (count > 1) pthread_create(&thread, 0, spin, arguments);
    for (long calls, x = 1; scanf("%ld", &calls) == 1; longest_gap = 0) {
        double best = 1e9, floor = 1e9;
        for (int round = 0; round < 100 && calls; round++) {
            long began = now();
            for (long call = 0; call < calls; call++) x = work(x);
            long middle = now();
            for (long call = 0; call < calls; call++) __asm__ volatile("rdtsc; rdtsc" ::: "rax", "rdx");
            double each = (middle - began) / (double)calls, reads = (now() - middle) / (double)calls;
            best = each < best ? each : best;
            floor = reads < floor ? reads : floor;
        }
        printf("%f %f %ld\n", best, floor, longest_gap);
        fflush(stdout);
    }
}
