//! Recognises an import's frame by its return address, which the trampoline has replaced.

use luge_sys::peek;

use super::import_calls::CODE_BYTES;
use super::trampoline::divert;

/// The stack pointer that a frame keeps, for a sled of the compiler's that stands at `stack`. The
/// function may have been jumped to by an import, whose frame must then lie outside its own.
///
/// # Safety
/// `stack` is the address of a return address.
pub unsafe fn stack_at_edge(stack: usize) -> u32 {
    // SAFETY: the caller's promise.
    let returns_to = unsafe { *(stack as *const usize) };
    (stack - 1 - 8 * usize::from(is_return_from_import(returns_to))) as u32
}

/// Whether `address` is one that an import's trampoline has put in the place of a return address.
fn is_return_from_import(address: usize) -> bool {
    address.wrapping_sub(divert as *const () as usize) < CODE_BYTES
}

/// Whether the call of an import at `edge`, which is in the stack that this thread runs on, is known to be over.
pub fn has_been_left(edge: usize) -> bool {
    // SAFETY: the word is aligned and readable.
    let return_address = || unsafe { (edge as *const usize).read_volatile() };
    peek::is_readable(edge) && !is_return_from_import(return_address())
}
