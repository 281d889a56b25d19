// Its trace has the compiler's sleds, a guessed end, imports with values of each size, and switches.
// Record it with `--import 'write' --import usleep --switches --min-duration 0` for a new format version.
#include <setjmp.h>
#include <unistd.h>

static jmp_buf place;

__attribute__((noinline)) void jumps(void) { longjmp(place, 1); }
__attribute__((noinline)) int waits(void) { return usleep(2000) + write(-1, "", 7); }

int main(void) {
    if (!setjmp(place)) jumps();
    return waits() + 1;
}
