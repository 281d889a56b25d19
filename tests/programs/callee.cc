// A shared library whose functions are hard to stand in front of.
#include <cerrno>
#include <csetjmp>
#include <cstdarg>
#include <stdexcept>

struct Large { long words[200]; };

extern "C" {
long ten(char a, short b, int c, long d, unsigned e, long f, long g, int h, double i, float j) {
    return a + b + c + d + e + f + g + h + (long)i + (long)j;
}
double mean(int count, ...) {
    va_list rest;
    va_start(rest, count);
    double sum = 0;
    for (int at = 0; at < count; at++) sum += at % 2 ? va_arg(rest, double) : va_arg(rest, long);
    return sum / count;
}
long last_of(Large large) { return large.words[199]; }
long double halve(long double x) { return x / 2; }
int swap_errno(int code) { int old = errno; errno = code; return old; }
int throws(int code) { throw std::runtime_error(code ? "thrown" : ""); }
void jumps(jmp_buf *to) { longjmp(*to, 1); }
int calls_back(int (*back)(int), int x) { return back(x) + 1; }
__attribute__((noinline)) int target(int x) { return x * 2; }
int forwards(int x) { return target(x + 1); }
}
