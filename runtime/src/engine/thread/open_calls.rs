//! The calls that a thread is in as a full stream ends, which has had no room for its blocks.

use luge_format::block::{Header, Kind};
use luge_format::{Sink, Ticks, record};

use super::block::LISTED_CALLS;
use super::{FRAME_BYTES, Thread, Word};
use crate::engine::os::memory::Scratch;

impl Thread {
    /// Replaces what `out` holds with a stand-in for the thread's block, which only lists the stored
    /// calls that are still open. Its checkpoint has the others. The thread records no more.
    pub fn list_open_calls(&self, out: &mut Scratch) {
        out.clear();
        if self.has_lost_file() || self.top.get() == 0 {
            return;
        }
        let innermost = self.written.get().min(self.innermost());
        let unlisted = innermost.saturating_sub(LISTED_CALLS * FRAME_BYTES);
        let time = Ticks(self.block.last.get());
        Header::new(Kind::Events, self.source(), self.sequence.get(), time).write(out, |out| {
            let name = self.name.each_ref().map(Word::get);
            let opening = record::thread(name, (unlisted / FRAME_BYTES) as u32);
            out.put(opening.map(u64::to_le_bytes).as_flattened());
            for offset in Self::frames_above(unlisted, innermost) {
                let call = record::open(self.key(offset), Ticks(self.frame(offset).start.get()));
                out.put(call.map(u64::to_le_bytes).as_flattened());
            }
        });
    }
}
