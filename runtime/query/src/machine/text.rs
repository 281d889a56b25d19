//! Text, and keys.

use std::fmt;

use super::{Firing, Machine, Own};
use crate::{Datum, Fault, Kind, Memory, Query, Value};

const CUT: &str = "…";
const MAX_MESSAGE_BYTES: usize = 1024;
/// In a key.
const MAX_FRAMES: usize = 1024;

pub fn bytes<'a>(
    query: &'a Query,
    scratch: &'a [u8],
    Value { kind, bits }: Value,
) -> Result<&'a [u8], Fault> {
    let (low, high) = (bits as u32 as usize, (bits >> 32) as usize);
    let bytes = match kind {
        Kind::Name => query.name(low as u32).map(str::as_bytes),
        Kind::Constant => query.source.texts.get(low).map(String::as_bytes),
        Kind::Text => scratch.get(low..low + high),
        _ => None,
    };
    bytes.ok_or(Fault::WrongType)
}

/// Whether `pattern` matches all of `text`. A `*` is any text, and a `?` one character.
pub fn glob(text: &[u8], pattern: &[u8]) -> bool {
    let after =
        |at: usize| at + 1 + text.iter().skip(at + 1).take_while(|&&it| it & 0xc0 == 0x80).count();
    let (mut at, mut next, mut star) = (0, 0, None);
    while let Some(&byte) = text.get(at) {
        (at, next) = match (pattern.get(next), &mut star) {
            (Some(b'*'), _) => *star.insert((at, next + 1)),
            (Some(b'?'), _) => (after(at), next + 1),
            (Some(&wanted), _) if wanted == byte => (at + 1, next + 1),
            (_, Some((from, rest))) => {
                *from = after(*from);
                (*from, *rest)
            }
            (_, None) => return false,
        };
    }
    pattern.iter().skip(next).all(|&it| it == b'*')
}

pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.chunks(8).map(|it| it.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
}

/// Appends to a firing's scratch, up to a limit.
struct Copying<'a, M: Memory>(&'a mut Own<M>, usize);

impl<M: Memory> Copying<'_, M> {
    fn put(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        let Own { scratch, scratch_len, .. } = self.0;
        scratch
            .get_mut(*scratch_len..*scratch_len + bytes.len())
            .ok_or(Fault::TooLong)?
            .copy_from_slice(bytes);
        *scratch_len += bytes.len();
        Ok(())
    }

    fn end(mut self, is_cut: bool) -> Result<Value, Fault> {
        self.put(if is_cut { CUT } else { "" }.as_bytes())?;
        Ok(Value { kind: Kind::Text, bits: ((self.0.scratch_len - self.1) << 32 | self.1) as u64 })
    }
}

struct Limited<'a, 'b, M: Memory>(&'a mut Copying<'b, M>, bool);

impl<M: Memory> fmt::Write for Limited<'_, '_, M> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = (self.0.1 + MAX_MESSAGE_BYTES).saturating_sub(self.0.0.scratch_len);
        self.1 |= self.0.put(text.as_bytes().get(..room).unwrap_or(text.as_bytes())).is_err()
            || text.len() > room;
        if self.1 { Err(fmt::Error) } else { Ok(()) }
    }
}

impl<M: Memory> Own<M> {
    fn copying(&mut self) -> Copying<'_, M> {
        let start = self.scratch_len;
        Copying(self, start)
    }

    pub(super) fn keep(&mut self, datum: Datum) -> Result<Value, Fault> {
        match datum {
            Datum::Number(value) => Ok(value),
            Datum::Text(bytes, is_cut) => {
                let mut copying = self.copying();
                copying.put(bytes).and_then(|()| copying.end(is_cut))
            }
        }
    }

    pub(super) fn keep_written(
        &mut self,
        write: &dyn Fn(&mut dyn fmt::Write),
    ) -> Result<Value, Fault> {
        let mut copying = self.copying();
        let mut limited = Limited(&mut copying, false);
        write(&mut limited);
        let is_cut = limited.1;
        copying.end(is_cut)
    }
}

impl<M: Memory> Machine<'_, M> {
    /// Writes so many registers from `first` on as keys. Returns how many words that took.
    #[inline(always)]
    pub(super) fn keys(&mut self, first: u8, count: u8, firing: &Firing) -> Result<usize, Fault> {
        let mut len = 0;
        for at in 0..count {
            let value = self.get(first.wrapping_add(at));
            len = if value.kind >= Kind::Text {
                self.long_key(len, value, firing)?
            } else {
                *self
                    .own
                    .keys
                    .get_mut(len..)
                    .and_then(|it| it.first_chunk_mut())
                    .ok_or(Fault::TooLong)? = [value.kind as u64, value.bits];
                len + 2
            };
        }
        Ok(len)
    }

    #[inline(never)]
    fn long_key(&mut self, start: usize, value: Value, firing: &Firing) -> Result<usize, Fault> {
        let Own { keys, scratch, frames, .. } = self.own;
        let mut end = start;
        let mut put =
            |word| keys.get_mut(end).map(|it| (*it, end) = (word, end + 1)).ok_or(Fault::TooLong);
        if value.kind == Kind::Text {
            let bytes = bytes(self.query, scratch, value)?;
            put(value.kind as u64 | (bytes.len() as u64) << 8)?;
            words(bytes).try_for_each(put)?;
        } else {
            let frames = frames
                .get(..firing.depth)
                .filter(|it| it.len() <= MAX_FRAMES)
                .ok_or(Fault::TooDeep)?;
            put(value.kind as u64 | (4 * frames.len() as u64) << 8)?;
            frames.chunks(2).try_for_each(|pair| {
                put(pair.iter().rev().fold(0, |word, it| word << 32 | u64::from(it.site)))
            })?;
        }
        Ok(end)
    }
}
