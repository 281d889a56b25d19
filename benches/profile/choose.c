// Is linked into each program with XRay's runtime. With XRAY_OPTIONS set, it patches the functions that luge traces.
#include <stdint.h>
#include <stdlib.h>

struct sled {
  int64_t address, function;
  uint8_t others[15], is_left_out;
};

extern const struct sled __start_xray_instr_map[] __attribute__((weak)), __stop_xray_instr_map[] __attribute__((weak));
int __xray_patch_function(int32_t id);

__attribute__((constructor)) static void patch_chosen_functions(void) {
  if (!getenv("XRAY_OPTIONS")) return;
  // XRay numbers the functions from 1, in the order of the table.
  int32_t id = 0;
  intptr_t previous = 0;
  for (const struct sled *sled = __start_xray_instr_map; sled < __stop_xray_instr_map; sled++) {
    intptr_t function = (intptr_t)&sled->function + sled->function;
    if (function == previous) continue;
    previous = function;
    id++;
    if (!sled->is_left_out && __xray_patch_function(id) != 1) abort();
  }
}
