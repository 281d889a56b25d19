//! The event block that a thread is filling.
//!
//! It is a whole, checksummed block after every commit, so whatever copies it can read it.

use std::mem::offset_of;
use std::sync::atomic::{Ordering::Release, compiler_fence};

use luge_format::Ticks;
use luge_format::block::{COMMIT_OFFSET, HEADER_BYTES, Header, Kind};
use luge_format::checkpoint::Mishap;
use luge_format::image::VACANT;
use luge_format::record::{self, Record, Records};

use super::recorder::Recorder;
use super::{FRAME_BYTES, Thread, Word};
use crate::engine::arch::cpu;
use crate::engine::os::OwnCode;

pub const BLOCK_BYTES: usize = 32 << 10;
pub const PAYLOAD_WORDS: usize = (BLOCK_BYTES - HEADER_BYTES) / 8;
/// A block opens with at most this many of the calls that are open, innermost kept.
pub(super) const LISTED_CALLS: u64 = 256;
/// And with at most this many words of their values.
const LISTED_VALUE_WORDS: usize = 1024;

#[repr(C, align(64))]
pub struct Block {
    header: [Word; COMMIT_OFFSET / 8],
    /// The payload's length and checksum. The length always leaves room for one more word.
    pub commit: Word,
    pub payload: [Word; PAYLOAD_WORDS],
    /// The time of the last record.
    pub last: Word,
}

const _: () = assert!(offset_of!(Block, payload) == HEADER_BYTES);

impl Block {
    #[inline(always)]
    fn payload_words(&self) -> usize {
        self.commit.get() as u32 as usize / 8
    }

    /// Keeps the reader of a dead process from finding it.
    pub(super) fn invalidate(&self) {
        self.header[0].set(0);
    }

    /// The block's words. Another thread may use them only under the handshake.
    pub(super) fn words(&self) -> impl Iterator<Item = u64> {
        let payload = self.payload.iter().take(self.payload_words());
        self.header.iter().chain([&self.commit]).chain(payload).map(Word::get)
    }
}

/// Somewhere to put records.
pub(super) trait Pen {
    fn put(&mut self, word: u64);

    /// The time of the last record.
    fn last(&mut self) -> &mut u64;

    #[inline(always)]
    fn put_all(&mut self, words: impl IntoIterator<Item = u64>) {
        words.into_iter().for_each(|word| self.put(word));
    }

    /// Puts an entry or exit, in at most [`EVENT_WORDS`].
    #[inline(always)]
    fn event(&mut self, tag: u64, key: u32, time: u64) {
        let delta = time.wrapping_sub(std::mem::replace(self.last(), time));
        let delta = u32::try_from(delta).unwrap_or_else(|_| {
            self.put_all(record::time(Ticks(time)));
            0
        });
        self.put(record::event(tag, key, delta));
    }

    /// Puts the entry of the frame at `offset`, and its values.
    #[inline(always)]
    fn entry(&mut self, thread: &Thread, offset: u64) {
        self.event(record::ENTER, thread.key(offset), thread.frame(offset).start.get());
        self.put_all(thread.values_of(offset).iter().map(Word::get));
    }
}

pub(super) const EVENT_WORDS: usize = 3;

/// Adds records to a block, and commits them when dropped.
pub(super) struct Appending<'a> {
    block: &'a Block,
    words: usize,
    checksum: u64,
    last: u64,
}

impl<'a> Appending<'a> {
    #[inline(always)]
    fn to(block: &'a Block) -> Self {
        let checksum = block.commit.get() >> 32;
        Self { block, words: block.payload_words(), checksum, last: block.last.get() }
    }
}

impl Pen for Appending<'_> {
    #[inline(always)]
    fn put(&mut self, word: u64) {
        if let Some(slot) = self.block.payload.get(self.words) {
            slot.set(word);
            self.words += 1;
            self.checksum = cpu::checksum(self.checksum, word);
        }
    }

    #[inline(always)]
    fn last(&mut self) -> &mut u64 {
        &mut self.last
    }
}

impl Drop for Appending<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(Release);
        self.block.commit.set((self.checksum << 32) | (self.words as u64 * 8));
        self.block.last.set(self.last);
    }
}

impl Recorder<'_> {
    /// Makes room for `words`, which are at most half a block.
    #[inline(always)]
    pub fn append(&self, words: usize) -> Appending<'_> {
        if self.block.payload_words() + words >= PAYLOAD_WORDS {
            self.hand_over();
        }
        Appending::to(&self.block)
    }

    #[cold]
    #[inline(never)]
    fn hand_over(self) {
        let _own = OwnCode::new();
        let len = HEADER_BYTES + self.block.payload_words() * 8;
        // SAFETY: the header, commit word and payload lie in a row. Only this thread writes them,
        // and it is busy, so not even a signal handler can before `begin_block`.
        #[allow(unsafe_code)]
        let bytes = unsafe { std::slice::from_raw_parts((&raw const self.block).cast(), len) };
        if !self.session().deliver(bytes, |waited| self.count(Mishap::WaitedTicks, waited.0)) {
            let records = Records::new(bytes.get(HEADER_BYTES..).unwrap_or_default());
            let is_event = |it: &Record| matches!(it, Record::Enter { .. } | Record::Exit { .. });
            self.count(Mishap::Dropped, records.filter(is_event).count() as u64);
        }
        self.begin_block();
    }

    /// Starts the next block with the calls that are open, so that it decodes on its own.
    pub fn begin_block(self) {
        let block = &self.block;
        self.sequence.add(1);
        let time = Ticks(block.last.get());
        let header = Header::new(Kind::Events, self.source(), self.sequence.get(), time);

        let (words, [magic, rest @ ..]) = (header.fixed_words(), &block.header);
        // The process may be killed between any two stores.
        magic.set(u64::from_le_bytes(VACANT));
        compiler_fence(Release);
        rest.iter().zip(&words[1..]).for_each(|(slot, &word)| slot.set(word));
        block.commit.set(words.into_iter().fold(u32::MAX.into(), cpu::checksum) << 32);

        let innermost = self.written.get();
        let unlisted = innermost.saturating_sub(LISTED_CALLS * FRAME_BYTES);
        let mut pen = Appending::to(block);
        let name = self.name.each_ref().map(Word::get);
        pen.put_all(record::thread(name, (unlisted / FRAME_BYTES) as u32));
        for offset in Thread::frames_above(unlisted, innermost) {
            pen.put_all(record::open(self.key(offset), Ticks(self.frame(offset).start.get())));
            if self.values_above(offset - FRAME_BYTES, innermost).len() <= LISTED_VALUE_WORDS {
                pen.put_all(self.values_of(offset).iter().map(Word::get));
            }
        }
        drop(pen);
        compiler_fence(Release);
        magic.set(words[0]);
    }
}
