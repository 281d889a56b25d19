/* luge, a function tracer, for C and C++.
 *
 *     clang -O2 -fxray-instrument -c app.c
 *     clang app.o -u luge_start libluge.a -o app
 *
 * Such a program can be run under `luge record` with no call from here. Any thread may call these,
 * but no signal handler. Each that returns an int gives 0, or else -1 and sets luge_error. */
#ifndef LUGE_H
#define LUGE_H

#ifdef __cplusplus
extern "C" {
#endif

/* Starts the process's one recording. `options` are words as in LUGE_OPTIONS, or NULL. With
 * "output=FILE" it is a stream, and else a flight recorder. */
int luge_start(const char *options);

/* Writes what the flight recorder of luge_start holds to `path`. Recording goes on. */
int luge_snapshot(const char *path);

/* Stops that recording, turns the sleds off and finishes a stream's file. An exit does so too. */
int luge_stop(void);

/* Lets the `luge` command reach this process. It starts one thread and opens a Unix socket. */
int luge_listen(void);

/* The cause and remedy of this thread's last failure. It is valid until the next. */
const char *luge_error(void);

#ifdef __cplusplus
}
#endif

#endif
