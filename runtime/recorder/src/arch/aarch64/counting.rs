//! What the stubs of the compiler's sleds call if calls may be counted.

/// There is no shorter way than the usual trampolines, as a stub has no red zone to use.
pub fn counting_trampoline(_is_entry: bool) -> Option<unsafe extern "C" fn()> {
    None
}
