// As `batches.rs`, under XRay's flight mode with every call kept. With an argument, it calls the leaf that has no sleds.
#include <stdint.h>
#include <unistd.h>

int __xray_log_select_mode(const char *mode);
int __xray_log_init_mode(const char *mode, const char *options);
int __xray_patch(void);
enum { REGISTRATION_OK = 0, LOG_INITIALIZED = 2, PATCH_SUCCESS = 1 };

__attribute__((xray_never_instrument)) uint64_t plain(uint64_t x) { return x * 0x9e3779b97f4a7c15 ^ x >> 29; }
__attribute__((xray_always_instrument)) uint64_t traced(uint64_t x) { return x * 0x9e3779b97f4a7c15 ^ x >> 29; }

__attribute__((xray_never_instrument)) int main(int count, char **words) {
    if (__xray_log_select_mode("xray-fdr") != REGISTRATION_OK) return 1;
    if (__xray_log_init_mode("xray-fdr", "buffer_size=32768:buffer_max=512:func_duration_threshold_us=0") != LOG_INITIALIZED) return 2;
    if (__xray_patch() != PATCH_SUCCESS) return 3;
    uint64_t (*volatile leaf)(uint64_t) = count > 1 ? plain : traced;
    for (int batch = 0; batch < 500; batch++) {
        for (int call = 0; call < 10; call++) leaf(call);
        getppid();
    }
    _exit(0);
}
