// Waits and works in the ways that its arguments name, one thread for each, and aborts if any is disturbed.
// It ends soon after its standard input does.
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), abort()))

KEPT long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

KEPT int has_ended(int timeout_ms) {
    int ready = poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, timeout_ms);
    CHECK(ready >= 0);
    return ready;
}

KEPT void wait_in_epoll(int timeout_ms) {
    int set = epoll_create1(0), ready = 0;
    struct epoll_event event = {.events = EPOLLIN};
    epoll_ctl(set, EPOLL_CTL_ADD, 0, &event);
    while (!ready) CHECK((ready = epoll_wait(set, &event, 1, timeout_ms)) >= 0);
}

KEPT double step(double x, long *count) { return ++*count, x * 0.5 + 1; }

// Keeps values in registers of all kinds, and in `errno`.
KEPT void compute(void) {
    long count = 0;
    double x = 2, y = 0;
    errno = EDOM;
    for (int round = 0; round < 2000; round++) {
        for (int turn = 0; turn < 100; turn++) {
            __asm__ volatile("" : "+x"(y));
            y += 1;
        }
        x = step(x, &count);
    }
    CHECK(x == 2 && y == 200000 && count == 2000 && *(volatile int *)&errno == EDOM);
}

KEPT void allocate(void) {
    char *blocks[64];
    for (int round = 0; round < 100; round++) {
        for (int at = 0; at < 64; at++) *(blocks[at] = malloc(2000 + 97 * at)) = at;
        for (int at = 0; at < 64; at++) CHECK(blocks[at][0] == at), free(blocks[at]);
    }
}

KEPT void nap(void) {
    long began = now_ms();
    CHECK(nanosleep(&(struct timespec){.tv_nsec = 30000000}, 0) == 0 && now_ms() - began >= 30);
}

KEPT void *run(void *name) {
    fd_set input = {0};
    FD_SET(0, &input);
    if (!strcmp(name, "read")) CHECK(read(0, &input, 1) == 0);
    else if (!strcmp(name, "select")) CHECK(select(1, &input, 0, 0, 0) == 1);
    else if (!strcmp(name, "poll")) CHECK(has_ended(600000));
    else if (!strcmp(name, "epoll")) wait_in_epoll(-1);
    else if (!strcmp(name, "timed_epoll")) wait_in_epoll(600000);
    else if (!strcmp(name, "busy_epoll")) wait_in_epoll(1);
    else {
        void (*work)(void) = !strcmp(name, "nap") ? nap : !strcmp(name, "allocate") ? allocate : compute;
        while (!has_ended(0)) work();
    }
    return 0;
}

int main(int count, char **names) {
    pthread_t threads[16];
    for (int at = 2; at < count; at++) pthread_create(&threads[at], 0, run, names[at]);
    puts("ready");
    fflush(stdout);
    run(names[1]);
    for (int at = 2; at < count; at++) pthread_join(threads[at], 0);
    // This waits for every thread, luge's too.
    CHECK(setgid(getgid()) == 0);
    puts("unharmed");
}
