// Calls `callee.cc`, and checks every result.
#include <cassert>
#include <cerrno>
#include <csetjmp>
#include <cstdlib>
#include <cstring>
#include <pthread.h>
#include <stdexcept>
#include <unistd.h>

struct Large { long words[200]; };

extern "C" {
long ten(char, short, int, long, unsigned, long, long, int, double, float);
double mean(int count, ...);
long last_of(Large);
long double halve(long double);
int swap_errno(int), throws(int), calls_back(int (*)(int), int), forwards(int);
void jumps(jmp_buf *);
__attribute__((weak)) void absent();
}

struct Guard {
    int *unwound;
    ~Guard() { ++*unwound; }
};

static void *blocks(void *unwound) {
    Guard guard{(int *)unwound};
    pause();
    return nullptr;
}

int main() {
    static Large large;
    static jmp_buf back;
    large.words[199] = 7;
    int unwound = 0;
    for (volatile int round = 0; round < 100; round = round + 1) {
        assert(ten(-1, -2, -3, 4, 5, 6, 7, -8, 9.5, 10.25f) == 27);
        assert(mean(24, 1L, 2., 3L, 4., 5L, 6., 7L, 8., 9L, 10., 11L, 12., 13L, 14., 15L, 16., 17L, 18., 19L, 20., 21L, 22., 23L, 24.) == 12.5);
        assert(last_of(large) == 7 && halve(5) == 2.5 && forwards(2) == 6 && !absent);
        errno = 11;
        assert(swap_errno(22) == 11 && errno == 22);
        try {
            Guard guard{&unwound};
            calls_back([](int x) { return throws(x) + 1; }, 1);
            abort();
        } catch (const std::runtime_error &error) {
            assert(!strcmp(error.what(), "thrown"));
        }
        if (!setjmp(back)) jumps(&back);
    }
    pthread_t thread;
    pthread_create(&thread, nullptr, blocks, &unwound);
    pthread_cancel(thread);
    pthread_join(thread, nullptr);
    assert(unwound == 101);
}
