//! The values of a message. Each takes whole words, and says its own type and length.

use crate::wire::word;

/// A value's type, in four bits. Zero ends a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "they are named for Rust's own types")]
pub enum Code {
    Unsigned = 1,
    I8,
    I16,
    I32,
    I64,
    I128,
    U128,
    F32,
    F64,
    Bool,
    Char,
    Pointer,
    Str,
    Bytes,
    Compound,
}

/// Heads text or bytes, of which `kept` follow.
#[inline]
pub fn text_head(kept: usize, whole: usize) -> u64 {
    kept as u64 | (whole.min(u32::MAX as usize) as u64) << 32
}

/// Heads a struct, a variant or the like. [`codes_words`] of its fields' types follow, then those.
#[inline]
pub fn compound_head(statement: u32, fields: usize) -> u64 {
    u64::from(statement) << 32 | fields as u64
}

/// How many words hold the types of so many fields.
#[inline]
pub fn codes_words(fields: usize) -> usize {
    fields.div_ceil(16)
}

/// A decoded value.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "they are named for Rust's own types")]
pub enum Value<'a> {
    Unsigned(u128),
    /// A signed integer, and its width in bits, which decides how a negative one reads in hexadecimal.
    Signed(i128, u32),
    F32(f32),
    F64(f64),
    Bool(bool),
    Char(char),
    Pointer(u64),
    /// Text, and how many of its bytes were cut off.
    Str(&'a str, usize),
    Bytes(&'a [u8], usize),
    /// The id of the statement that describes a compound value, and the value's fields.
    Compound(u32, Values<'a>),
}

/// A list of values.
#[derive(Clone, Copy, Debug, Default)]
pub struct Values<'a> {
    codes: &'a [u8],
    taken: usize,
    rest: &'a [u8],
}

impl<'a> Values<'a> {
    /// Takes values of these types off `from`, if it holds them all.
    pub(super) fn take(codes: &'a [u8], from: &mut &'a [u8]) -> Option<Self> {
        let all = Self { codes, taken: 0, rest: from };
        let mut values = all;
        while values.next_code().is_some() {
            values.next()?;
        }
        *from = values.rest;
        Some(all)
    }

    fn next_code(&self) -> Option<Code> {
        use Code::*;
        let code = self.codes.get(self.taken / 2)? >> (self.taken % 2 * 4) & 15;
        let all = [
            Unsigned, I8, I16, I32, I64, I128, U128, F32, F64, Bool, Char, Pointer, Str, Bytes,
            Compound,
        ];
        Some(all[usize::from(code.checked_sub(1)?)])
    }
}

impl<'a> Iterator for Values<'a> {
    type Item = Value<'a>;

    fn next(&mut self) -> Option<Value<'a>> {
        let (code, from) = (self.next_code()?, &mut self.rest);
        let first = word(from)?;
        let (low, high) = (first as u32 as usize, (first >> 32) as usize);
        let mut wide = || Some(u128::from(word(from)?) << 64 | u128::from(first));
        self.taken += 1;
        Some(match code {
            Code::Unsigned => Value::Unsigned(first.into()),
            Code::I8 | Code::I16 | Code::I32 | Code::I64 => {
                Value::Signed(first.cast_signed().into(), 8 << (code as u32 - Code::I8 as u32))
            }
            Code::I128 => Value::Signed(wide()?.cast_signed(), 128),
            Code::U128 => Value::Unsigned(wide()?),
            Code::F32 => Value::F32(f32::from_bits(first as u32)),
            Code::F64 => Value::F64(f64::from_bits(first)),
            Code::Bool => Value::Bool(first != 0),
            Code::Char => Value::Char(char::from_u32(first as u32)?),
            Code::Pointer => Value::Pointer(first),
            Code::Str | Code::Bytes => {
                let bytes = &from.split_off(..low.checked_next_multiple_of(8)?)?[..low];
                // The cut may have gone through a character.
                let text = || bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
                match (code == Code::Str).then(text) {
                    Some(text) => Value::Str(text, high.saturating_sub(text.len())),
                    None => Value::Bytes(bytes, high.saturating_sub(low)),
                }
            }
            Code::Compound => {
                let codes = from.split_off(..codes_words(low) * 8)?;
                Value::Compound(high as u32, Self::take(codes, from)?)
            }
        })
    }
}
