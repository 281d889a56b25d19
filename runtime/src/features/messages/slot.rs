//! One block of a channel's ring, and who may write to it.
//!
//! A thread holds a slot only while it adds one message. Nobody waits: a slot that is held is
//! passed over. One store commits the length and checksum, so the block is whole at every moment.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use luge_format::Sink;
use luge_format::block::{COMMIT_OFFSET, HEADER_BYTES, Header, MAGIC};
use luge_format::image::VACANT;
use luge_format::message::SLOT_BYTES;
use luge_sys::PAGE_BYTES;
use luge_sys::arch::cpu;
use luge_sys::buffer::MappedBuffer;
use luge_sys::memory::{self, Backing};

/// The state of a slot that takes no more messages, or has never had any.
pub const CLOSED: u64 = 0;
/// Any greater state is the [token](super::author) of whoever wrote last.
pub const HELD: u64 = 1;
pub const PAYLOAD_WORDS: usize = (SLOT_BYTES - HEADER_BYTES) / 8 - 2;

#[derive(zerocopy::FromZeros)]
#[repr(C)]
pub struct MessageSlot {
    state: AtomicU64,
    header: [AtomicU64; COMMIT_OFFSET / 8],
    commit: AtomicU64,
    payload: [AtomicU64; PAYLOAD_WORDS],
    /// How many messages it has held, in all its blocks.
    messages: AtomicU64,
}

const _: () =
    assert!(size_of::<MessageSlot>() == SLOT_BYTES && SLOT_BYTES.is_multiple_of(PAGE_BYTES));
const _: () =
    assert!(offset_of!(MessageSlot, payload) - offset_of!(MessageSlot, header) == HEADER_BYTES);

/// The right to write to a slot. It must be [released](Held::release).
#[derive(Clone, Copy)]
pub struct Held<'a>(&'a MessageSlot);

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
            (self.written, self.checksum) = (self.written + 1, cpu::checksum(self.checksum, word));
        }
    }
}

impl MessageSlot {
    pub fn state(&self) -> u64 {
        self.state.load(Relaxed)
    }

    /// Holds it, if its state is `expected`, which is not [`HELD`].
    #[inline(always)]
    pub fn hold(&self, expected: u64) -> Option<Held<'_>> {
        self.state.compare_exchange(expected, HELD, Acquire, Relaxed).ok().map(|_| Held(self))
    }

    /// Holds it unless somebody does, and gives the state that it had.
    pub fn hold_any(&self) -> Option<(Held<'_>, u64)> {
        let before = self.state.fetch_update(Acquire, Relaxed, |it| (it != HELD).then_some(HELD));
        before.ok().map(|state| (Held(self), state))
    }

    pub fn close(&self) {
        let _ = self.state.fetch_update(Relaxed, Relaxed, |it| (it > HELD).then_some(CLOSED));
    }

    /// No copy that is made afterwards has fewer.
    pub fn messages(&self) -> u64 {
        self.messages.load(Acquire)
    }

    pub fn has_block(&self) -> bool {
        self.header[0].load(Relaxed) != 0
    }

    /// Replaces what `out` holds with the block. Returns `false` if that was being replaced.
    pub fn copy(&self, out: &mut MappedBuffer) -> bool {
        // The magic last: once that is back, so is the commit that goes with the rest.
        let header = || {
            let mut words = self.header.each_ref().map(|word| word.load(Acquire));
            words[0] = self.header[0].load(Acquire);
            words
        };
        let (before, commit) = (header(), self.commit.load(Acquire));
        let payload =
            self.payload.iter().take(commit as u32 as usize / 8).map(|it| it.load(Relaxed));
        out.clear();
        before
            .into_iter()
            .chain([commit])
            .chain(payload)
            .for_each(|word| out.put(&word.to_le_bytes()));
        fence(Acquire);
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

    /// Adds what `fill` puts, which is at most `words`, if there is room for that. Returns it.
    #[inline(always)]
    pub fn append(&self, words: usize, fill: impl FnOnce(&mut Appending)) -> Option<&[AtomicU64]> {
        let commit = self.0.commit.load(Relaxed);
        let used = commit as u32 as usize / 8;
        let room = self.0.payload.get(used..used + words)?;
        let mut pen = Appending { room, written: 0, checksum: commit >> 32 };
        fill(&mut pen);
        self.0.commit.store(pen.checksum << 32 | ((used + pen.written) * 8) as u64, Release);
        Some(room)
    }

    #[inline(always)]
    pub fn count_message(self) {
        self.0.messages.store(self.0.messages.load(Relaxed).wrapping_add(1), Release);
    }

    /// Moves the slot's pages to `backing`. Returns whether it could.
    #[allow(unsafe_code)]
    pub fn move_to(self, backing: &mut Backing) -> bool {
        let MessageSlot { state, header, commit, payload, messages } = self.0;
        let words =
            [state].into_iter().chain(header).chain([commit]).chain(payload).chain([messages]);
        // A slot that has had no block is all zeros but for its state.
        let words = words.take(if self.0.has_block() { usize::MAX } else { 1 });
        let fill = |new: &[AtomicU64]| {
            new.iter().zip(words).for_each(|(to, from)| to.store(from.load(Relaxed), Relaxed));
        };
        // SAFETY: a slot is whole pages of atomic words. It is held, so none of them changes, and
        // other threads find it held in the old pages and the new.
        unsafe { backing.replace(memory::addresses_of(self.0), fill) }
    }

    /// Replaces the block with one that has only `opening`. Returns whether it is the slot's first.
    pub fn begin_block(self, header: Header, opening: &[u64]) -> bool {
        let [magic, rest @ ..] = &self.0.header;
        let is_first =
            magic.swap(u64::from_le_bytes(VACANT), Relaxed) == 0 && self.0.messages() == 0;
        fence(Release);
        let words = header.fixed_words();
        rest.iter().zip(&words[1..]).for_each(|(place, &word)| place.store(word, Relaxed));
        self.0.commit.store(words.into_iter().fold(u32::MAX.into(), cpu::checksum) << 32, Release);
        self.append(opening.len(), |pen| opening.iter().for_each(|&word| pen.put(word)));
        magic.store(u64::from_le_bytes(MAGIC), Release);
        is_first
    }
}
