//! Writing a thread's frames as records, to its own block or to a copy.

use luge_format::{Ticks, record};

use super::state::{FRAME_BYTES, Thread, frames_above};
use super::word::Word;

/// The most words that an exit takes. An entry may take one more, which marks it as late.
pub(crate) const EVENT_WORDS: usize = 3;
/// A block opens with at most this many of the calls that are open, innermost kept.
const LISTED_CALLS: u64 = 256;
/// A block opens with at most this many words of those calls' values.
const LISTED_VALUE_WORDS: usize = 1024;

/// Somewhere to put records.
pub(crate) trait RecordWriter {
    fn put(&mut self, word: u64);

    /// The time of the last record.
    fn last_time(&mut self) -> &mut u64;

    #[inline(always)]
    fn put_all(&mut self, words: impl IntoIterator<Item = u64>) {
        words.into_iter().for_each(|word| self.put(word));
    }

    /// Puts an entry or exit, in at most [`EVENT_WORDS`].
    #[inline(always)]
    fn put_event(&mut self, tag: u64, key: u32, time: u64) {
        let delta = time.wrapping_sub(core::mem::replace(self.last_time(), time));
        let delta = u32::try_from(delta).unwrap_or_else(|_| {
            self.put_all(record::time(Ticks(time)));
            0
        });
        self.put(record::event(tag, key, delta));
    }

    /// Puts the entry of the frame at `offset`, and its values.
    #[inline(always)]
    fn put_entry(&mut self, thread: &Thread, offset: u64) {
        self.put_event(record::ENTER, thread.key(offset), thread.frame(offset).start.get());
        self.put_all(thread.is_late(offset).then_some(record::LATE));
        self.put_all(thread.values_of(offset).iter().map(Word::get));
    }

    /// Puts what a block opens with: the thread's name, and the open calls up to the `innermost`.
    fn put_opening(&mut self, thread: &Thread, innermost: u64) {
        let unlisted = innermost.saturating_sub(LISTED_CALLS * FRAME_BYTES);
        let name = thread.name.each_ref().map(Word::get);
        self.put_all(record::thread(name, (unlisted / FRAME_BYTES) as u32));
        for offset in frames_above(unlisted, innermost) {
            self.put_all(record::open(thread.key(offset), Ticks(thread.frame(offset).start.get())));
            self.put_all(thread.is_late(offset).then_some(record::LATE));
            if thread.values_above(offset - FRAME_BYTES, innermost).len() <= LISTED_VALUE_WORDS {
                self.put_all(thread.values_of(offset).iter().map(Word::get));
            }
        }
    }
}
