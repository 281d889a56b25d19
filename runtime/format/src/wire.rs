//! The primitives of block payloads: LEB128 numbers, length-prefixed bytes, and words.

/// Somewhere to append encoded bytes.
pub trait Sink {
    /// Appends `bytes`.
    fn put(&mut self, bytes: &[u8]);

    /// Everything appended so far.
    fn written(&mut self) -> &mut [u8];

    /// Appends a number.
    fn put_number(&mut self, mut number: u64) {
        let mut bytes = [0; 10];
        for (at, byte) in bytes.iter_mut().enumerate() {
            *byte = number as u8 | 0x80;
            number >>= 7;
            if number == 0 {
                *byte &= 0x7f;
                return self.put(&bytes[..=at]);
            }
        }
    }

    /// Appends a length, then that many bytes.
    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_number(bytes.len() as u64);
        self.put(bytes);
    }
}

#[cfg(feature = "std")]
impl Sink for Vec<u8> {
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    fn written(&mut self) -> &mut [u8] {
        self
    }
}

/// The unread rest of a payload. Each method gives `None` if the payload ends too soon.
pub struct Cursor<'a>(pub &'a [u8]);

#[allow(missing_docs, reason = "each reads what it is named for")]
impl<'a> Cursor<'a> {
    pub fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    pub fn small<T: TryFrom<u64>>(&mut self) -> Option<T> {
        self.number()?.try_into().ok()
    }

    pub fn flag(&mut self) -> Option<bool> {
        Some(self.number()? != 0)
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len: usize = self.small()?;
        self.0.split_off(..len)
    }

    #[cfg(feature = "std")]
    pub fn text(&mut self) -> Option<String> {
        Some(String::from_utf8_lossy(self.bytes()?).into_owned())
    }

    pub fn str(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    /// A count, then that many items. Memory follows the items found, never the count claimed.
    #[cfg(feature = "std")]
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| item(self)).collect()
    }
}

/// Takes a little-endian word off `from`.
#[inline]
pub(crate) fn word(from: &mut &[u8]) -> Option<u64> {
    let (word, rest) = from.split_first_chunk()?;
    *from = rest;
    Some(u64::from_le_bytes(*word))
}
