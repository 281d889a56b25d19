// Imports that call back into the program. They ignore all other arguments, so each can be described in any way.

typedef unsigned long (*Callback)(void);

#define RELAY(name, type) \
    type name(type (*callback)(void)) { \
        volatile type result = callback(); \
        return result; \
    }

RELAY(relay_bare, unsigned long)
RELAY(relay_narrow, unsigned long)
RELAY(relay_wide, unsigned long)
RELAY(relay_text, unsigned long)
RELAY(relay_floats, double)

// With optimisation, the callback takes the place of this function's frame.
unsigned long relay_by_jump(Callback callback) {
    return callback();
}
