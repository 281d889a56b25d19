// A plugin for qemu-user. At each `getppid`, it prints how many instructions the first thread has run since the last.
// Its argument is `marker=NUMBER`, the number of that system call. The declarations are those of QEMU's plugin API.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct qemu_plugin_tb;
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, struct qemu_plugin_tb *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t, void (*)(uint64_t, unsigned, int64_t));

int qemu_plugin_version = 1;
static uintptr_t count;
static int64_t marker;

static void on_block(unsigned thread, void *instructions) {
    if (thread == 0) count += (uintptr_t)instructions;
}

static void on_translation(uint64_t id, struct qemu_plugin_tb *block) {
    qemu_plugin_register_vcpu_tb_exec_cb(block, on_block, 0, (void *)qemu_plugin_tb_n_insns(block));
}

static void on_system_call(uint64_t id, unsigned thread, int64_t number) {
    if (thread == 0 && number == marker) dprintf(1, "%lu\n", count), count = 0;
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    marker = atoi(strchr(argv[0], '=') + 1);
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    qemu_plugin_register_vcpu_syscall_cb(id, on_system_call);
    return 0;
}
