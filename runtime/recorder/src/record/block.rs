//! Adding records to a thread's event block, and handing the block over when it is full.

use core::sync::atomic::Ordering::Release;
use core::sync::atomic::compiler_fence;
use core::time::Duration;

use luge_format::block::{HEADER_BYTES, Header, Kind};
use luge_format::checkpoint::Mishap;
use luge_format::image::VACANT;
use luge_format::{Ticks, record};
use luge_sys::arch::cpu;
use luge_sys::{OwnCode, clock, wait};

use super::recorder::Recorder;
use crate::callbacks::CALLBACKS;
use crate::session::Delivery;
use crate::thread::records::RecordWriter;
use crate::thread::state::{Block, PAYLOAD_WORDS};

/// Adds records to a block, and commits them when dropped.
pub(super) struct BlockWriter<'a> {
    block: &'a Block,
    words: usize,
    checksum: u64,
    last_time: u64,
}

impl<'a> BlockWriter<'a> {
    #[inline(always)]
    fn to(block: &'a Block) -> Self {
        let checksum = block.commit.get() >> 32;
        Self { block, words: block.payload_words(), checksum, last_time: block.last.get() }
    }
}

impl RecordWriter for BlockWriter<'_> {
    #[inline(always)]
    fn put(&mut self, word: u64) {
        if let Some(slot) = self.block.payload.get(self.words) {
            slot.set(word);
            self.words += 1;
            self.checksum = cpu::checksum(self.checksum, word);
        }
    }

    #[inline(always)]
    fn last_time(&mut self) -> &mut u64 {
        &mut self.last_time
    }
}

impl Drop for BlockWriter<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(Release);
        self.block.commit.set((self.checksum << 32) | (self.words as u64 * 8));
        self.block.last.set(self.last_time);
    }
}

impl Recorder<'_> {
    /// Returns a writer with room for `words` words, which must be at most half a block.
    #[inline(always)]
    pub fn append(&self, words: usize) -> BlockWriter<'_> {
        if self.block.payload_words() + words >= PAYLOAD_WORDS {
            self.hand_over();
        }
        BlockWriter::to(&self.block)
    }

    #[cold]
    #[inline(never)]
    pub fn hand_over(self) {
        let _own = OwnCode::enter();
        self.with_block_bytes(|block| {
            let is_taken = match self.session().settings.delivery {
                Delivery::Flight => self.session().overwrite_oldest(block),
                Delivery::StreamOrDrop => self.queue(block, false),
                Delivery::StreamOrWait => self.queue(block, true),
            };
            if !is_taken {
                let payload = block.get(HEADER_BYTES..).unwrap_or_default();
                self.count(Mishap::Dropped, record::count_events(payload));
            }
        });
        self.begin_block();
    }

    /// Queues a block for the stream, and returns whether it could. Any wait for the file is counted.
    fn queue(self, block: &[u8], may_wait: bool) -> bool {
        let (session, began) = (self.session(), clock::now());
        let (mut tries, mut is_queued) = (0, false);
        wait::wait_until(if may_wait { Duration::MAX } else { Duration::ZERO }, &mut || {
            let backlog = session.ring.enqueue(block);
            CALLBACKS.get().inspect(|callbacks| (callbacks.on_block_queued)(session, backlog));
            (tries, is_queued) = (tries + 1, backlog.is_some());
            is_queued || session.is_abandoned() || !session.is_of_this_process()
        });
        // In a forked child that nobody drains, the callback has written the block.
        if tries > 1u64 || (session.began_in_child() && !session.settings.is_drained) {
            self.count(Mishap::WaitedTicks, clock::now().since(began).0);
        }
        is_queued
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
        BlockWriter::to(block).put_opening(&self, self.written.get());
        compiler_fence(Release);
        magic.set(words[0]);
        self.begun_sequence.set(self.sequence.get());
    }
}
