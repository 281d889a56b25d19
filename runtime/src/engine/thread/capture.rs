//! A thread's state as blocks: the event block so far, then a checkpoint.

use luge_format::block::{Header, Kind};
use luge_format::checkpoint::Checkpoint;
use luge_format::{Sink, Ticks};

use super::Thread;
use super::block::Pen;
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
        self.restore_totals();
        // Without a block, there are no open calls to tell of either.
        let has_block = !out.written().is_empty();
        let last = if has_block { self.block.last.get() } else { self.started.get() };
        let sequence = self.sequence.get();
        Header::new(Kind::Checkpoint, self.source(), sequence, Ticks(last)).write(out, |out| {
            Checkpoint::encode_head(out, has_exited, self.totals.mishaps(), self.totals.counts());
            if !has_block {
                return;
            }
            let mut tail = Tail { out, last };
            for offset in Self::frames_above(self.written.get(), self.innermost()) {
                tail.entry(self, offset);
            }
        });
    }

    /// Puts the event block so far in `out`, which is empty, unless the block has been lost.
    pub fn copy_block(&self, out: &mut Scratch) {
        if !self.has_lost_file() {
            self.block.words().for_each(|word| out.put(&word.to_le_bytes()));
        }
        if self.has_lost_file() {
            out.clear();
        }
    }
}
