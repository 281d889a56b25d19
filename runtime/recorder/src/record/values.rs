//! Arguments and results. Values wait beside their call's frame, and are stored only if the call is stored.

use core::sync::atomic::Ordering::Relaxed;

use luge_format::checkpoint::Mishap;
use luge_format::record::Slot;

use super::recorder::Recorder;
use crate::thread::records::RecordWriter;
use crate::thread::word::Word;
use crate::value::{MAX_CALL_WORDS, MAX_VALUE_WORDS, Value};

/// Which values share a word with the head of their record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Packing {
    None,
    /// The values that fit in 48 bits, as most of an import's do.
    Small,
}

impl Recorder<'_> {
    /// Gives `values` to the innermost call, if that is of `key`.
    #[inline(always)]
    pub(super) fn attach(self, key: u32, is_result: bool, values: &[Value], packing: Packing) {
        let top = self.top.get();
        if self.too_deep.get() != 0 || self.key(top) != key {
            return;
        }
        let first = self.frame(top).values_end.load(Relaxed) as usize;
        let limit = first + MAX_CALL_WORDS.saturating_sub(self.values_of(top).len());
        let most_needed = limit.min(first + values.len() * MAX_VALUE_WORDS);
        if most_needed > self.values().len() && self.grow_values() {
            self.relabel_stack();
        }
        let mut end = first;
        for (index, value) in values.iter().enumerate() {
            let room = self.values().get(end..limit.min(self.values().len()));
            let slot = Slot { is_result, index: index as u8 };
            match room.and_then(<[Word]>::first_chunk::<MAX_VALUE_WORDS>) {
                Some(room) => {
                    match value.small_record(slot).filter(|_| packing == Packing::Small) {
                        Some(word) => {
                            room[0].set(word);
                            end += 1;
                        }
                        None => {
                            end += value.write_record(slot, |at, word| {
                                room.get(at).map_or((), |to| to.set(word))
                            })
                        }
                    }
                }
                None => self.count(Mishap::LostValue, 1),
            }
        }
        if top <= self.written.get() {
            let words = self.values().get(first..end).unwrap_or_default();
            self.append(words.len()).put_all(words.iter().map(Word::get));
        }
        self.frame(top).values_end.store(end as u32, Relaxed);
    }
}
