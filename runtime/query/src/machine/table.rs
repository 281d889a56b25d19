//! One thread's aggregates and output since they were last taken.
//!
//! An entry is a head, its keys and its state. An output is a head, its time and its values. A head
//! has the number of its aggregate or action, that of its keys' words, and a slot of the index. A
//! key is a word with its kind and any length, and then its bits, its bytes or its frames.

use luge_format::Sink;
use zerocopy::{FromZeros, IntoBytes};

use crate::Fault;

pub const MAX_ENTRIES: usize = 1 << 16;
const COUNTERS: usize = 256;
const SLOTS: usize = 2 * MAX_ENTRIES;
const ENTRY_WORDS: usize = 1 << 20;
const OUTPUT_WORDS: usize = 1 << 18;

#[derive(FromZeros)]
#[repr(C)]
pub struct Table {
    entries: usize,
    entries_end: usize,
    outputs_end: usize,
    /// For each kind of fault, how many there were, and the instruction of the last.
    faults: [[u64; 2]; Fault::ALL.len()],
    /// One more than a site that only counts, and where that count is.
    counters: [[u32; 2]; COUNTERS],
    words: [u64; ENTRY_WORDS],
    /// One more than the place of an entry.
    index: [u32; SLOTS],
    outputs: [u64; OUTPUT_WORDS],
}

#[inline]
fn head(number: u16, keys: &[u64]) -> u32 {
    u32::from(number) | (keys.len() as u32) << 16
}

impl Table {
    /// The state of that key, made if need be.
    #[inline(always)]
    pub(super) fn state(
        &mut self,
        aggregate: u16,
        keys: &[u64],
        len: usize,
    ) -> Result<&mut [u64], Fault> {
        let head = head(aggregate, keys);
        let mix = |hash: u64, &word: &u64| {
            (hash.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        let first = (keys.iter().fold(head.into(), mix) >> (u64::BITS - SLOTS.ilog2())) as usize;
        // Half of the slots are free, so only keys that were made to collide get to the limit.
        for slot in first..first + 256 {
            let start = match self.index[slot % SLOTS] as usize {
                0 => self.insert(slot % SLOTS, head, keys, len)?,
                start => start,
            };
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
        if known == site + 1 {
            self.words[place as usize % ENTRY_WORDS] += 1;
        }
        known == site + 1
    }

    /// `count` is the address of a state.
    pub(super) fn remember(&mut self, site: u32, count: usize) {
        self.counters[site as usize % COUNTERS] =
            [site + 1, ((count - self.words.as_ptr().addr()) / 8) as u32];
    }

    #[cold]
    fn insert(&mut self, slot: usize, head: u32, keys: &[u64], len: usize) -> Result<usize, Fault> {
        let (start, end) = (self.entries_end + 1, self.entries_end + 1 + keys.len() + len);
        let room = self.words.get_mut(start - 1..end).filter(|_| self.entries < MAX_ENTRIES);
        let words = [u64::from(head) | (slot as u64) << 32].into_iter().chain(keys.iter().copied());
        room.ok_or(Fault::TableFull)?
            .iter_mut()
            .zip(words.chain(std::iter::repeat(0)))
            .for_each(|(to, word)| *to = word);
        (self.index[slot % SLOTS], self.entries, self.entries_end) =
            (start as u32, self.entries + 1, end);
        Ok(start)
    }

    pub(super) fn output(&mut self, action: u16, now_ns: u64, values: &[u64]) -> Result<(), Fault> {
        let end = self.outputs_end + 2 + values.len();
        let room = self.outputs.get_mut(self.outputs_end..end).ok_or(Fault::OutputFull)?;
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
    pub fn take(&mut self, query: &crate::Query, out: &mut Vec<u8>) {
        let entries = self.words.get(..std::mem::take(&mut self.entries_end)).unwrap_or_default();
        let outputs = self.outputs.get(..std::mem::take(&mut self.outputs_end)).unwrap_or_default();
        for words in [std::mem::take(&mut self.faults).as_flattened(), entries, outputs] {
            out.put_bytes(words.as_bytes());
        }
        let mut at = 0;
        while let Some(&head) = entries.get(at) {
            let function = query.source.aggregates.get(usize::from(head as u16));
            self.index[(head >> 32) as usize % SLOTS] = 0;
            at += 1 + (head as u32 >> 16) as usize + function.map_or(0, |it| it.state_words());
        }
        (self.entries, self.counters) = (0, [[0; 2]; COUNTERS]);
    }
}
