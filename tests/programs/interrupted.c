// Calls `getppid` 10,000 times after a signal handler has jumped out of a loop of other traced calls.
#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

static sigjmp_buf timeout;

static void on_alarm(int signal) { siglongjmp(timeout, 1); }

int main(void) {
    signal(SIGALRM, on_alarm);
    // An emulator takes longer than the timer over a thread's first events.
    for (int call = 0; call < 1000; call++) getuid();
    for (int round = 0; round < 20; round++) {
        if (sigsetjmp(timeout, 1)) continue;
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 3000}, 0);
        for (;;) getuid();
    }
    for (int call = 0; call < 10000; call++) getppid();
}
