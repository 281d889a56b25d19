//! Calls that were left by unwinding, and the thread's own stack, on which they can be told from those
//! of a suspended coroutine.

use core::ops::Range;

use luge_format::record::ID_SHIFT;
use luge_format::stack::{self, SAME_STACK_BYTES};
use luge_sys::process::{self, THREAD_STACK_BYTES};
use luge_sys::{arch, clock};

use super::recorder::Recorder;
use crate::thread::{Thread, registry};

/// The most that the untraced frames between two traced ones are taken to need, on a thread's own stack.
const LARGEST_GAP_BYTES: u32 = 256 << 10;

/// Whether the call of an import with this id has been left, going by the word at this address of the
/// caller's stack, which held its return address.
type HasLeftImport<'a> = &'a dyn Fn(u32, usize) -> bool;

impl Recorder<'_> {
    fn own_stack(self) -> Range<usize> {
        let source = self.source();
        process::stack_range(source.tid == source.pid)
    }

    /// How far apart two frames may be, and still be taken for frames of the stack that runs now.
    /// Beside a coroutine's stack there may be another.
    pub fn largest_gap_in_stack(self) -> u32 {
        if self.own_stack().contains(&arch::stack::pointer()) {
            LARGEST_GAP_BYTES
        } else {
            SAME_STACK_BYTES
        }
    }

    /// Whether the innermost call is known to have been unwound, seen from code that runs at `here`.
    fn is_innermost_unwound(self, here: usize, has_left_import: HasLeftImport) -> bool {
        let (top, own_stack) = (self.top.get(), self.own_stack());
        let above = self.stack(top).wrapping_sub(here as u32).cast_signed() as isize;
        let return_slot = here.wrapping_add_signed(above).next_multiple_of(size_of::<usize>());
        let can_tell = top != 0
            && stack::is_exact(self.stack(top))
            && own_stack.contains(&here)
            && own_stack.contains(&return_slot)
            && above.unsigned_abs() <= THREAD_STACK_BYTES;
        can_tell && (return_slot < here || has_left_import(self.key(top) >> ID_SHIFT, return_slot))
    }
}

/// Ends the calling thread's calls that were unwound since its last event, as no more will come.
pub(crate) fn end_unwound_calls(has_left_import: HasLeftImport) {
    // The time of the counted calls that have ended is still to be given to their owner.
    let has_work = |thread: &Thread| thread.top.get() != 0 || thread.tree().counted_calls() != 0;
    if registry::current().is_none_or(|thread| !has_work(thread) || thread.handshake.is_busy()) {
        return;
    }
    let here = arch::stack::pointer();
    Recorder::with(|recorder| {
        let now = clock::now();
        recorder.time_all_calls(now);
        recorder.drop_stale_calls();
        while recorder.is_innermost_unwound(here, has_left_import) {
            recorder.guess_end_of_innermost(now);
            recorder.drop_stale_calls();
        }
    });
}
