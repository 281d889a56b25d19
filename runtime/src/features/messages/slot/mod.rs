//! One block of a channel's ring: its layout in memory, and the [`protocol`] by which threads share it.

mod protocol;

use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use luge_format::block::HEADER_BYTES;
use luge_format::message::SLOT_BYTES;
use luge_sys::PAGE_BYTES;
use luge_sys::memory::{self, Backing};

pub use self::protocol::{Appending, CLOSED, HELD, Held, MessageSlot};
pub use self::sync::PAYLOAD_WORDS;

/// What [`protocol`] is built from. Its model check swaps in loom's atomics, and a smaller block.
mod sync {
    pub use std::sync::atomic::{AtomicU64, fence};

    use luge_format::block::{COMMIT_OFFSET, HEADER_BYTES};
    use luge_format::message::SLOT_BYTES;
    pub use luge_sys::arch::cpu::checksum;
    pub use luge_sys::buffer::MappedBuffer;
    pub use zerocopy::FromZeros;

    /// The words of a block's header that come before its length and checksum.
    pub const HEADER_WORDS: usize = COMMIT_OFFSET / 8;
    /// A slot has two words besides its block: its state and its count of messages.
    pub const PAYLOAD_WORDS: usize = (SLOT_BYTES - HEADER_BYTES) / 8 - 2;
}

const _: () =
    assert!(size_of::<MessageSlot>() == SLOT_BYTES && SLOT_BYTES.is_multiple_of(PAGE_BYTES));
const _: () =
    assert!(offset_of!(MessageSlot, payload) - offset_of!(MessageSlot, header) == HEADER_BYTES);

impl Held<'_> {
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
}
