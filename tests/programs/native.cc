// C++ with XRay's sleds, which starts and stops luge itself if it is given options.
#include <cassert>
#include <csetjmp>
#include <cstring>
#include <luge.h>

#define APART __attribute__((noinline, disable_tail_calls))

namespace geo {
volatile int sink;
struct Shape {
    APART int area(int side) const { return sink = side * side; }
    APART int area(double side) const { return sink = side; }
};
template <typename T> APART T twice(T x) { return sink + x + x; }
APART void throws(int depth) { depth ? throws(depth - 1) : throw 1; sink = 0; }
}

static jmp_buf back;
extern "C" APART void jumps(int depth) { depth ? jumps(depth - 1) : longjmp(back, 1); geo::sink = 0; }
extern "C" APART void after() { geo::sink = 1; }

extern "C" APART void work() {
    geo::Shape().area(geo::twice(geo::sink)), geo::Shape().area(1.5 * geo::sink);
    try { geo::throws(geo::sink * 0 + 2); } catch (int) {}
    after();
    if (!setjmp(back)) jumps(geo::sink);
    after();
}

#ifndef WITHOUT_MAIN
__attribute__((xray_never_instrument)) int main(int count, char **words) {
    if (count == 1) return work(), 0;
    assert(luge_stop() == -1 && strstr(luge_error(), "call it first"));
    assert(luge_start("only=nothing") == -1 && strstr(luge_error(), "no function matches"));
    work();
    assert(luge_start(words[1]) == 0 && luge_start(nullptr) == -1);
    work();
    assert(luge_snapshot("trace.luge") == (strstr(words[1], "output") ? -1 : 0));
    assert(luge_stop() == 0);
    work();
}
#endif
