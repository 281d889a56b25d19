// The calls of `work.rs`, for LLVM XRay and uftrace. Its argument is the number of requests.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

#define TRACED __attribute__((noinline, xray_always_instrument))
#define UNTRACED __attribute__((xray_never_instrument, no_instrument_function))
#define KEEP(x) __asm__ volatile("" : "+r"(x))
#define LEAF(name, factor) TRACED uint64_t name(uint64_t x) { x = x * factor + 1; KEEP(x); return x; }

LEAF(hash, 6364136223846793005u)
LEAF(compare, 2862933555777941757u)
LEAF(copy, 3202034522624059733u)
LEAF(emit, 3935559000370003845u)

TRACED uint64_t parse(uint64_t x, int depth) {
  x = hash(x);
  if (depth > 0) {
    x = parse(x, depth - 1);
    if (x >> 63) x = parse(x, depth - 1);
  }
  KEEP(x);
  return x;
}

TRACED uint64_t look_up(uint64_t x) {
  for (uint64_t probes = 1 + (x >> 61); probes > 0; probes--) x = compare(x);
  x = copy(x);
  KEEP(x);
  return x;
}

TRACED uint64_t request(uint64_t x) {
  x = emit(look_up(look_up(parse(x, 4))));
  KEEP(x);
  return x;
}

#ifdef XRAY
int __xray_log_select_mode(const char *), __xray_log_init_mode(const char *, const char *);
int __xray_patch(void), __xray_log_finalize(void), __xray_log_flushLog(void);
#endif

// XRay writes a thread's last calls when that ends.
UNTRACED static void *serve(void *requests) {
  uint64_t x = 1;
  for (long left = atol(requests); left > 0; left--) x = request(x);
  return NULL;
}

UNTRACED int main(int argc, char **argv) {
#ifdef XRAY
  __xray_log_select_mode("xray-basic");
  __xray_log_init_mode("xray-basic", "func_duration_threshold_us=0");
  __xray_patch();
#endif
  pthread_t thread;
  pthread_create(&thread, NULL, serve, argv[1]);
  pthread_join(thread, NULL);
#ifdef XRAY
  __xray_log_finalize();
  __xray_log_flushLog();
#endif
  return 0;
}
