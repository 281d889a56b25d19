//! A recording's catalog as blocks in memory, for the reader of a core dump or ring file, with tallies of the
//! other blocks that the reader should find. There are two copies, so that one hole does not cost every name.

use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicU64, compiler_fence};

use luge_format::Ticks;
use luge_format::block::{HEADER_BYTES, Header, Kind, Source};
use luge_format::image::tally;
use luge_sys::memory::Mapping;
use luge_sys::{Errno, PAGE_BYTES};

const HEADER_WORDS: usize = HEADER_BYTES / 8;
/// A tally is a block with no payload, and then its count.
const TALLY_WORDS: usize = HEADER_WORDS + 1;

/// What a tally counts. The discriminant is the tally's index.
#[derive(Clone, Copy)]
pub(crate) enum Tallied {
    /// The ring's slots that have been used.
    Slots,
    /// The threads whose open calls can be found.
    Threads,
}

/// Both copies of the catalog. Each starts with the tallies.
pub struct CatalogCopies(pub [Mapping; 2]);

/// Stores as much of `bytes` as fits in `words`, and leaves the rest of the last word as it is.
fn store(words: &[AtomicU64], bytes: &[u8]) {
    for (word, part) in words.iter().zip(bytes.chunks(8)) {
        let mut whole = word.load(Relaxed).to_le_bytes();
        whole.iter_mut().zip(part).for_each(|(to, &byte)| *to = byte);
        word.store(u64::from_le_bytes(whole), Relaxed);
    }
}

impl CatalogCopies {
    /// Maps room for a catalog of `bytes` bytes.
    pub fn new(bytes: usize) -> Result<Self, Errno> {
        let bytes = bytes.next_multiple_of(PAGE_BYTES);
        Ok(Self([Mapping::reserve(bytes)?, Mapping::reserve(bytes)?]))
    }

    /// The words of each copy from `start` on.
    fn words_from(&self, start: usize) -> impl Iterator<Item = &[AtomicU64]> {
        self.0.iter().filter_map(move |copy| copy.words().get(start..))
    }

    fn counts(&self, tallied: Tallied) -> impl Iterator<Item = &AtomicU64> {
        self.words_from(tallied as usize * TALLY_WORDS + HEADER_WORDS).filter_map(<[_]>::first)
    }

    /// Adds one to a tally. Call this once the counted block is complete.
    pub(crate) fn count(&self, tallied: Tallied) {
        self.counts(tallied).for_each(|count| _ = count.fetch_add(tally::ONE, Release));
    }

    /// Subtracts one from a tally. Call this before the counted block is removed.
    pub(crate) fn uncount(&self, tallied: Tallied) {
        self.counts(tallied).for_each(|count| _ = count.fetch_sub(tally::ONE, Relaxed));
        compiler_fence(Release);
    }

    /// Starts counting for the recording of `source`.
    pub(crate) fn begin(&self, source: Source) {
        for (tallied, kind) in [(Tallied::Slots, Kind::Events), (Tallied::Threads, Kind::Stack)] {
            let mut block = [0; HEADER_BYTES];
            Header::new(Kind::Tally, source, kind as u64, Ticks(0)).seal(&mut block);
            self.words_from(tallied as usize * TALLY_WORDS).for_each(|words| store(words, &block));
            self.counts(tallied).for_each(|count| count.store(tally::ZERO, Relaxed));
        }
    }

    /// Puts `blocks` in one copy and then in the other, so that one is always whole.
    pub fn publish(&self, blocks: &[u8]) {
        for words in self.words_from(2 * TALLY_WORDS) {
            store(words, blocks);
            compiler_fence(Release);
        }
    }
}
