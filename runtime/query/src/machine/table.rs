//! One thread's aggregates and output since they were last taken.
//!
//! An entry is a head, its keys and its state. An output is a head, its time and its values. A head
//! has the number of its aggregate or action, that of its keys' words, a slot of the index, and the
//! number of its state's words. A key is a word with its kind and any length, and then its bits, its bytes or its frames.

use luge_format::Sink;
use zerocopy::{FromZeros, IntoBytes};

use crate::{Buffer, Fault, Memory, Reserved};

pub const MAX_ENTRIES: usize = 1 << 16;
const COUNTERS: usize = 256;
const SLOTS: usize = 2 * MAX_ENTRIES;
const ENTRY_WORDS: usize = 1 << 20;
const OUTPUT_WORDS: usize = 1 << 18;

#[derive(FromZeros)]
#[repr(C)]
pub struct Table<M: Memory = Reserved> {
    entries: usize,
    entries_end: usize,
    outputs_end: usize,
    /// For each kind of fault, how many there were, and the instruction of the last.
    faults: [[u64; 2]; Fault::ALL.len()],
    /// One more than a site that only counts, and where that count is.
    counters: [[u32; 2]; COUNTERS],
    words: M::Buffer<u64, 128, ENTRY_WORDS>,
    /// One more than the place of an entry.
    index: M::Buffer<u32, 64, SLOTS>,
    outputs: M::Buffer<u64, 32, OUTPUT_WORDS>,
}

#[inline]
fn head(number: u16, keys: &[u64]) -> u32 {
    u32::from(number) | (keys.len() as u32) << 16
}

/// Where the search for a key begins, in an index of any length.
#[inline(always)]
fn first_slot(head: u32, keys: &[u64]) -> usize {
    let mix =
        |hash: u64, &word: &u64| (hash.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (keys.iter().fold(head.into(), mix) >> (u64::BITS - SLOTS.ilog2())) as usize
}

/// The first word of an entry or an output.
#[derive(Clone, Copy)]
struct Head(u64);

impl Head {
    fn new(head: u32, slot: usize, state_words: usize) -> Self {
        Self(u64::from(head) | (slot as u64) << 32 | (state_words as u64) << 56)
    }

    fn key_words(self) -> usize {
        (self.0 as u32 >> 16) as usize
    }

    fn slot(self) -> usize {
        (self.0 >> 32) as usize % SLOTS
    }

    fn state_words(self) -> usize {
        (self.0 >> 56) as usize
    }

    fn entry_words(self) -> usize {
        1 + self.key_words() + self.state_words()
    }
}

impl<M: Memory> Table<M> {
    /// The state of that key, made if need be.
    #[inline(always)]
    pub(super) fn state(
        &mut self,
        aggregate: u16,
        keys: &[u64],
        len: usize,
    ) -> Result<&mut [u64], Fault> {
        let head = head(aggregate, keys);
        let (first, mask) = (first_slot(head, keys), self.index.len() - 1);
        // Half of the slots are free, so only keys that were made to collide get to the limit.
        for slot in first..first + 256 {
            let mut start = self.index[slot & mask] as usize;
            if start == 0 {
                start = self.insert(head, keys, len)?;
            }
            if let Some([found, rest @ ..]) = self.words.get(start - 1..start + keys.len())
                && *found as u32 == head
                && rest.iter().zip(keys).all(|(a, b)| a == b)
            {
                return self
                    .words
                    .get_mut(start + keys.len()..start + keys.len() + len)
                    .ok_or(Fault::TableFull);
            }
        }
        Err(Fault::TableFull)
    }

    /// Adds one to the count that [`Table::remember`] was last given for `site`, if it still has that.
    #[inline(always)]
    pub(super) fn count_again(&mut self, site: u32) -> bool {
        let [known, place] = self.counters[site as usize % COUNTERS];
        if known == site + 1
            && let Some(count) = self.words.get_mut(place as usize)
        {
            *count += 1;
        }
        known == site + 1
    }

    /// `count` is the address of a state.
    pub(super) fn remember(&mut self, site: u32, count: usize) {
        self.counters[site as usize % COUNTERS] =
            [site + 1, ((count - self.words.as_ptr().addr()) / 8) as u32];
    }

    /// Adds an entry whose state is zeros, and returns one more than its place.
    #[cold]
    fn insert(&mut self, head: u32, keys: &[u64], len: usize) -> Result<usize, Fault> {
        if self.entries >= self.index.len() / 2 {
            self.grow_index()?;
        }
        let (place, head) = (self.entries_end, Head::new(head, 0, len));
        let room = self.words.room(place..place + head.entry_words(), Fault::TableFull)?;
        room.fill(0);
        room[0] = head.0;
        room[1..=keys.len()].copy_from_slice(keys);
        self.entries += 1;
        self.entries_end += head.entry_words();
        self.add_to_index(place);
        Ok(place + 1)
    }

    /// Gives a free slot to the entry at `place`, and returns the place of the next entry.
    fn add_to_index(&mut self, place: usize) -> usize {
        let (head, mask) = (Head(self.words[place]), self.index.len() - 1);
        let keys = &self.words[place + 1..][..head.key_words()];
        let mut slot = first_slot(head.0 as u32, keys) & mask;
        while self.index[slot] != 0 {
            slot = (slot + 1) & mask;
        }
        self.index[slot] = place as u32 + 1;
        self.words[place] = Head::new(head.0 as u32, slot, head.state_words()).0;
        place + head.entry_words()
    }

    fn grow_index(&mut self) -> Result<(), Fault> {
        let len = self.index.len();
        self.index.grow(2 * len, Fault::TableFull)?;
        self.index[..len].fill(0);
        let mut place = 0;
        while place < self.entries_end {
            place = self.add_to_index(place);
        }
        Ok(())
    }

    pub(super) fn output(&mut self, action: u16, now_ns: u64, values: &[u64]) -> Result<(), Fault> {
        let end = self.outputs_end + 2 + values.len();
        let room = self.outputs.room(self.outputs_end..end, Fault::OutputFull)?;
        room.iter_mut()
            .zip([head(action, values).into(), now_ns].iter().chain(values))
            .for_each(|(to, &word)| *to = word);
        self.outputs_end = end;
        Ok(())
    }

    #[cold]
    pub(super) fn count(&mut self, fault: Fault, instruction: usize) {
        self.faults[fault as usize] = [self.faults[fault as usize][0] + 1, instruction as u64];
    }

    /// Whether it should be taken soon.
    #[inline]
    pub fn is_filling(&self) -> bool {
        self.entries > MAX_ENTRIES / 8
            || self.entries_end > ENTRY_WORDS / 8
            || self.outputs_end > OUTPUT_WORDS / 8
    }

    pub fn is_empty(&self) -> bool {
        self.entries_end + self.outputs_end == 0 && self.faults.iter().all(|it| it[0] == 0)
    }

    /// Appends all that it holds to `out`, and is then empty.
    pub fn take(&mut self, _: &crate::Query, out: &mut impl Sink) {
        out.put_bytes(std::mem::take(&mut self.faults).as_flattened().as_bytes());
        out.put_bytes(self.words[..self.entries_end].as_bytes());
        out.put_bytes(self.outputs[..self.outputs_end].as_bytes());
        self.outputs_end = 0;
        self.discard_entries();
    }

    /// Removes the outputs, and returns how many there were.
    pub fn discard_outputs(&mut self) -> u64 {
        let (mut count, mut place) = (0, 0);
        while place < self.outputs_end {
            count += 1;
            place += 2 + Head(self.outputs[place]).key_words();
        }
        self.outputs_end = 0;
        count
    }

    /// Removes the rows of all aggregates, and returns how many there were.
    pub fn discard_entries(&mut self) -> u64 {
        let mut place = 0;
        while place < self.entries_end {
            let head = Head(self.words[place]);
            self.index[head.slot()] = 0;
            place += head.entry_words();
        }
        (self.entries_end, self.counters) = (0, [[0; 2]; COUNTERS]);
        std::mem::take(&mut self.entries) as u64
    }
}
