//! The part of a thread's state that a reader needs after a kill: its block and its open calls.
#![allow(unsafe_code)]

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::compiler_fence;

use luge_format::Ticks;
use luge_format::block::{Header, Kind};
use luge_format::image::{self, StackLabel};

use super::mapping::{FIRST_FRAME_BYTES, FRAMES_OFFSET};
use super::recorder::Recorder;
use super::{FRAME_BYTES, FRAMES, Frame, Thread};
use crate::engine::evidence::truncation;
use crate::engine::os::memory::{self, PAGE_BYTES};
use crate::engine::session::Session;

/// Where the two runs of pages start that go in a ring file, and how long they are: from the label
/// into the values, and the outermost frames.
const RUNS: [(usize, usize); 2] =
    [(offset_of!(Thread, label), 40 << 10), (FRAMES_OFFSET, FIRST_FRAME_BYTES)];
/// What a thread takes in a ring file.
pub const FILED_BYTES: usize = RUNS[0].1 + RUNS[1].1;

const _: () = {
    assert!(RUNS[0].0.is_multiple_of(PAGE_BYTES) && RUNS[1].0.is_multiple_of(PAGE_BYTES));
    assert!(RUNS[0].0 + RUNS[0].1 == size_of::<Thread>());
    assert!(offset_of!(Thread, top) - RUNS[0].0 == StackLabel::BYTES);
    assert!(offset_of!(Thread, block) - RUNS[0].0 == StackLabel::BLOCK_OFFSET);
    let [start, seal, key, values_end] = image::Frame::OFFSETS;
    assert!(size_of::<Frame>() == image::Frame::BYTES && offset_of!(Frame, start) == start);
    assert!(offset_of!(Frame, seal) == seal && offset_of!(Frame, key) == key);
    assert!(offset_of!(Frame, values_end) == values_end);
};

impl Thread {
    fn run(&self, offset: usize) -> *const u8 {
        self.address(offset as isize)
    }

    pub(super) fn forget_open_calls(&self) {
        for offset in Thread::frames_above(0, self.innermost()) {
            self.frame(offset).seal.store(0, Relaxed);
        }
        self.top.set(0);
    }

    /// Lets go of any ring file's pages, and leaves them as they are.
    ///
    /// # Safety
    /// The thread is the caller, or cannot record meanwhile.
    pub unsafe fn leave_file(&self) {
        if self.room.0.swap(0, Relaxed) != 0 {
            // SAFETY: the caller's promise.
            unsafe { self.wipe_filed_pages() };
        }
    }

    /// # Safety
    /// As for [`Self::leave_file`].
    pub(super) unsafe fn wipe_filed_pages(&self) {
        // SAFETY: these are whole pages of atomics, for which zeros are a thread with no calls.
        RUNS.into_iter().for_each(|(at, len)| _ = unsafe { memory::wipe(self.run(at), len) });
    }

    /// The thread has ended, so no reader is to look for its open calls.
    pub fn unlabel(&self, session: &Session) {
        session.keeping.uncount(Kind::Stack);
        self.label[0].set(0);
        if let (Some(file), Some(room)) = (&session.file, self.room.get().checked_sub(1)) {
            file.free_room(room as usize);
        }
    }
}

impl Recorder<'_> {
    /// Moves into the session's ring file, if it has one with room, and forgets any open calls.
    pub fn clear_stack(self) {
        self.forget_open_calls();
        // SAFETY: this is the thread.
        unsafe { self.leave_file() };
        let Some((room, mut home)) = self.session().file.as_ref().and_then(|it| it.take_room())
        else {
            return;
        };
        self.room.set(room as u64 + 1);
        truncation::enter_room(room, RUNS.map(|(at, len)| (self.run(at), len)));
        // SAFETY: these are whole pages of atomics, which nobody else reads before the thread has
        // joined. The new ones hold zeros, or the state of a thread that has ended.
        if !RUNS.into_iter().all(|(at, len)| unsafe { home.adopt(self.run(at), len, |_| ()) }) {
            truncation::leave_room(room);
            // SAFETY: this is the thread.
            unsafe { self.leave_file() };
        }
        self.forget_open_calls();
    }

    /// Says where the open calls lie. Call it once the first block has begun.
    pub fn label_stack(self) {
        self.relabel_stack();
        self.session().keeping.count(Kind::Stack);
    }

    /// Brings the label up to date with how much is mapped.
    pub fn relabel_stack(self) {
        let values = offset_of!(Thread, values) - RUNS[0].0;
        let (value_words, frames) = match self.room.get() {
            0 => (self.values().len(), (self.frames_offset_in_core() - RUNS[0].0, FRAMES)),
            _ => ((RUNS[0].1 - values) / 8, (RUNS[0].1, RUNS[1].1 / FRAME_BYTES as usize)),
        };
        let label = StackLabel {
            values: (values as u64, value_words as u64),
            frames: (frames.0 as u64, frames.1 as u64),
        };
        let mut block = [[0; 8]; StackLabel::BYTES / 8];
        block
            .iter_mut()
            .rev()
            .zip(label.words().iter().rev())
            .for_each(|(to, word)| *to = word.to_le_bytes());
        Header::new(Kind::Stack, self.source(), 0, Ticks(0)).seal(block.as_flattened_mut());
        for (to, word) in self.label.iter().zip(block).rev() {
            compiler_fence(Release);
            to.set(u64::from_le_bytes(word));
        }
    }
}
