//! The part of a thread's state that a reader needs after a kill: its block and its open calls.
#![allow(unsafe_code)]

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::compiler_fence;

use luge_format::Ticks;
use luge_format::block::{Header, Kind};
use luge_format::image::{self, StackLabel};

use super::recorder::Recorder;
use super::{DEEPEST, FRAME_BYTES, FRAMES, Frame, Thread, VALUE_WORDS};
use crate::engine::os::memory::{self, PAGE_BYTES};
use crate::engine::session::Session;

/// Where the two runs of pages start that go in a ring file, and how long they are: from the label
/// into the values, and the outermost frames.
const RUNS: [(usize, usize); 2] =
    [(offset_of!(Thread, label), 40 << 10), (offset_of!(Thread, frames), 24 << 10)];
/// What a thread takes in a ring file.
pub const FILED_BYTES: usize = RUNS[0].1 + RUNS[1].1;

const _: () = {
    assert!(RUNS[0].0.is_multiple_of(PAGE_BYTES) && RUNS[1].0.is_multiple_of(PAGE_BYTES));
    assert!(offset_of!(Thread, top) - RUNS[0].0 == StackLabel::BYTES);
    assert!(offset_of!(Thread, block) - RUNS[0].0 == StackLabel::BLOCK_OFFSET);
    let [start, seal, key, values_end] = image::Frame::OFFSETS;
    assert!(size_of::<Frame>() == image::Frame::BYTES && offset_of!(Frame, start) == start);
    assert!(offset_of!(Frame, seal) == seal && offset_of!(Frame, key) == key);
    assert!(offset_of!(Frame, values_end) == values_end);
};

impl Thread {
    fn run(&self, offset: usize) -> *const u8 {
        std::ptr::from_ref(self).cast::<u8>().wrapping_add(offset)
    }

    /// Lets go of any ring file's pages, and leaves them as they are.
    ///
    /// # Safety
    /// The thread is the caller, or cannot record meanwhile.
    pub unsafe fn leave_file(&self) {
        if self.room.0.swap(0, Relaxed) != 0 {
            // SAFETY: these are whole pages of atomics, for which zeros are a thread with no calls.
            RUNS.into_iter().for_each(|(at, len)| unsafe { memory::wipe(self.run(at), len) });
        }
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
        let clear = || {
            let open = Thread::frames_above(0, self.top.get().min(DEEPEST));
            open.for_each(|offset| self.frame(offset).seal.store(0, Relaxed));
            self.top.set(0);
        };
        clear();
        // SAFETY: this is the thread.
        unsafe { self.leave_file() };
        let Some((room, mut home)) = self.session().file.as_ref().and_then(|it| it.take_room())
        else {
            return;
        };
        self.room.set(room as u64 + 1);
        // SAFETY: these are whole pages of atomics, which nobody else reads before the thread has
        // joined. The new ones hold zeros, or the state of a thread that has ended.
        if !RUNS.into_iter().all(|(at, len)| unsafe { home.adopt(self.run(at), len, |_| ()) }) {
            // SAFETY: this is the thread.
            unsafe { self.leave_file() };
        }
        clear();
    }

    /// Says where the open calls lie. Call it once the first block has begun.
    pub fn label_stack(self) {
        let values = offset_of!(Thread, values) - RUNS[0].0;
        let (value_words, frames) = match self.room.get() {
            0 => (VALUE_WORDS, (RUNS[1].0 - RUNS[0].0, FRAMES)),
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
        self.session().keeping.count(Kind::Stack);
    }
}
