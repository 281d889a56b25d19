//! Arguments and results, as a sled hands them over, and as records.
#![allow(unsafe_code)]

use core::marker::PhantomData;

use luge_format::record::{self, MAX_VALUE_BYTES, Slot, Type};

/// The most words that one value's record takes.
pub const MAX_VALUE_WORDS: usize = 1 + MAX_VALUE_BYTES / 8;
/// The most words that one call's values take: ten arguments and ten results.
pub const MAX_CALL_WORDS: usize = 20 * MAX_VALUE_WORDS;

/// In the word that a future passes to its sleds: no sled has seen the future yet.
pub const UNPOLLED: u64 = 0;
/// In the word that a future passes to its sleds: the future's first poll was not traced. Any greater value
/// is the time of that poll.
pub const UNTRACED_FUTURE: u64 = 1;

/// An argument or a result. Its layout is part of the site table's version, since the sled may be another
/// copy of luge's.
#[repr(C)]
pub struct Value<'a> {
    /// A [`Type`].
    code: u64,
    /// The value from its low word up; for text and bytes, their address and length.
    words: [u64; 2],
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Value<'a> {
    /// Keeps the place of a field of a span that has no value yet. It has no record.
    pub const ABSENT: Self = Self { code: u64::MAX, words: [0; 2], borrow: PhantomData };

    /// A number, or any other value of a type that borrows nothing.
    pub fn number(of: Type, bits: u128) -> Self {
        let of = if matches!(of, Type::Str | Type::Bytes) { Type::Pointer } else { of };
        Self { code: of as u64, words: [bits as u64, (bits >> 64) as u64], borrow: PhantomData }
    }

    /// A slice of bytes.
    pub fn bytes(bytes: &'a [u8]) -> Self {
        Self { code: Type::Bytes as u64, ..Self::text(bytes) }
    }

    /// A value of at most one word. Text has no such form, and so becomes its pointer.
    pub(crate) fn word(code: u8, bits: u64) -> Self {
        let is_slice = code == Type::Str as u8 || code == Type::Bytes as u8;
        let code = if is_slice { Type::Pointer as u8 } else { code };
        Self { code: code.into(), words: [bits, 0], borrow: PhantomData }
    }

    /// Text, whose `bytes` need not be whole characters.
    pub fn text(bytes: &'a [u8]) -> Self {
        let words = [bytes.as_ptr() as u64, bytes.len() as u64];
        Self { code: Type::Str as u64, words, borrow: PhantomData }
    }

    /// The value's type code and bits, if its type is one of those that take one word.
    #[inline]
    pub(crate) fn as_word(&self) -> Option<(u8, u64)> {
        (self.code <= Type::Pointer as u64).then_some((self.code as u8, self.words[0]))
    }

    /// The value's record in one word, if the value fits in 48 bits.
    #[inline]
    pub(crate) fn small_record(&self, slot: Slot) -> Option<u64> {
        let fits = self.code <= Type::Pointer as u64 && self.words[0] >> 48 == 0;
        fits.then(|| self.words[0] << 16 | u64::from(record::small_value(slot, self.code as u8)))
    }

    /// Gives `put` each word of the value's record with its index, and returns how many words count.
    #[inline]
    pub fn write_record(&self, slot: Slot, mut put: impl FnMut(usize, u64)) -> usize {
        const STR: u64 = Type::Str as u64;
        const BYTES: u64 = Type::Bytes as u64;
        const U128: u64 = Type::U128 as u64;
        const I128: u64 = Type::I128 as u64;
        const LAST_OF_ONE_WORD: u64 = Type::Pointer as u64;
        let [low, high] = self.words;
        let wide = (u128::from(high) << 64 | u128::from(low)).to_le_bytes();
        let whole: &[u8] = match self.code {
            // SAFETY: for these codes a `Value` holds a slice that it borrows.
            STR | BYTES => unsafe { core::slice::from_raw_parts(low as *const u8, high as usize) },
            U128 | I128 => &wide,
            ..=LAST_OF_ONE_WORD => &wide[..8],
            u64::MAX => return 0,
            _ => &[],
        };
        let kept = whole.get(..MAX_VALUE_BYTES).unwrap_or(whole);
        put(0, record::value(slot, self.code as u8, kept.len() as u8, kept.len() < whole.len()));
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
}

/// The values of an import's call, which are read only if they are wanted.
pub trait ImportValues {
    /// Calls `use_values` with the call's arguments, or with its result if it has one.
    fn with(&self, is_result: bool, use_values: &dyn Fn(&[Value]));
}

/// An entry or exit that a fast path has left to Rust.
#[derive(Clone, Copy)]
pub struct SlowEvent<'a> {
    /// The function's key.
    pub key: u32,
    /// Whether the call begins here. Otherwise it ends.
    pub is_entry: bool,
    /// The stack pointer that the call's frame keeps; see `luge_format::stack`.
    pub stack: u32,
    /// When the fast path gave up.
    pub time: luge_format::Ticks,
    /// The call's values, if the function is an import.
    pub import: Option<&'a dyn ImportValues>,
}
