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
const ON_ANY_STACK: usize = 1;

/// Set in a mark that is the address of a frame record. That frame has a copy of its return address at
/// [`RETURN_COPY_OFFSET`]. So a mark that a `longjmp` has left behind can be told from one that holds.
pub const EXACT: usize = 1;
/// See [`EXACT`].
pub const RETURN_COPY_OFFSET: usize = 56;

/// Luge's code may run a little above the stack pointer in its mark. This is less than a signal's frame, so a
/// handler in which the mark was set is not found.
const ABOVE_MARK_BYTES: usize = 4096;
/// Luge's code never takes this much of the program's stack.
const BELOW_MARK_BYTES: usize = 256 << 10;
const MOST_FRAMES: usize = 1024;

/// The start and the size of a table of frame records, which lie in no stack.
static RECORD_TABLE: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; _];

const FINDER_BITS: u32 = 10;
const MOST_TRIES: usize = 32;
/// A hash table of thread pointers, each with an exact mark while its thread is inside [`find`], which may call
/// traced functions. A thread keeps its entry, since a gap would hide the entries behind it.
static FINDERS: [[AtomicUsize; 2]; 1 << FINDER_BITS] =
    [const { [const { AtomicUsize::new(0) }; _] }; _];

/// The mark as it was before a [`mark`].
#[derive(Clone, Copy)]
pub struct Saved(usize);

/// Lets [`holds`] follow a chain of frame records through `table`. A program has one such table.
pub fn follow_records_in<T>(table: &'static T) {
    RECORD_TABLE[0].store(core::ptr::from_ref(table).expose_provenance(), Relaxed);
    RECORD_TABLE[1].store(size_of::<T>(), Relaxed);
}

/// Whether the caller was reached from where `mark` was set, with no signal in between. If code without frame
/// pointers hides that, the answer is yes. Keeps `x1`, `x2` and `x11` to `x15`.
///
/// # Safety
/// `mark` is zero or a mark, and only a stack lies between the stack pointer and a frame record close above it.
#[unsafe(naked)]
pub unsafe extern "C" fn holds(mark: usize) -> bool {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        "cmp x0, {on_any_stack}",
        "b.ls 7f",

        // A handler that is far from the mark has a stack of its own.
        "add x3, x0, {above_mark}",
        "tst x0, {exact}",
        "csel x3, x0, x3, ne",
        "mov x4, sp",
        "sub x9, x3, x4",
        "mov x0, 0",
        "cmp x9, {below_mark}",
        "b.hi 7f",

        // Follow the frame records up to x3. x4: the last one in the stack. x5: the next one. x6: how many more.
        "mov x5, x29",
        "mov x6, {most_frames}",
        "4: adrp x9, :got:{table}",
        "ldr x9, [x9, :got_lo12:{table}]",
        "ldp x9, x10, [x9]",
        "cbz x9, 41f",
        "sub x9, x5, x9",
        "cmp x9, x10",
        "b.lo 5f",
        "41: cmp x5, x4",
        "b.lo 6f",
        "cmp x5, x3",
        "b.hs 62f",
        "orr x9, x5, {exact}",
        "cmp x9, x3",
        "b.eq 61f",
        "mov x9, {signal_frame}",
        "sub x9, x5, x9",
        "cmp x9, x4",
        "mov x4, x5",
        "b.lo 5f",
        "ldr x7, [x9, {saved_x29}]",
        "ldr x8, [x9, {saved_x29} + 8]",
        "ldp x16, x17, [x5]",
        "ldr w9, [x9, {first_record}]",
        "mov w10, {magic} & 0xffff",
        "movk w10, {magic} >> 16, lsl 16",
        "cmp w9, w10",
        "ccmp x7, x16, 0, eq",
        "ccmp x8, x17, 0, eq",
        "b.eq 7f",
        "5: ldr x5, [x5]",
        "subs x6, x6, 1",
        "b.ne 4b",
        "6: mov x0, 1",
        "7: ret",
        // The chain has reached an exact mark.
        "61: ldr x9, [x5, 8]",
        "ldr x10, [x5, {return_copy}]",
        "cmp x9, x10",
        "cset x0, eq",
        "ret",
        // It has passed the mark. If that is exact and the next record lies in the same stack, its frame has gone.
        "62: tbz x3, 0, 6b",
        "sub x9, x5, x3",
        "cmp x9, {below_mark}",
        "cset x0, hi",
        "ret",
        ".cfi_endproc",
        on_any_stack = const ON_ANY_STACK,
        table = sym RECORD_TABLE,
        exact = const EXACT,
        return_copy = const RETURN_COPY_OFFSET,
        above_mark = const ABOVE_MARK_BYTES,
        below_mark = const BELOW_MARK_BYTES,
        most_frames = const MOST_FRAMES,
        signal_frame = const signal_frame::BYTES,
        saved_x29 = const signal_frame::SAVED_X29_OFFSET,
        first_record = const signal_frame::FIRST_RECORD_OFFSET,
        magic = const signal_frame::FPSIMD_MAGIC,
    )
}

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
        "mrs x1, tpidr_el0",
        "add x0, x0, x1",
        "add x0, x0, {mark_offset}",
        "ret",

        "3: stp x29, x30, [sp, -64]!",
        ".cfi_def_cfa_offset 64",
        ".cfi_offset x29, -64",
        ".cfi_offset x30, -56",
        "mov x29, sp",
        "str x30, [sp, {return_copy}]",

        // Enter this frame's mark, x15, in the table. x12: the index of the entry to try. x13: how many tries are left.
        "orr x15, x29, {exact}",
        "mrs x1, tpidr_el0",
        "lsr x12, x1, 12",
        "eor x12, x12, x1, lsr 23",
        "mov x13, {most_tries}",
        "adrp x14, :got:{finders}",
        "ldr x14, [x14, :got_lo12:{finders}]",
        "4: add x12, x12, 1",
        "and x12, x12, {last_finder}",
        "add x11, x14, x12, lsl 4",
        "5: ldxr x0, [x11]",
        "cbnz x0, 51f",
        "stxr w0, x1, [x11]",
        "cbnz w0, 5b",
        "b 6f",
        "51: cmp x0, x1",
        "b.ne 52f",
        // The entry is this thread's. A mark for this very frame was left by a `longjmp`.
        "ldr x0, [x11, 8]",
        "cmp x0, x15",
        "b.eq 6f",
        "adrp x9, :got:{holds}",
        "ldr x9, [x9, :got_lo12:{holds}]",
        "blr x9",
        "cbz x0, 6f",
        "mov x0, 0",
        "b 8f",
        // The last try takes any entry, since threads that have ended may have left many behind.
        "52: subs x13, x13, 1",
        "b.ne 4b",
        "str x1, [x11]",

        "6: str x15, [x11, 8]!",
        "str x11, [sp, 16]",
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
        "7: mrs x1, tpidr_el0",
        "add x0, x0, x1",
        "add x0, x0, {mark_offset}",
        "8: ldp x29, x30, [sp], 64",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        fixed_offset = sym FIXED_OFFSET,
        finders = sym FINDERS,
        last_finder = const (1 << FINDER_BITS) - 1,
        most_tries = const MOST_TRIES,
        holds = sym holds,
        exact = const EXACT,
        return_copy = const RETURN_COPY_OFFSET,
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
    // An earlier mark that is close above and still holds may be more exact.
    // SAFETY: the mark is so close that only this stack lies in between.
    if before.wrapping_sub(here) < signal_frame::BYTES && unsafe { holds(before) } {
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
    for word in FINDERS.as_flattened().iter().filter(|word| word.load(Relaxed) != 0) {
        word.store(0, Relaxed);
    }
}

/// Does nothing, as the mark itself is quick to read here.
#[inline(always)]
pub(crate) fn swap_may_be_marked(_: u8) -> u8 {
    0
}
