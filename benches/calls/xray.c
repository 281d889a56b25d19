// Prints the nanoseconds that XRay's flight mode adds to a call, with every call kept.
#include <stdint.h>
#include <stdio.h>
#include <time.h>

// XRay's headers are C++. These are its C entry points.
int __xray_log_select_mode(const char *mode);
int __xray_log_init_mode(const char *mode, const char *options);
int __xray_patch(void);
enum { REGISTRATION_OK = 0, LOG_INITIALIZED = 2, PATCH_SUCCESS = 1 };

#define MIX(x) ((x) * 0x9e3779b97f4a7c15 ^ ((x) >> 29))

__attribute__((noinline, xray_never_instrument)) uint64_t plain(uint64_t x) { return MIX(x); }
__attribute__((noinline, xray_always_instrument)) uint64_t traced(uint64_t x) { return MIX(x); }

static volatile uint64_t state = 1;

__attribute__((always_inline)) static inline double best(uint64_t (*leaf)(uint64_t)) {
    const int calls = 100000;
    double best = 1e9;
    for (int round = 0; round < 20; round++) {
        struct timespec began, ended;
        clock_gettime(CLOCK_MONOTONIC, &began);
        uint64_t x = state;
        for (int call = 0; call < calls; call++) x = leaf(x);
        state = x;
        clock_gettime(CLOCK_MONOTONIC, &ended);
        double ns = ((ended.tv_sec - began.tv_sec) * 1e9 + (ended.tv_nsec - began.tv_nsec)) / calls;
        if (ns < best) best = ns;
    }
    return best;
}

__attribute__((xray_never_instrument)) int main(void) {
    const char *options = "buffer_size=32768:buffer_max=512:func_duration_threshold_us=0";
    if (__xray_log_select_mode("xray-fdr") != REGISTRATION_OK) return 1;
    if (__xray_log_init_mode("xray-fdr", options) != LOG_INITIALIZED) return 2;
    if (__xray_patch() != PATCH_SUCCESS) return 3;
    printf("%f\n", best(traced) - best(plain));
}
