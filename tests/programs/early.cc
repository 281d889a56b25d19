// A library whose constructor starts a thread, which makes its calls once `main` has begun.
#include <thread>
#include <unistd.h>

static int wake[2];
static std::thread early = [] {
    pipe(wake);
    return std::thread([] {
        char byte;
        read(wake[0], &byte, 1);
        for (int left = 100; left; left--) getppid();
    });
}();

int main() { close(wake[1]), early.join(); }
