//! Running work that needs more stack than a signal handler or a coroutine may have.

use crate::arch::{own_mark, stack};
use crate::memory::Mapping;
use crate::own_code::as_own_code;
use crate::signals::Blocked;

const STACK_BYTES: usize = 256 << 10;

/// Runs `work` as luge's own code on a new stack, with signals blocked. Does nothing if the stack cannot be
/// mapped.
pub fn run(work: &mut dyn FnMut()) {
    let _blocked = Blocked::all();
    if let Ok(memory) = Mapping::reserve(STACK_BYTES) {
        as_own_code(|| {
            own_mark::hold_on_any_stack();
            // SAFETY: the mapping is new, and far larger than any of luge's work needs.
            unsafe { stack::call_on(memory.as_ptr().add(STACK_BYTES), work) };
        });
    }
}
