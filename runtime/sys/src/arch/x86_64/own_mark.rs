//! The own-code mark, which says that a thread is running luge's own code.
//!
//! Luge shares the C library, and perhaps crates that have the compiler's sleds, with the program. Luge's
//! calls into that code must not be traced, but the calls of a signal handler that interrupts luge must be.
//! So the mark is in the x87 control word, which the kernel resets for a handler and then puts back. The
//! mark's bit has had no effect since the 80387.

use core::arch::asm;
use core::sync::atomic::Ordering::Relaxed;

use super::thread_pointer::FIXED_OFFSET;

/// The mark's bit in the control word.
pub const MARK: u16 = 1 << 12;

/// The offset, from the first thread-local word, of a byte that is set while the thread may have the own-code mark. A path
/// that must be very short tests that, as reading the mark itself takes longer.
pub const MAY_BE_MARKED_OFFSET: isize = 16;

/// The control word as it was before a [`mark`].
#[derive(Clone, Copy)]
pub struct Saved(u16);

#[inline(always)]
fn control_word() -> u16 {
    let mut word = 0u16;
    // SAFETY: the instruction stores two bytes to a local.
    unsafe { asm!("fnstcw [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
    word
}

/// Whether the calling thread has the mark.
#[inline(always)]
pub fn is_marked() -> bool {
    control_word() & MARK != 0
}

/// Marks the calling thread.
#[inline(always)]
pub fn mark() -> Saved {
    let before = control_word();
    set_control_word(before | MARK);
    Saved(before)
}

/// Undoes a [`mark`].
#[inline(always)]
pub fn restore(saved: Saved) {
    set_control_word(saved.0);
}

/// Marks the calling thread, or clears its mark.
#[inline(always)]
pub fn set(is_marked: bool) {
    set_control_word(if is_marked { control_word() | MARK } else { control_word() & !MARK });
}

/// Does nothing, as threads share nothing of the mark here.
pub fn begin_in_child() {}

/// Does nothing, as the mark here says nothing of a stack.
#[inline(always)]
pub(crate) fn hold_on_any_stack() {}

/// Runs `work`, which is the program's code, with the mark cleared. A thread that `work` starts would
/// otherwise inherit the mark.
pub fn without_mark<T>(work: impl FnOnce() -> T) -> T {
    let before = control_word();
    set_control_word(before & !MARK);
    let result = work();
    set_control_word(control_word() | before & MARK);
    result
}

/// Sets the byte at [`MAY_BE_MARKED_OFFSET`], if the words have a fixed offset. Returns its value before.
#[inline(always)]
pub(crate) fn swap_may_be_marked(value: u8) -> u8 {
    let (offset, mut before) = (FIXED_OFFSET.load(Relaxed), 0);
    if offset != 0 {
        // SAFETY: the offset is that of this thread's byte.
        unsafe {
            asm!(
                "mov {before}, fs:[{offset}]",
                "mov fs:[{offset}], {value}",
                before = out(reg_byte) before,
                offset = in(reg) offset + MAY_BE_MARKED_OFFSET,
                value = in(reg_byte) value,
                options(nostack, preserves_flags),
            );
        }
    }
    before
}

#[inline(always)]
fn set_control_word(word: u16) {
    // SAFETY: the word affects only x87 arithmetic, of which Rust has none.
    unsafe { asm!("fldcw [{}]", in(reg) &raw const word, options(nostack, preserves_flags)) };
}
