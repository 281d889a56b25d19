//! The own-code mark, which says that a thread is running luge's own code.
//!
//! Luge shares the C library, and perhaps crates that have the compiler's sleds, with the program. Luge's
//! calls into that code must not be traced, but the calls of a signal handler that interrupts luge must be.
//! The kernel resets no spare register for a handler, so the mark is a thread-local word. It holds the stack
//! pointer at which luge's code began, and a trampoline looks below that for a signal's frame.

use core::arch::{asm, naked_asm};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::thread_pointer::{FIXED_OFFSET, find};
use super::{signal_frame, stack};

/// The offset of the mark from the first thread-local word.
pub const MARK_OFFSET: isize = 16;

/// A mark that says nothing of a stack.
pub const ON_ANY_STACK: usize = 1;

const FINDER_BITS: u32 = 10;
const MOST_TRIES: usize = 32;
/// A hash table, by thread, of the stack pointers of the threads that are inside [`find`], which may call traced functions.
static FINDERS: [AtomicUsize; 1 << FINDER_BITS] = [const { AtomicUsize::new(0) }; _];

/// The mark as it was before a [`mark`].
#[derive(Clone, Copy)]
pub struct Saved(usize);

/// The address of the calling thread's mark; null if the thread is already looking for that, and so is in luge's
/// own code. This is assembly because any Rust function may have the compiler's sleds, which ask for the mark.
#[unsafe(naked)]
pub extern "C" fn address() -> *mut usize {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        "adrp x0, :got:{fixed_offset}",
        "ldr x0, [x0, :got_lo12:{fixed_offset}]",
        "ldr x0, [x0]",
        "cbz x0, 3f",
        "2: mrs x1, tpidr_el0",
        "add x0, x0, x1",
        "add x0, x0, {mark_offset}",
        "ret",

        // Enter the stack pointer, x1, in the table. x2: the index of the entry to try. x6: how many tries are left.
        "3: mrs x1, tpidr_el0",
        "lsr x2, x1, 12",
        "eor x2, x2, x1, lsr 23",
        "mov x1, sp",
        "mov x6, {most_tries}",
        "mov x7, {signal_frame}",
        "adrp x3, :got:{finders}",
        "ldr x3, [x3, :got_lo12:{finders}]",
        "4: add x2, x2, 1",
        "and x2, x2, {last_finder}",
        "add x4, x3, x2, lsl 3",
        "sub x6, x6, 1",
        "5: ldxr x5, [x4]",
        // An entry just above is this thread's, with no signal since. The result is the zero that was loaded above.
        "sub x8, x5, x1",
        "cmp x8, x7",
        "b.hs 6f",
        "ret",
        // The last try takes any entry, since a `longjmp` may have left many behind.
        "6: cmp x5, 0",
        "ccmp x6, 0, 4, ne",
        "b.ne 4b",
        "stxr w5, x1, [x4]",
        "cbnz w5, 5b",

        "stp x29, x30, [sp, -48]!",
        ".cfi_def_cfa_offset 48",
        ".cfi_offset x29, -48",
        ".cfi_offset x30, -40",
        "mov x29, sp",
        "str x4, [sp, 16]",
        "bl {errno_location}",
        "ldr w1, [x0]",
        "stp x0, x1, [sp, 32]",
        "bl {find}",
        "ldp x2, x3, [sp, 32]",
        "str w3, [x2]",
        "ldr x4, [sp, 16]",
        "str xzr, [x4]",
        "cbz x1, 7f",
        "adrp x1, :got:{fixed_offset}",
        "ldr x1, [x1, :got_lo12:{fixed_offset}]",
        "str x0, [x1]",
        "7:",
        "ldp x29, x30, [sp], 48",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "b 2b",
        ".cfi_endproc",
        fixed_offset = sym FIXED_OFFSET,
        finders = sym FINDERS,
        last_finder = const (1 << FINDER_BITS) - 1,
        most_tries = const MOST_TRIES,
        signal_frame = const signal_frame::BYTES,
        mark_offset = const MARK_OFFSET,
        errno_location = sym libc::__errno_location,
        find = sym find,
    )
}

/// Stores `new` as the calling thread's mark, and returns the mark before.
#[inline(always)]
fn swap(new: usize) -> usize {
    let before;
    // SAFETY: the address is null or the thread's own word.
    unsafe {
        asm!(
            "mov {before}, sp",
            "cbz {at}, 2f",
            "ldr {before}, [{at}]",
            "str {new}, [{at}]",
            "2:",
            at = in(reg) address(),
            new = in(reg) new,
            before = out(reg) before,
            options(nostack, preserves_flags),
        );
    }
    before
}

/// Marks the calling thread.
#[inline(always)]
pub fn mark() -> Saved {
    let here = stack::pointer();
    let before = swap(here);
    // With no room for a signal's frame in between, the earlier mark holds here too, and may be more exact.
    if before.wrapping_sub(here) < signal_frame::BYTES {
        swap(before);
    }
    Saved(before)
}

/// Undoes a [`mark`].
#[inline(always)]
pub fn restore(saved: Saved) {
    swap(saved.0);
}

/// Marks the calling thread, or clears its mark.
#[inline(always)]
pub fn set(is_marked: bool) {
    swap(if is_marked { stack::pointer() } else { 0 });
}

/// Makes the mark of a thread that has signals blocked hold on any stack, until it is next restored.
#[inline(always)]
pub(crate) fn hold_on_any_stack() {
    swap(ON_ANY_STACK);
}

/// Runs `work`, which is the program's code, with the mark cleared.
pub fn without_mark<T>(work: impl FnOnce() -> T) -> T {
    let before = swap(0);
    let result = work();
    swap(before);
    result
}

/// Forgets what other threads were doing when this child was forked.
pub fn begin_in_child() {
    for finder in FINDERS.iter().filter(|finder| finder.load(Relaxed) != 0) {
        finder.store(0, Relaxed);
    }
}

/// Does nothing, as the mark itself is quick to read here.
#[inline(always)]
pub(crate) fn swap_may_be_marked(_: u8) -> u8 {
    0
}
