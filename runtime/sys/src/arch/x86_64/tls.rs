//! Each thread's thread-local words, which assembly can reach without a call.
//!
//! The words are found through a TLS descriptor, because the initial-exec model would stop a library from
//! loading. They have a fixed offset from the thread pointer, except in a library that is loaded late and has
//! more thread-locals than the loader has spare room for.

use core::arch::{asm, naked_asm};
use core::sync::atomic::AtomicIsize;
use core::sync::atomic::Ordering::Relaxed;

use super::own_mark;

/// The value of a word in a thread that has no state yet.
pub const NEW: usize = 0;
/// The value of a word in one of luge's own threads.
pub const UNTRACED: usize = 1;
/// The value of a word while its state is being made, or if that failed. Any greater value is an address.
pub const UNBUFFERED: usize = 2;

/// Selects a thread-local word. The discriminant is the word's offset from the first word.
#[derive(Clone, Copy)]
pub enum ThreadWord {
    /// Points to the thread's state for recordings.
    Recording = 0,
    /// Points to the thread's state for queries.
    Queries = 8,
}

/// The offset, from the first word, of a byte that is set while the thread may have the own-code mark. A path
/// that must be very short tests that, as reading the mark itself takes longer.
pub const MAY_BE_MARKED_OFFSET: isize = 16;

/// The first word's offset from the thread pointer, once that is known to be the same in every thread.
static FIXED_OFFSET: AtomicIsize = AtomicIsize::new(0);

#[repr(C)]
struct Found {
    offset: isize,
    is_fixed: usize,
}

/// The first word's offset from the thread pointer. A thread's first call may use `malloc`.
#[unsafe(naked)]
extern "C" fn find() -> Found {
    naked_asm!(
        ".cfi_startproc",
        "push rbx",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_offset rbx, -16",
        "lea rax, [rip + luge_thread_{id}@TLSDESC]",
        "mov rbx, rax",
        "call [rax + luge_thread_{id}@TLSCALL]",
        // The offset is fixed if the linker replaced the call, or if the descriptor just holds the offset.
        "xor edx, edx",
        "cmp rbx, rax",
        "je 2f",
        "cmp [rbx + 8], rax",
        "jne 3f",
        "2: inc edx",
        "3: pop rbx",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        ".pushsection .tbss.luge_thread,\"awT\",@nobits",
        ".balign 8",
        ".globl luge_thread_{id}",
        ".hidden luge_thread_{id}",
        ".type luge_thread_{id}, @object",
        "luge_thread_{id}: .zero 24",
        ".size luge_thread_{id}, 24",
        ".popsection",
        id = sym ID,
    )
}

/// The words' symbol is `luge_thread_` and then this static's symbol. So another version of luge in the same
/// object has words of its own.
pub static ID: () = ();

/// The first word's offset from the thread pointer, if that is the same in every thread.
pub fn fixed_offset() -> Option<isize> {
    let Found { offset, is_fixed } = find();
    (is_fixed != 0).then(|| {
        FIXED_OFFSET.store(offset, Relaxed);
        offset
    })
}

/// The first word's offset from the calling thread's pointer.
#[inline(always)]
pub fn offset() -> isize {
    match FIXED_OFFSET.load(Relaxed) {
        0 => find_as_own_code(),
        fixed => fixed,
    }
}

#[cold]
#[inline(never)]
fn find_as_own_code() -> isize {
    // SAFETY: the C library gives each thread a valid `errno`.
    let (mark_before, errno) = (own_mark::mark(), unsafe { *libc::__errno_location() });
    let offset = find().offset;
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
    own_mark::restore(mark_before);
    offset
}

impl ThreadWord {
    /// The word's value in the calling thread.
    #[inline(always)]
    pub fn get(self) -> usize {
        let offset = offset() + self as isize;
        let value;
        // SAFETY: the offset is that of one of this thread's words.
        unsafe {
            asm!("mov {}, fs:[{}]", out(reg) value, in(reg) offset, options(nostack, readonly))
        };
        value
    }

    /// Sets the word in the calling thread.
    ///
    /// # Safety
    /// `value` is not above [`UNBUFFERED`], or is the address of the state that the word is meant to point
    /// to.
    pub unsafe fn set(self, value: usize) {
        let offset = offset() + self as isize;
        // SAFETY: the offset is that of one of this thread's words.
        unsafe { asm!("mov fs:[{}], {}", in(reg) offset, in(reg) value, options(nostack)) };
    }

    /// Sets the word to [`UNBUFFERED`], so that the calling thread has no state and gets none.
    pub fn make_unbuffered(self) {
        // SAFETY: the value is no address.
        unsafe { self.set(UNBUFFERED) };
    }

    /// Resets the word, so that the calling thread gets a new state at its next event. Luge's own threads
    /// stay untraced.
    pub fn renew(self) {
        if self.get() != UNTRACED {
            // SAFETY: the value is no address.
            unsafe { self.set(NEW) };
        }
    }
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

/// Makes the calling thread one of luge's own.
pub fn make_untraced() {
    for word in [ThreadWord::Recording, ThreadWord::Queries] {
        // SAFETY: the value is no address.
        unsafe { word.set(UNTRACED) };
    }
}

/// Whether the calling thread is one of luge's own.
#[inline]
pub fn is_untraced() -> bool {
    ThreadWord::Recording.get() == UNTRACED
}
