/* A program with a hand-made XRay table of the version VERSION, whose addresses are absolute. */

struct entry {
    void (*sled)(void);
    void (*function)(void);
    unsigned char kind, always_instrument, version;
    /* LLVM leaves these bytes zero. A test finds the entries by them. */
    char mark[13];
};

void first(void) {}
void second(void) {}
void third(void) {}

#define ENTRY_AND_EXIT(function) \
    {function, function, 0, 0, VERSION, "sled entry"}, {function, function, 1, 0, VERSION, "sled entry"}

__attribute__((used, section("xray_instr_map"))) struct entry table[] = {
    ENTRY_AND_EXIT(first), ENTRY_AND_EXIT(second), ENTRY_AND_EXIT(third)};

#ifdef IS_XRAY_SHARED
extern int __xray_register_dso(void);
int load(void) { return __xray_register_dso(); }
#endif

int main(void) { return 0; }
