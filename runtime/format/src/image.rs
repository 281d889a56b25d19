//! What a ring file or a core dump holds besides whole blocks.

use crate::Ticks;
pub use crate::block::VACANT;
use crate::block::{HEADER_BYTES, Header, MAGIC};
use crate::record::{ID_SHIFT, Record, Records};
use crate::wire::{Cursor, word};

/// What [`VACANT`] and a block's magic both start with.
pub const PREFIX: &[u8] = MAGIC.split_at(7).0;

/// The word that follows a tally block: a count, and its complement as a check.
pub mod tally {
    /// The word for none.
    pub const ZERO: u64 = u32::MAX as u64;
    /// What to add to it for one more.
    pub const ONE: u64 = (1 << 32) - 1;

    /// The count in `word`, unless that is damaged.
    pub fn read(word: u64) -> Option<u32> {
        Some((word >> 32) as u32).filter(|&count| !count == word as u32)
    }
}

/// The payload of a block that holds one number: a ring file's size, or a count of damage.
pub fn number(payload: &[u8]) -> Option<u64> {
    Cursor(payload).number()
}

/// Where a thread's open calls lie, in bytes from the start of this label's block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackLabel {
    /// The words of the open calls' values, and how many are there.
    pub values: (u64, u64),
    /// The [`Frame`]s, of which the first is no call, and how many are there.
    pub frames: (u64, u64),
}

impl StackLabel {
    /// The room for its block. The word after is the innermost frame's offset among the frames.
    pub const BYTES: usize = HEADER_BYTES + 32;
    /// From version 2 on, the word here is the size of the counted calls' frames, which follow the innermost.
    pub const COUNTED_OFFSET: usize = 112;
    /// Where the event block that the thread is filling lies.
    pub const BLOCK_OFFSET: usize = 128;

    /// The payload.
    pub fn words(&self) -> [u64; 4] {
        [self.values.0, self.values.1, self.frames.0, self.frames.1]
    }

    /// Reads a payload.
    pub fn decode(mut payload: &[u8]) -> Option<Self> {
        let mut pair = || Some((word(&mut payload)?, word(&mut payload)?));
        Some(Self { values: pair()?, frames: pair()? })
    }
}

/// An open call on a thread's own stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The key of the function that was called.
    pub key: u32,
    /// When the call began.
    pub start: Ticks,
    /// The call's values are the words from its caller's end to this one.
    pub values_end: u32,
}

impl Frame {
    /// The size of a frame in the format version that this release writes.
    pub const BYTES: usize = 48;
    /// The offsets of a frame's start, seal, key and end of values.
    pub const OFFSETS: [usize; 4] = [0, 28, 32, 36];

    /// The size of a frame in that format `version`.
    pub const fn bytes_in(version: u16) -> usize {
        if version < 2 { 40 } else { Self::BYTES }
    }

    fn half(bytes: &[u8], offset: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
    }

    /// The key in a frame, which is all that a reader can use of a counted call's.
    pub fn key_in(bytes: &[u8]) -> Option<u32> {
        Some(Self::half(bytes, Self::OFFSETS[2])? >> ID_SHIFT << ID_SHIFT).filter(|&key| key != 0)
    }

    /// `None` for a call that has ended, or a damaged one: a seal is the CRC-32C of the start,
    /// continued from the key, and is wiped at the exit.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let [start, seal, _, values_end] = Self::OFFSETS;
        let (start, key) = (word(&mut bytes.get(start..)?)?, Self::key_in(bytes)?);
        let checksum = !crc32c::crc32c_append(!key, &start.to_le_bytes());
        let frame = Self { key, start: Ticks(start), values_end: Self::half(bytes, values_end)? };
        (Self::half(bytes, seal)? == checksum).then_some(frame)
    }
}

/// Where a block leaves its thread.
pub struct Reached {
    /// How many calls are open.
    pub depth: usize,
    /// The time of the last record.
    pub time: Ticks,
}

impl Reached {
    /// Where the event block with this `header` and `payload` leaves it.
    pub fn by(header: &Header, payload: &[u8]) -> Self {
        let (mut depth, mut time) = (0usize, header.time());
        for record in Records::new(payload) {
            match record {
                Record::Thread { unlisted_calls, .. } => depth = unlisted_calls as usize,
                Record::Open { .. } | Record::Enter { .. } => depth += 1,
                Record::Exit { .. } | Record::Abandon { .. } => depth = depth.saturating_sub(1),
                Record::Time(new) => time = new,
                _ => {}
            }
            if let Record::Enter { delta, .. } | Record::Exit { delta, .. } = record {
                time.0 = time.0.wrapping_add(delta.into());
            }
        }
        Self { depth, time }
    }
}
