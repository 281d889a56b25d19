//! Each thread's thread-local words, which assembly can reach without a call.
//!
//! The words are found through a TLS descriptor, because the initial-exec model would stop a library from
//! loading. They have a fixed offset from the thread pointer, except in a library that is loaded late and has
//! more thread-locals than the loader has spare room for.

use core::sync::atomic::Ordering::Relaxed;

use super::own_mark;
use super::thread_pointer::{self, FIXED_OFFSET, Found, find};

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
        // SAFETY: the offset is that of one of this thread's words.
        unsafe { thread_pointer::load(offset() + self as isize) }
    }

    /// Sets the word in the calling thread.
    ///
    /// # Safety
    /// `value` is not above [`UNBUFFERED`], or is the address of the state that the word is meant to point
    /// to.
    pub unsafe fn set(self, value: usize) {
        // SAFETY: the offset is that of one of this thread's words.
        unsafe { thread_pointer::store(offset() + self as isize, value) };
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
