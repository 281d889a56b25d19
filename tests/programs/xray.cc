// Writes a log of LLVM XRay's. Its arguments are the mode and that mode's settings.
#include <cstdint>
#include <pthread.h>
#include <xray/xray_interface.h>
#include <xray/xray_log_interface.h>

#define TRACED [[clang::xray_always_instrument, gnu::noinline]]

static thread_local volatile uint64_t total;

extern "C" TRACED void last() { total = total + 1; }
extern "C" TRACED void forward() { [[clang::musttail]] return last(); }

namespace shop {
TRACED [[clang::xray_log_args(1)]] void price(uint64_t item) { total = total + item; }

TRACED void split(int depth) {
  for (int half = 0; half < 2 && depth > 0; half++) split(depth - 1);
  total = total + 1;
}

TRACED void serve() {
  for (uint64_t item = 0; item < 500; item++) {
    price(item);
    split(2);
    forward();
    if (item == 77) __xray_customevent("odd", 3);
  }
  total = 0;
}
} // namespace shop

[[clang::xray_never_instrument]] static void *run(void *) { return shop::serve(), nullptr; }

[[clang::xray_never_instrument]] int main(int, char **arguments) {
  __xray_log_select_mode(arguments[1]);
  __xray_log_init_mode(arguments[1], arguments[2]);
  __xray_patch();
  pthread_t threads[2];
  for (pthread_t &thread : threads) pthread_create(&thread, nullptr, run, nullptr);
  for (pthread_t thread : threads) pthread_join(thread, nullptr);
  __xray_log_finalize();
  return __xray_log_flushLog() != XRAY_LOG_FLUSHED;
}
