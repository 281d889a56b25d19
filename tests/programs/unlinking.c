// Loads a library, does to its file what a shell command says, and only then records.
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <linux/capability.h>
#include <luge.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef LIBRARY
int in_library(int number) { return number + LIBRARY; }
#else
int main(int, char **words) {
    int (*in_library)(int) = dlsym(dlopen(words[1], RTLD_NOW), "in_library");
    assert(system(words[2]) == 0);
    if (words[3]) {
        struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
        struct __user_cap_data_struct none[2] = {};
        assert(syscall(SYS_capset, &header, none) == 0);
    }
    assert(luge_start("output=trace.luge") == 0);
    for (int number = 0; number < 10; number = in_library(number)) {}
}
#endif
