//! The mark of a thread that is running luge's own code.
//!
//! Luge shares the C library, and perhaps crates that have the compiler's sleds, with the program.
//! Its own calls of those are not the program's, but those of a signal handler that interrupts it
//! are. So the mark is in the x87 control word, which the kernel resets for a handler and then puts
//! back. Its bit has had no effect since the 80387.
#![allow(unsafe_code)]

use std::arch::asm;

/// Its bit in the control word.
pub const MARK: u16 = 1 << 12;

#[inline(always)]
fn control_word() -> u16 {
    let mut word = 0u16;
    // SAFETY: it stores two bytes to a local.
    unsafe { asm!("fnstcw [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
    word
}

/// Whether this thread has it.
#[inline(always)]
pub fn is_marked() -> bool {
    control_word() & MARK != 0
}

/// Returns what to [`restore`].
#[inline(always)]
pub fn mark() -> u16 {
    let before = control_word();
    restore(before | MARK);
    before
}

/// Runs the program's code, from luge's. A thread that it starts would otherwise inherit the mark.
pub fn without_mark<T>(work: impl FnOnce() -> T) -> T {
    let before = control_word();
    restore(before & !MARK);
    let result = work();
    restore(control_word() | before & MARK);
    result
}

/// Takes what [`mark`] returned.
#[inline(always)]
pub fn restore(word: u16) {
    // SAFETY: the word affects only x87 arithmetic, of which Rust has none.
    unsafe { asm!("fldcw [{}]", in(reg) &raw const word, options(nostack, preserves_flags)) };
}
