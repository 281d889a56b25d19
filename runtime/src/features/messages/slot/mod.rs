//! One block of a channel's ring: its layout in memory, and the [`protocol`] by which threads share it.

mod protocol;

use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use luge_format::block::HEADER_BYTES;
use luge_format::message::SLOT_BYTES;
use luge_sys::memory::{self, Backing};
use luge_sys::{PAGE_BYTES, wait};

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

/// How long a move waits for a thread that holds a slot.
const MOVE_TIMEOUT: Duration = Duration::from_secs(1);
/// The fewest slots that fill whole pages.
pub const SLOTS_PER_GROUP: usize = PAGE_BYTES.div_ceil(SLOT_BYTES);

const _: () = assert!(size_of::<MessageSlot>() == SLOT_BYTES);
const _: () = assert!((SLOTS_PER_GROUP * SLOT_BYTES).is_multiple_of(PAGE_BYTES));
const _: () =
    assert!(offset_of!(MessageSlot, payload) - offset_of!(MessageSlot, header) == HEADER_BYTES);

impl MessageSlot {
    /// Copies the slot, which the caller holds, over the zeros in `new`.
    fn copy_to(&self, new: &[AtomicU64]) {
        let MessageSlot { state, header, commit, payload, messages } = self;
        let words =
            [state].into_iter().chain(header).chain([commit]).chain(payload).chain([messages]);
        // A slot that has had no block is all zeros but for its state.
        let words = words.take(if self.has_block() { usize::MAX } else { 1 });
        new.iter().zip(words).for_each(|(to, from)| to.store(from.load(Relaxed), Relaxed));
    }
}

/// Moves the pages of a `group` of a channel's slots to `backing`. Returns whether it could.
#[allow(unsafe_code)]
pub fn move_group(group: &[MessageSlot; SLOTS_PER_GROUP], backing: &mut Backing) -> bool {
    let holds = group.each_ref().map(|slot| wait::wait_for(MOVE_TIMEOUT, || slot.hold_any()));
    let fill = |new: &[AtomicU64]| {
        group.iter().zip(new.chunks(SLOT_BYTES / 8)).for_each(|(slot, new)| slot.copy_to(new));
    };
    // SAFETY: a group is whole pages of atomic words. Its slots are held, so none of them changes, and
    // other threads find them held in the old pages and the new.
    let is_moved = holds.iter().all(Option::is_some)
        && unsafe { backing.replace(memory::addresses_of(group), fill) };
    holds.into_iter().flatten().for_each(|(held, state)| held.release(state));
    is_moved
}
