// Does one thing that a careless attach would break, until its standard input ends.
#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <linux/filter.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), abort()))

KEPT int has_ended(int timeout_ms) { return poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, timeout_ms); }
static void say(const char *line) { puts(line), fflush(stdout); }
static void on_signal(int) {}
static int visit(struct dl_phdr_info *, size_t, void *) { return 0; }

// Its child sends the signal that it waits for, once a tracer has stopped it. If the child misses that, it sees luge's thread.
static void await_signal(void) {
    sigset_t awaited, others;
    sigemptyset(&awaited), sigaddset(&awaited, SIGUSR1), sigprocmask(SIG_BLOCK, &awaited, &others);
    signal(SIGUSR1, on_signal);
    int status = open("/proc/self/status", O_RDONLY);
    if (!fork()) {
        char text[8192] = "";
        do CHECK(pread(status, text, sizeof text - 1, 0) > 0);
        while (!strstr(text, "tracing stop") && strstr(text, "Threads:\t1\n"));
        _exit(kill(getppid(), SIGUSR1));
    }
    say("ready");
    sigsuspend(&others);
    sigprocmask(SIG_BLOCK, 0, &others);
    CHECK(sigismember(&others, SIGUSR1) && !sigismember(&others, SIGTERM));
}

static void write_much(void) {
    static char bytes[1 << 22];
    int ends[2];
    CHECK(!pipe(ends));
    if (!fork()) {
        close(ends[1]);
        while (read(ends[0], bytes, 1 << 16) > 0) {}
        _exit(0);
    }
    for (say("ready"); !has_ended(0);) CHECK(write(ends[1], bytes, sizeof bytes) == sizeof bytes);
}

// Its children need the loader's lock.
static void fork_often(void) {
    for (say("ready"); !has_ended(0);) {
        for (int count = 0; count < 4; count++)
            if (!fork()) alarm(30), _exit(dl_iterate_phdr(visit, 0));
        for (int status; wait(&status) > 0;) CHECK(!status);
    }
}

static void *filter_own_thread(void *) {
    struct sock_filter allow = {6, 0, 0, 0x7fff0000};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    CHECK(!prctl(PR_SET_SECCOMP, 2, &(struct sock_fprog){1, &allow}));
    say("ready"), has_ended(-1);
    return 0;
}

// At each line of input, starts a child that stays in this call.
KEPT void start_workers(void) {
    int ends[2];
    CHECK(!pipe(ends));
    for (char byte; read(0, &byte, 1) > 0;) {
        if (fork()) continue;
        close(ends[1]), printf("%d\n", getpid()), fflush(stdout);
        _exit(read(ends[0], &byte, 1));
    }
}

int main(int, char **words) {
    pthread_t thread;
    if (!strcmp(words[1], "signal")) await_signal();
    if (!strcmp(words[1], "write")) write_much();
    if (!strcmp(words[1], "fork")) fork_often();
    if (!strcmp(words[1], "filter")) pthread_create(&thread, 0, filter_own_thread, 0), pthread_join(thread, 0);
    if (!strcmp(words[1], "workers")) say("ready"), has_ended(-1), start_workers();
    has_ended(-1);
    puts("unharmed");
}
