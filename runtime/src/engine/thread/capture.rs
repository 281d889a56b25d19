//! A thread's state as blocks: the event block so far, then a checkpoint.

use luge_format::block::{Header, Kind};
use luge_format::checkpoint::Checkpoint;
use luge_format::{Sink, Ticks};

use super::block::Pen;
use super::{DEEPEST, Thread};
use crate::engine::os::memory::Scratch;

struct Tail<'a> {
    out: &'a mut Scratch,
    last: u64,
}

impl Pen for Tail<'_> {
    fn put(&mut self, word: u64) {
        self.out.put(&word.to_le_bytes());
    }

    fn last(&mut self) -> &mut u64 {
        &mut self.last
    }
}

impl Thread {
    /// Replaces what `out` holds. If the thread runs meanwhile, the result is garbage of bounded
    /// size, which the handshake then discards.
    pub fn capture(&self, out: &mut Scratch, has_exited: bool) {
        out.clear();
        self.copy_block(out);
        let (sequence, last) = (self.block.sequence.get(), self.block.last.get());
        Header::new(Kind::Checkpoint, self.source(), sequence, Ticks(last)).write(out, |out| {
            Checkpoint::encode_head(out, has_exited, self.totals.mishaps(), self.totals.counts());
            let mut tail = Tail { out, last };
            for offset in Self::frames_above(self.written.get(), self.top.get().min(DEEPEST)) {
                tail.entry(self, offset);
            }
        });
    }

    /// Appends the event block so far.
    pub fn copy_block(&self, out: &mut Scratch) {
        self.block.words().for_each(|word| out.put(&word.to_le_bytes()));
    }
}
