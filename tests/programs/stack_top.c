// Calls `getppid` from the very top of a stack, with its caller's frame just beyond a guard page. The crate
// `stacker` lays stacks out like that.
#include <sys/mman.h>
#include <unistd.h>

enum { PART = 64 << 10 };

void call_on_stack(char *top, char *frame);
__asm__("call_on_stack: stp x29, x30, [sp, -32]!\nstr x19, [sp, 16]\nmov x19, sp\n"
        "mov sp, x0\nmov x29, x1\nbl getppid\n"
        "mov sp, x19\nldr x19, [sp, 16]\nldp x29, x30, [sp], 32\nret");

int main(void) {
    char *stacks = mmap(0, 6 * PART, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *guard = stacks + 4 * PART;
    if (mprotect(guard, PART, PROT_NONE)) return 1;
    for (int call = 0; call < 10; call++) call_on_stack(guard, guard + PART + 8192);
}
