//! One thread's aggregates and outputs since they were last taken.
//!
//! ```text
//! row     head, keys, state
//! output  head, time, values as keys
//! key     a word with the kind and any length, and then the bits, the bytes or the frames
//! ```

use luge_format::Sink;
use zerocopy::{FromZeros, IntoBytes};

use super::memory::{Buffer, Memory, Reserved};
use crate::value::Fault;

const MAX_ROWS: usize = 1 << 16;
const CACHED_COUNTS: usize = 256;
const SLOTS: usize = 2 * MAX_ROWS;
const ROW_WORDS: usize = 1 << 20;
const OUTPUT_WORDS: usize = 1 << 18;

#[derive(FromZeros)]
#[repr(C)]
pub struct Table<M: Memory = Reserved> {
    rows: usize,
    rows_end: usize,
    outputs_end: usize,
    /// For each kind of fault, how many there were, and the instruction of the last.
    faults: [[u64; 2]; Fault::ALL.len()],
    cached_counts: [CachedCount; CACHED_COUNTS],
    /// The rows, one after another.
    words: M::Buffer<u64, 128, ROW_WORDS>,
    /// A hash table of the rows. A slot holds one more than a row's place, or zero if it is free.
    index: M::Buffer<u32, 64, SLOTS>,
    outputs: M::Buffer<u64, 32, OUTPUT_WORDS>,
}

/// Where the count of a site that only counts lies.
#[derive(Clone, Copy, FromZeros)]
struct CachedCount {
    /// One more than the site's number, so that zeros are no site.
    site_plus_one: u32,
    place: u32,
}

/// The low half of a [`Head`]: the number of an aggregate or an action, and the length of its keys.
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

/// The first word of a row or an output.
///
/// ```text
///  63         56 55                32 31       16 15                  0
/// | state words | slot in the index  | key words | aggregate or action |
/// ```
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

    fn row_words(self) -> usize {
        1 + self.key_words() + self.state_words()
    }
}

impl<M: Memory> Table<M> {
    /// The place of the state of the row with these `keys`. A new row gets `state_words` zeros.
    #[inline(always)]
    fn find(&mut self, aggregate: u16, keys: &[u64], state_words: usize) -> Result<usize, Fault> {
        let head = head(aggregate, keys);
        let (first, mask) = (first_slot(head, keys), self.index.len() - 1);
        // Half of the slots are free, so only keys that were made to collide get to the limit.
        for slot in first..first + 256 {
            let mut start = self.index[slot & mask] as usize;
            if start == 0 {
                start = self.insert(head, keys, state_words)?;
            }
            if let Some([found, found_keys @ ..]) = self.words.get(start - 1..start + keys.len())
                && *found as u32 == head
                && found_keys.iter().zip(keys).all(|(found, wanted)| found == wanted)
            {
                return Ok(start + keys.len());
            }
        }
        Err(Fault::TableFull)
    }

    /// The state of the row with these `keys`, which is made if need be.
    #[inline(always)]
    pub(super) fn state(
        &mut self,
        aggregate: u16,
        keys: &[u64],
        words: usize,
    ) -> Result<&mut [u64], Fault> {
        let place = self.find(aggregate, keys, words)?;
        self.words.get_mut(place..place + words).ok_or(Fault::TableFull)
    }

    /// Adds one to a row whose state is a count.
    #[inline(always)]
    pub(super) fn count(&mut self, aggregate: u16, keys: &[u64]) -> Result<(), Fault> {
        self.state(aggregate, keys, 1).map(|state| state[0] += 1)
    }

    /// Adds one to a count, and caches its place as that of the count of `site`.
    pub(super) fn count_and_cache(
        &mut self,
        aggregate: u16,
        keys: &[u64],
        site: u32,
    ) -> Result<(), Fault> {
        let place = self.find(aggregate, keys, 1)?;
        self.words[place] += 1;
        self.cached_counts[site as usize % CACHED_COUNTS] =
            CachedCount { site_plus_one: site + 1, place: place as u32 };
        Ok(())
    }

    /// Returns `false` if the count of `site` is not cached.
    #[inline(always)]
    pub(super) fn add_to_cached_count(&mut self, site: u32) -> bool {
        let CachedCount { site_plus_one, place } =
            self.cached_counts[site as usize % CACHED_COUNTS];
        if site_plus_one == site + 1
            && let Some(count) = self.words.get_mut(place as usize)
        {
            *count += 1;
        }
        site_plus_one == site + 1
    }

    /// Adds a row whose state is zeros, and returns one more than its place.
    #[cold]
    fn insert(&mut self, head: u32, keys: &[u64], len: usize) -> Result<usize, Fault> {
        if self.rows >= self.index.len() / 2 {
            self.grow_index()?;
        }
        let (place, head) = (self.rows_end, Head::new(head, 0, len));
        let room = self.words.room(place..place + head.row_words(), Fault::TableFull)?;
        room.fill(0);
        room[0] = head.0;
        room[1..=keys.len()].copy_from_slice(keys);
        self.rows += 1;
        self.rows_end += head.row_words();
        self.add_to_index(place);
        Ok(place + 1)
    }

    /// Gives a free slot to the row at `place`, and returns the place of the next row.
    fn add_to_index(&mut self, place: usize) -> usize {
        let (head, mask) = (Head(self.words[place]), self.index.len() - 1);
        let keys = &self.words[place + 1..][..head.key_words()];
        let mut slot = first_slot(head.0 as u32, keys) & mask;
        while self.index[slot] != 0 {
            slot = (slot + 1) & mask;
        }
        self.index[slot] = place as u32 + 1;
        self.words[place] = Head::new(head.0 as u32, slot, head.state_words()).0;
        place + head.row_words()
    }

    fn grow_index(&mut self) -> Result<(), Fault> {
        let len = self.index.len();
        self.index.grow(2 * len, Fault::TableFull)?;
        self.index[..len].fill(0);
        let mut place = 0;
        while place < self.rows_end {
            place = self.add_to_index(place);
        }
        Ok(())
    }

    pub(super) fn output(&mut self, action: u16, now_ns: u64, values: &[u64]) -> Result<(), Fault> {
        let end = self.outputs_end + 2 + values.len();
        let room = self.outputs.room(self.outputs_end..end, Fault::OutputFull)?;
        room[..2].copy_from_slice(&[head(action, values).into(), now_ns]);
        room[2..].copy_from_slice(values);
        self.outputs_end = end;
        Ok(())
    }

    #[cold]
    pub(super) fn count_fault(&mut self, fault: Fault, instruction: Option<usize>) {
        let [count, last_instruction] = &mut self.faults[fault as usize];
        *count += 1;
        *last_instruction = instruction.map_or(u64::MAX, |number| number as u64);
    }

    /// Whether the table should be taken soon.
    #[inline]
    pub fn is_filling(&self) -> bool {
        self.rows > MAX_ROWS / 8
            || self.rows_end > ROW_WORDS / 8
            || self.outputs_end > OUTPUT_WORDS / 8
    }

    pub fn is_empty(&self) -> bool {
        self.rows_end + self.outputs_end == 0 && self.faults.iter().all(|&[count, _]| count == 0)
    }

    /// Moves all that the table holds to `out`.
    pub fn take(&mut self, out: &mut impl Sink) {
        out.put_bytes(std::mem::take(&mut self.faults).as_flattened().as_bytes());
        out.put_bytes(self.words[..self.rows_end].as_bytes());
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
        while place < self.rows_end {
            let head = Head(self.words[place]);
            self.index[head.slot()] = 0;
            place += head.row_words();
        }
        self.rows_end = 0;
        self.cached_counts.zero();
        std::mem::take(&mut self.rows) as u64
    }
}
