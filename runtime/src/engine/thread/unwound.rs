//! Calls that were left by unwinding, and the thread's own stack, on which they can be told from those
//! of a suspended coroutine.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use luge_format::record::ID_SHIFT;
use luge_format::stack::{self, SAME_STACK_BYTES};

use super::recorder::Recorder;
use crate::engine::arch::{cpu, import, tls};
use crate::engine::os;

/// The kernel maps nothing within twice this below the main thread's stack.
const MAIN_STACK_BYTES: usize = 64 << 20;
/// The size that Rust gives a thread's stack. The C library's default is larger.
const THREAD_STACK_BYTES: usize = 2 << 20;
/// The most that the untraced frames between two traced ones are taken to need, on a thread's own stack.
const LARGEST_GAP_BYTES: u32 = 256 << 10;

impl Recorder<'_> {
    /// The addresses that are taken for the thread's own stack. The C library knows better, but it
    /// allocates and takes locks to say so.
    fn own_stack(self) -> Range<usize> {
        let is_main = u64::from(self.link.tid.load(Relaxed)) == self.pid.get();
        // SAFETY: neither call takes a pointer. The kernel puts the random bytes at the top of the main
        // thread's stack, and the C library puts any other thread's descriptor at the top of its own.
        let (top, bytes) = unsafe {
            if is_main {
                (libc::getauxval(libc::AT_RANDOM) as usize, MAIN_STACK_BYTES)
            } else {
                (libc::pthread_self() as usize, THREAD_STACK_BYTES)
            }
        };
        top.saturating_sub(bytes)..top
    }

    /// How far apart two frames may be, and still be taken for frames of the stack that runs now.
    /// Beside a coroutine's stack there may be another.
    pub fn largest_gap_in_stack(self) -> u32 {
        if self.own_stack().contains(&cpu::stack_pointer()) {
            LARGEST_GAP_BYTES
        } else {
            SAME_STACK_BYTES
        }
    }

    /// Whether the innermost call is known to have been unwound, seen from code that runs at `here`.
    fn is_innermost_unwound(self, here: usize, is_import: &dyn Fn(u32) -> bool) -> bool {
        let (top, own_stack) = (self.top.get(), self.own_stack());
        let above = self.stack(top).wrapping_sub(here as u32).cast_signed() as isize;
        let return_slot = here.wrapping_add_signed(above).next_multiple_of(size_of::<usize>());
        if top == 0
            || !stack::is_exact(self.stack(top))
            || !own_stack.contains(&here)
            || !own_stack.contains(&return_slot)
            || above.unsigned_abs() > THREAD_STACK_BYTES
        {
            return false;
        }
        if return_slot < here {
            return true;
        }
        if !is_import(self.key(top) >> ID_SHIFT) || !os::is_readable(return_slot) {
            return false;
        }
        // SAFETY: the word is aligned and readable, and lies in a stack that this thread runs on.
        let return_address = unsafe { (return_slot as *const usize).read_volatile() };
        !import::is_return_from_import(return_address)
    }
}

/// Ends the calling thread's calls that were unwound since its last event, as no more will come.
/// `is_import` says whether an id is an import's.
pub fn end_unwound_calls(is_import: &dyn Fn(u32) -> bool) {
    if tls::current().is_none_or(|thread| thread.top.get() == 0 || thread.handshake.is_busy()) {
        return;
    }
    let here = cpu::stack_pointer();
    Recorder::with(|recorder| {
        let now = cpu::now();
        recorder.drop_stale_calls();
        while recorder.is_innermost_unwound(here, is_import) {
            recorder.guess_end_of_innermost(now);
            recorder.drop_stale_calls();
        }
    });
}
