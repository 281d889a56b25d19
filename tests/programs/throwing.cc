// Calls of imports that exceptions and `longjmp` leave, in their thousands. Its first argument says how.
// With -DLIBRARY it is the library that it calls.
#include <cassert>
#include <csetjmp>
#include <cstdlib>
#include <cstring>
#include <execinfo.h>
#include <string>
#include <thread>
#include <ucontext.h>
#include <vector>

extern "C" {
// Each throws or jumps if `value` is odd, and otherwise returns it.
long may_throw(long value), forwards(long value), may_jump(long value, jmp_buf *to);
double eighth(long, long, long, long, long, long, double half, long seventh, long eighth);
long calls_back(long (*callback)(long), long value);
}

#ifdef LIBRARY
[[gnu::noinline]] long may_throw(long value) { return value % 2 ? throw value : value; }
long forwards(long value) { return may_throw(value); }
long may_jump(long value, jmp_buf *to) { return value % 2 ? (longjmp(*to, 1), 0) : value; }
double eighth(long, long, long, long, long, long, double half, long, long eighth) { return eighth % 2 ? throw eighth : eighth + half; }
long calls_back(long (*callback)(long), long value) { return callback(value) + 1; }
#else
constexpr long CALLS = 100000;

[[gnu::noinline]] long below(long depth, long (*function)(long), long value) {
    volatile char frame[64] = {};
    return (depth ? below(depth - 1, function, value) : function(value)) + frame[0];
}

void check(long (*function)(long), long value, long depth = 0) {
    try {
        assert(below(depth, function, value) == value && value % 2 == 0);
    } catch (long thrown) {
        assert(thrown == value && value % 2 == 1);
    }
}

// The optimiser keeps the counter in a register that a call must preserve.
void loops(long calls, long depths) {
    for (long value = 0; value < calls; value++) check([](long it) { return may_throw(it); }, value, value * 7 % depths);
}

// One function with 5,000 places that call the import.
constexpr long SITES = 5000;
extern "C" char sites[];
asm(".text\n sites: .cfi_startproc\n .rept 5000\n .cfi_def_cfa_offset 8\n push %rax\n .cfi_def_cfa_offset 16\n"
    "call may_throw@PLT\n pop %rcx\n .cfi_def_cfa_offset 8\n ret\n .endr\n .cfi_endproc");

// Coroutines that take turns on one stack, each stopped inside an import at the same address.
namespace copied {
constexpr int COUNT = 8;
char stack[1 << 16], kept[COUNT][sizeof stack];
ucontext_t home, contexts[COUNT];
int current, finished;

template <int KIND> void runs() {
    int own = current;
    auto yields = [](long value) { return swapcontext(&contexts[current], &home), value; };
    assert(calls_back(yields, own) == own + 1 && own == current && own % 2 == KIND);
    finished++;
}
void check() {
    for (current = 0; current < COUNT; current++) {
        getcontext(&contexts[current]);
        contexts[current].uc_stack = {stack, 0, sizeof stack}, contexts[current].uc_link = &home;
        makecontext(&contexts[current], current % 2 ? runs<1> : runs<0>, 0);
        swapcontext(&home, &contexts[current]);
        memcpy(kept[current], stack, sizeof stack);
    }
    for (current = 0; current < COUNT; current++) {
        memcpy(stack, kept[current], sizeof stack);
        swapcontext(&home, &contexts[current]);
    }
    assert(finished == COUNT);
}
}

// After the first round, the import has no record of its own at this depth.
void backtraces() {
    static void *outermost;
    for (long value = 1; value < 5; value++) try {
        calls_back([](long value) {
            void *frames[64];
            void *last = frames[backtrace(frames, 64) - 1];
            assert(value == 1 || last == outermost);
            outermost = last;
            return value % 2 ? throw value : value;
        }, value);
    } catch (long) {}
}

int main(int, char **words) {
    std::string how = words[1];
    if (how == "loops") loops(CALLS, 1);
    if (how == "depths") loops(2000, 201);
    if (how == "copies") copied::check();
    if (how == "backtraces") backtraces();
    if (how == "threads") {
        std::vector<std::thread> threads;
        for (int left = 8; left; left--) threads.emplace_back(loops, CALLS / 8, 3);
        for (auto &thread : threads) thread.join();
    }
    for (long value = 0; how == "sites" && value < 4 * SITES; value++) check((long (*)(long))(sites + value / 4 * 8), value);
    for (long value = 0; how == "forwards" && value < 1000; value++) check([](long it) { return forwards(it); }, value);
    for (long value = 0; how == "values" && value < 4; value++) try {
        assert(eighth(1, 2, 3, 4, 5, 6, 0.5, 7, value ^ 1) == (value ^ 1) + 0.5);
    } catch (long) {}
    for (volatile long value = 0; how == "jumps" && value < CALLS; value = value + 1) {
        static jmp_buf place;
        long result, copy = value;
        if (_setjmp(place)) continue;
        asm volatile("call may_jump@PLT" : "=a"(result), "+D"(copy) : "S"(&place), "b"(value) : "rcx", "rdx", "r8", "r9", "r10", "r11", "memory");
        assert(result == value);
    }
}
#endif
