//! Copies a process's messages from outside.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use luge_format::Ticks;
use luge_format::block::{self, HEADER_BYTES, Kind};
use luge_format::message::Messages;
use luge_sys::memory::{Mapping, Sparse};

use crate::features::messages::{FILLER, MessageSlot, export_slots, slots_over};
use crate::output::Output;
use crate::recording::message_store::Sent;

/// So many slots in a row may have been passed over, as other threads held them.
const MOST_UNUSED_SLOTS: usize = 64;
/// A journal is read in pieces of this size, until one is all zeros.
const JOURNAL_PIECE_BYTES: usize = 64 << 10;

/// A process's black box.
#[derive(Default)]
pub struct Channels {
    journal: Option<Journal>,
    /// The channels, by the numbers of their parts.
    channels: BTreeMap<usize, Channel>,
}

struct Journal {
    arena: Arc<File>,
    offset: usize,
    bytes: usize,
    /// The blocks before this many bytes are in the trace.
    sent: usize,
}

struct Channel {
    slots: Sparse<MessageSlot>,
    /// No slot from this one on has been used. The others are left alone, since a read would fill them.
    used: usize,
    sent: Sent,
}

impl Channels {
    pub fn set_journal(&mut self, arena: &Arc<File>, offset: usize, bytes: usize) {
        self.journal.get_or_insert_with(|| Journal {
            arena: arena.clone(),
            offset,
            bytes,
            sent: 0,
        });
    }

    /// Adds the channel that has the part of that `number`, unless it is known. Fails if `map` does.
    pub fn add(&mut self, number: usize, map: impl FnOnce() -> Option<Mapping>) -> Option<()> {
        if let Entry::Vacant(place) = self.channels.entry(number) {
            place.insert(Channel { slots: slots_over(map()?)?, used: 0, sent: Sent::default() });
        }
        Some(())
    }

    /// How many messages a full stream has not taken.
    pub fn left_out(&self) -> u64 {
        self.channels.values().map(|channel| channel.sent.left_out).sum()
    }

    /// The time of the latest message that has been written.
    pub fn latest_time(&mut self) -> Ticks {
        let mut latest = Ticks(0);
        for Channel { slots, used, sent } in self.channels.values_mut() {
            for slot in &slots[..*used] {
                if slot.copy(&mut sent.buffer)
                    && let Ok(block) = sent.buffer.bytes()
                    && let Some((_, messages)) =
                        block.get(HEADER_BYTES..).and_then(Messages::of_block)
                {
                    latest = messages.map(|message| message.time).fold(latest, Ticks::max);
                }
            }
        }
        latest
    }

    /// Writes the blocks that are new or have grown. If it `is_last`, it looks past what is unfinished.
    pub fn write(&mut self, out: &mut Output, is_last: bool) {
        for channel in self.channels.values_mut() {
            let unused = if is_last { MOST_UNUSED_SLOTS } else { 1 };
            while channel.slots.iter().skip(channel.used).take(unused).any(MessageSlot::has_block) {
                channel.used += 1;
            }
            export_slots(&channel.slots[..channel.used], 0, &mut channel.sent, out);
        }
        // The journal comes last, as it has the texts of all the messages above.
        self.journal.iter_mut().for_each(|journal| journal.write(out, is_last));
    }
}

impl Journal {
    fn write(&mut self, out: &mut Output, is_last: bool) {
        let mut bytes = Vec::new();
        while self.sent + bytes.len() < self.bytes {
            let start = self.sent + bytes.len();
            let mut piece = vec![0; JOURNAL_PIECE_BYTES.min(self.bytes - start)];
            let is_read =
                self.arena.read_exact_at(&mut piece, (self.offset + start) as u64).is_ok();
            if !is_read || piece.iter().all(|&byte| byte == 0) {
                break;
            }
            bytes.extend(piece);
        }
        let mut rest = &bytes[..];
        while let Some(first_word) = rest.first_chunk::<8>() {
            let whole = block::split(rest).next();
            let used = match whole.filter(|(header, block)| header.verifies(&block[HEADER_BYTES..]))
            {
                // A tally's count follows it, and only the reader of a dead process needs either.
                Some((header, block)) if header.kind() == Some(Kind::Tally) => block.len() + 8,
                Some((_, block)) => {
                    out.write(Ok(block));
                    block.len().next_multiple_of(8)
                }
                // A forked child has a filler where a thread of its parent was writing.
                None if is_last || u64::from_le_bytes(*first_word) == FILLER => 8,
                None => return,
            };
            rest = rest.get(used..).unwrap_or_default();
            self.sent += used;
        }
    }
}
