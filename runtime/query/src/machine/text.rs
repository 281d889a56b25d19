//! How text is matched, and how values become the keys of a table.

use super::memory::Memory;
use super::{Firing, Machine};
use crate::value::{Fault, Kind, Value};

const MAX_FRAMES_IN_KEY: usize = 1024;

/// Whether `pattern` matches all of `text`. A `*` is any text, and a `?` one character.
pub fn glob(text: &[u8], pattern: &[u8]) -> bool {
    let is_continuation = |byte: &&u8| **byte & 0xc0 == 0x80;
    let after = |at: usize| at + 1 + text.iter().skip(at + 1).take_while(is_continuation).count();
    let (mut in_text, mut in_pattern) = (0, 0);
    // After a mismatch, the last `*` takes one more character, and matching resumes from these places.
    let mut resume_at = None;
    while let Some(&byte) = text.get(in_text) {
        (in_text, in_pattern) = match (pattern.get(in_pattern), resume_at) {
            (Some(b'*'), _) => *resume_at.insert((in_text, in_pattern + 1)),
            (Some(b'?'), _) => (after(in_text), in_pattern + 1),
            (Some(&wanted), _) if wanted == byte => (in_text + 1, in_pattern + 1),
            (_, Some((star_end, after_star))) => *resume_at.insert((after(star_end), after_star)),
            (_, None) => return false,
        };
    }
    pattern.iter().skip(in_pattern).all(|&byte| byte == b'*')
}

impl<M: Memory> Machine<'_, M> {
    pub(super) fn text(&self, register: u8) -> Result<&[u8], Fault> {
        self.thread.scratch.bytes_of(self.query, self.register(register))
    }

    /// Writes `count` registers, from `first` on, as the keys of a table. Returns how many words that took.
    #[inline(always)]
    pub(super) fn put_keys(
        &mut self,
        first: u8,
        count: u8,
        firing: &Firing,
    ) -> Result<usize, Fault> {
        let mut len = 0;
        for index in 0..count {
            let value = self.register(first.wrapping_add(index));
            if value.kind >= Kind::Text {
                len = self.put_long_key(len, value, firing)?;
            } else {
                let room = self.thread.keys.get_mut(len..len + 2).ok_or(Fault::TooLong)?;
                room.copy_from_slice(&[value.kind as u64, value.bits]);
                len += 2;
            }
        }
        Ok(len)
    }

    /// Writes a copied text or the stack as a key at the word `start`, and returns the key's end.
    #[inline(never)]
    fn put_long_key(
        &mut self,
        start: usize,
        value: Value,
        firing: &Firing,
    ) -> Result<usize, Fault> {
        let thread = &mut *self.thread;
        let (head, rest) = thread.keys[start..].split_first_mut().ok_or(Fault::TooLong)?;
        let bytes = if value.kind == Kind::Text {
            let text = thread.scratch.bytes_of(self.query, value)?;
            let room = rest.get_mut(..text.len().div_ceil(8)).ok_or(Fault::TooLong)?;
            for (word, part) in room.iter_mut().zip(text.chunks(8)) {
                *word = part.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
            }
            text.len()
        } else {
            let frames =
                thread.frames.get(..firing.depth).filter(|it| it.len() <= MAX_FRAMES_IN_KEY);
            let frames = frames.ok_or(Fault::TooDeep)?;
            let room = rest.get_mut(..frames.len().div_ceil(2)).ok_or(Fault::TooLong)?;
            for (word, pair) in room.iter_mut().zip(frames.chunks(2)) {
                *word = pair.iter().rev().fold(0, |word, frame| word << 32 | u64::from(frame.site));
            }
            frames.len() * size_of::<u32>()
        };
        *head = value.kind as u64 | (bytes as u64) << 8;
        Ok(start + 1 + bytes.div_ceil(8))
    }
}
