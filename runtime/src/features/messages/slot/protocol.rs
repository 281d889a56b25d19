//! Who may write to a slot, how a message is committed, and how a reader copies the slot meanwhile.
//!
//! A thread holds a slot only while it adds one message. Nobody waits: a slot that is held is
//! passed over. One store commits the length and checksum, so the block is whole at every moment.
//!
//! A reader does not hold the slot. The header serves it as a sequence lock: the magic is [`VACANT`] while
//! the block is being replaced, and no two blocks have the same header.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use luge_format::Sink;
use luge_format::block::{MAGIC, VACANT};

use super::sync::{
    AtomicU64, FromZeros, HEADER_WORDS, MappedBuffer, PAYLOAD_WORDS, checksum, fence,
};

/// The state of a slot that takes no more messages, or has never had any.
pub const CLOSED: u64 = 0;
/// Any greater state is the token of whoever wrote last.
pub const HELD: u64 = 1;

/// One block of a channel's ring, between a word that says who may write and a count of messages.
#[derive(FromZeros)]
#[repr(C)]
pub struct MessageSlot {
    pub(super) state: AtomicU64,
    pub(super) header: [AtomicU64; HEADER_WORDS],
    /// The payload's length in bytes, and in the upper half the block's checksum.
    pub(super) commit: AtomicU64,
    pub(super) payload: [AtomicU64; PAYLOAD_WORDS],
    /// How many messages the slot has held, in all its blocks.
    pub(super) messages: AtomicU64,
}

/// The right to write to a slot. It must be [released](Held::release).
#[derive(Clone, Copy)]
pub struct Held<'a>(pub(super) &'a MessageSlot);

/// Writes words past the end of a block, which only the commit makes part of it.
pub struct Appending<'a> {
    room: &'a [AtomicU64],
    written: usize,
    checksum: u64,
}

impl Appending<'_> {
    #[inline(always)]
    pub fn put(&mut self, word: u64) {
        if let Some(place) = self.room.get(self.written) {
            place.store(word, Relaxed);
            (self.written, self.checksum) = (self.written + 1, checksum(self.checksum, word));
        }
    }
}

impl MessageSlot {
    pub fn state(&self) -> u64 {
        self.state.load(Relaxed)
    }

    /// Holds the slot, if its state is `expected`, which is not [`HELD`].
    #[inline(always)]
    pub fn hold(&self, expected: u64) -> Option<Held<'_>> {
        self.state.compare_exchange(expected, HELD, Acquire, Relaxed).ok().map(|_| Held(self))
    }

    /// Holds the slot unless another thread does, and gives the state that it had.
    pub fn hold_any(&self) -> Option<(Held<'_>, u64)> {
        let before = self.state.fetch_update(Acquire, Relaxed, |it| (it != HELD).then_some(HELD));
        before.ok().map(|state| (Held(self), state))
    }

    pub fn close(&self) {
        let _ = self.state.fetch_update(Relaxed, Relaxed, |it| (it > HELD).then_some(CLOSED));
    }

    /// How many messages the slot has held. A copy that is made afterwards accounts for at least these.
    pub fn messages(&self) -> u64 {
        self.messages.load(Acquire)
    }

    pub fn has_block(&self) -> bool {
        self.header[0].load(Relaxed) != 0
    }

    /// Replaces what `out` holds with the block. Returns `false` if the block was being replaced.
    pub fn copy(&self, out: &mut MappedBuffer) -> bool {
        let header = || self.header.each_ref().map(|word| word.load(Acquire));
        // The magic is read again after the other words: once it is back, so is the commit that goes
        // with them.
        let mut before = header();
        before[0] = self.header[0].load(Acquire);
        let commit = self.commit.load(Acquire);
        let payload =
            self.payload.iter().take(commit as u32 as usize / 8).map(|it| it.load(Relaxed));
        out.clear();
        before
            .into_iter()
            .chain([commit])
            .chain(payload)
            .for_each(|word| out.put(&word.to_le_bytes()));
        fence(Acquire);
        // Here the magic must be read first. If the copy has any word of a later block, the magic is then
        // vacant, or is that block's and makes the rest of its header visible.
        before == header() && before[0] != u64::from_le_bytes(VACANT)
    }
}

impl Held<'_> {
    #[inline(always)]
    pub fn release(self, state: u64) {
        self.0.state.store(state, Release);
    }

    #[inline(always)]
    fn used_words(self) -> usize {
        self.0.commit.load(Relaxed) as u32 as usize / 8
    }

    pub fn has_room(self, words: usize) -> bool {
        self.used_words() + words <= PAYLOAD_WORDS
    }

    /// Adds what `fill` puts, which is at most `words`, if there is room. Returns those `words`.
    #[inline(always)]
    pub fn append(&self, words: usize, fill: impl FnOnce(&mut Appending)) -> Option<&[AtomicU64]> {
        let commit = self.0.commit.load(Relaxed);
        let used = commit as u32 as usize / 8;
        let room = self.0.payload.get(used..used + words)?;
        let mut out = Appending { room, written: 0, checksum: commit >> 32 };
        fill(&mut out);
        self.0.commit.store(out.checksum << 32 | ((used + out.written) * 8) as u64, Release);
        Some(room)
    }

    #[inline(always)]
    pub fn count_message(self) {
        self.0.messages.store(self.0.messages.load(Relaxed).wrapping_add(1), Release);
    }

    /// Replaces the block with one that has only `opening`. Returns whether it is the slot's first.
    /// `header` is the new header's words before its length.
    pub fn begin_block(self, header: [u64; HEADER_WORDS], opening: &[u64]) -> bool {
        let [magic, rest @ ..] = &self.0.header;
        let is_first =
            magic.swap(u64::from_le_bytes(VACANT), Relaxed) == 0 && self.0.messages() == 0;
        fence(Release);
        rest.iter().zip(&header[1..]).for_each(|(place, &word)| place.store(word, Relaxed));
        self.0.commit.store(header.into_iter().fold(u32::MAX.into(), checksum) << 32, Release);
        self.append(opening.len(), |out| opening.iter().for_each(|&word| out.put(word)));
        magic.store(u64::from_le_bytes(MAGIC), Release);
        is_first
    }
}
