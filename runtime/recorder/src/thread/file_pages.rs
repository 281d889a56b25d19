//! The pages of a thread's state that a reader needs after a kill: its block and its open calls. These pages
//! may lie in a ring file, and are then lost if that is truncated.
//!
//! The thread's epoch lies beside them, so after a loss its next event takes the slow path, whatever the
//! file now holds. Its counts and the number of its block are never in the file.
#![allow(unsafe_code)]

use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use luge_format::image::{self, StackLabel};
use luge_sys::buffer::MappedList;
use luge_sys::{PAGE_BYTES, memory};

use super::mapping::{FIRST_FRAME_BYTES, FRAMES_OFFSET};
use super::state::{FRAME_BYTES, FRAMES, Frame, Thread};
use crate::callbacks::THREAD_FILE;
use crate::catalog_copies::Tallied;
use crate::session::Session;

/// Where the first run of pages starts, and its size. The run reaches from the label into the values. The
/// second run is the outermost frames.
const LABEL_OFFSET: usize = offset_of!(Thread, label);
const BLOCK_RUN_BYTES: usize = size_of::<Thread>() - LABEL_OFFSET;
/// The size of one thread's room in a ring file.
pub const ROOM_BYTES: usize = BLOCK_RUN_BYTES + FIRST_FRAME_BYTES;

const _: () = {
    assert!(LABEL_OFFSET.is_multiple_of(PAGE_BYTES));
    assert!(BLOCK_RUN_BYTES == (40usize << 10).next_multiple_of(PAGE_BYTES));
    assert!(offset_of!(Thread, top) - LABEL_OFFSET == StackLabel::BYTES);
    assert!(offset_of!(Thread, counted) - LABEL_OFFSET == StackLabel::COUNTED_OFFSET);
    assert!(
        LABEL_OFFSET - offset_of!(Thread, request) == (8usize << 10).next_multiple_of(PAGE_BYTES)
    );
    assert!(offset_of!(Thread, block) - LABEL_OFFSET == StackLabel::BLOCK_OFFSET);
    let [start, seal, key, values_end] = image::Frame::OFFSETS;
    assert!(size_of::<Frame>() == image::Frame::BYTES && offset_of!(Frame, start) == start);
    assert!(offset_of!(Frame, seal) == seal && offset_of!(Frame, key) == key);
    assert!(offset_of!(Frame, values_end) == values_end);
};

impl Thread {
    /// The addresses of the two runs of pages.
    fn file_pages(&self) -> [Range<usize>; 2] {
        let run = |offset: usize, bytes| {
            let start = self.address(offset as isize).addr();
            start..start + bytes
        };
        [run(LABEL_OFFSET, BLOCK_RUN_BYTES), run(FRAMES_OFFSET, FIRST_FRAME_BYTES)]
    }

    /// The number of the thread's room in a ring file, if it has one.
    pub(crate) fn room(&self) -> Option<usize> {
        (self.room.get() as usize).checked_sub(1)
    }

    /// Moves into a ring file, if there is one with room. The pages then hold zeros, or the state of a
    /// thread that has ended. Only the thread itself calls this, before it joins a session.
    pub(crate) fn enter_file(&self) {
        let Some(file) = THREAD_FILE.get() else { return };
        let Some(mut room) = file.take_room(self.file_pages()) else { return };
        self.room.set(room.number as u64 + 1);
        // SAFETY: the runs are whole pages of atomics, for which any bits are valid.
        let replace = |pages| unsafe { room.pages.replace(pages, |_| ()) };
        if !self.file_pages().into_iter().all(replace) {
            file.leave_room(room.number);
            self.leave_file();
        }
    }

    /// Lets go of any ring file's pages, and leaves the file as it is. A thread that recorded meanwhile
    /// would lose its open calls in the middle of an event, so the caller is the thread or knows it idle.
    pub(crate) fn leave_file(&self) {
        if self.room.0.swap(0, Relaxed) != 0 {
            self.wipe_file_pages();
        }
    }

    fn wipe_file_pages(&self) {
        for pages in self.file_pages() {
            // SAFETY: the runs are whole pages of atomics, for which zeros are a thread with no calls.
            unsafe { memory::wipe(pages) };
        }
    }

    /// Where the values and frames lie, as a reader will find them.
    pub(crate) fn stack_label(&self) -> StackLabel {
        let values_offset = offset_of!(Thread, values) - LABEL_OFFSET;
        let (value_words, frames_offset, frames) = match self.room() {
            None => (self.values().len(), self.frames_offset_in_core() - LABEL_OFFSET, FRAMES),
            Some(_) => (
                (BLOCK_RUN_BYTES - values_offset) / 8,
                BLOCK_RUN_BYTES,
                FIRST_FRAME_BYTES / FRAME_BYTES as usize,
            ),
        };
        StackLabel {
            values: (values_offset as u64, value_words as u64),
            frames: (frames_offset as u64, frames as u64),
        }
    }

    /// Removes the stack label of a thread that has ended, so that no reader looks for its open calls.
    pub fn unlabel(&self, session: &Session) {
        session.copies.uncount(Tallied::Threads);
        self.label[0].set(0);
        if let (Some(file), Some(room)) = (THREAD_FILE.get(), self.room()) {
            file.free_room(room);
        }
    }

    /// Whether the thread's block and open calls are in a file that has been lost.
    pub(super) fn has_lost_file(&self) -> bool {
        self.room().is_some() && THREAD_FILE.get().is_some_and(|file| file.check())
    }

    /// Saves each function's total time, from the thread's own SIGBUS handler. An exit that the fault
    /// interrupted is about to set its function's total from a frame that is now zeros.
    pub fn save_totals(&self) {
        let is_at_risk = self.room().is_some() && self.handshake.is_busy();
        if let Some(mut saved) = self.saved_totals.try_lock().filter(|_| is_at_risk)
            && saved.is_empty()
        {
            self.totals().counts().for_each(|(id, counts)| saved.push((id, counts.total.0)));
        }
    }

    /// Repairs each total that has fallen since it was saved, by adding the saved value.
    pub fn restore_totals(&self) {
        if let Some(mut saved) = self.saved_totals.try_lock() {
            self.restore_totals_from(&mut saved);
        }
    }

    pub(crate) fn restore_totals_from(&self, saved: &mut MappedList<(u32, u64)>) {
        for &(id, total) in core::mem::take(saved).iter() {
            let counter = self.totals().counter(id);
            if counter.total.get() < total {
                counter.total.add(total);
            }
        }
    }

    /// Takes an idle thread's pages out of the lost file, so that it does not fault: it may have SIGBUS
    /// blocked. The epoch has been bumped, so the thread recovers before it records again, and waits for
    /// the lock to do that.
    pub fn detach_if_idle(&self) {
        if let Some(_held) = self.saved_totals.try_lock()
            && self.room().is_some()
            && !self.handshake.is_busy()
        {
            self.wipe_file_pages();
        }
    }
}
