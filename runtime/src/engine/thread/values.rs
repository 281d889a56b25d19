//! Arguments and results. They wait beside their call's frame, and are stored only if it is.

use std::sync::atomic::Ordering::Relaxed;

use luge_format::checkpoint::Mishap;
use luge_format::record::{self, MAX_VALUE_BYTES, Slot, Type};

use super::Word;
use super::block::Pen;
use super::recorder::Recorder;
use crate::sleds::value::{Value, code};

pub const MAX_VALUE_WORDS: usize = 1 + MAX_VALUE_BYTES / 8;
/// Ten arguments and ten results.
pub const MAX_CALL_WORDS: usize = 20 * MAX_VALUE_WORDS;

const _: () = {
    use Type::*;
    use code::*;
    let numbers = UNSIGNED == Unsigned as u64 && SIGNED == Signed as u64;
    let wide = code::U128 == Type::U128 as u64 && code::I128 == Type::I128 as u64;
    let floats = code::F32 == Type::F32 as u64 && code::F64 == Type::F64 as u64;
    let others = BOOL == Bool as u64 && CHAR == Char as u64 && POINTER == Pointer as u64;
    let empty = UNIT == Unit as u64 && NONE == None as u64 && ERR == Err as u64;
    let slices = STR == Str as u64 && BYTES == Bytes as u64;
    assert!(numbers && wide && floats && others && empty && slices);
};

impl Recorder<'_> {
    /// Gives `values` to the innermost call, if that is of `key`.
    #[inline(always)]
    pub fn attach(self, key: u32, is_result: bool, values: &[Value]) {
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
            match room.and_then(<[Word]>::first_chunk) {
                Some(room) => {
                    let room: &[Word; MAX_VALUE_WORDS] = room;
                    end +=
                        value_words(Slot { is_result, index: index as u8 }, value, |at, word| {
                            room.get(at).map_or((), |to| to.set(word))
                        });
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

/// The head of the record of a value that is one word, less its type in the second byte.
pub const fn word_value_head(is_result: bool, index: u8) -> u64 {
    record::value(Slot { is_result, index }, 0, 8, false)
}

/// Gives `put` each word of a value's record with its place, and returns how many count.
pub fn value_words(slot: Slot, value: &Value, mut put: impl FnMut(usize, u64)) -> usize {
    let [low, high] = value.words;
    let wide = (u128::from(high) << 64 | u128::from(low)).to_le_bytes();
    let whole: &[u8] = match value.code {
        // SAFETY: for these codes a `Value` holds a slice that it borrows.
        #[allow(unsafe_code)]
        code::STR | code::BYTES => unsafe {
            std::slice::from_raw_parts(low as *const u8, high as usize)
        },
        code::U128 | code::I128 => &wide,
        ..=code::POINTER => &wide[..8],
        _ => &[],
    };
    let kept = whole.get(..MAX_VALUE_BYTES).unwrap_or(whole);
    put(0, record::value(slot, value.code as u8, kept.len() as u8, kept.len() < whole.len()));
    let (words, rest) = kept.as_chunks();
    for (index, &word) in words.iter().enumerate() {
        put(1 + index, u64::from_le_bytes(word));
    }
    if !rest.is_empty() {
        // One load that overlaps the word before is quicker than a byte at a time.
        let last = match kept.last_chunk() {
            Some(&tail) => u64::from_le_bytes(tail) >> (64 - 8 * rest.len()),
            None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        put(1 + words.len(), last);
    }
    1 + kept.len().div_ceil(8)
}
