//! A buffer and a list that grow without the program's allocator.

use core::fmt;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};

use luge_format::Sink;
use zerocopy::FromZeros;

use crate::errno::Errno;
use crate::memory::Mapping;

/// A growable byte buffer. Zeroed memory is a valid, empty buffer.
#[derive(FromZeros)]
pub struct MappedBuffer {
    memory: Mapping,
    len: usize,
    has_run_out: bool,
}

impl MappedBuffer {
    /// An empty buffer, which has no pages yet.
    pub const fn new() -> Self {
        Self { memory: Mapping::EMPTY, len: 0, has_run_out: false }
    }

    /// Empties the buffer, and keeps its pages.
    pub fn clear(&mut self) {
        (self.len, self.has_run_out) = (0, false);
    }

    /// The bytes appended since the last `clear`, or an error if memory ran out.
    pub fn bytes(&mut self) -> Result<&[u8], Errno> {
        if self.has_run_out { Err(Errno(libc::ENOMEM)) } else { Ok(self.written()) }
    }

    /// Appends formatted text.
    pub fn put_text(&mut self, text: fmt::Arguments) {
        let _ = fmt::write(self, text);
    }

    /// Makes the buffer `bytes` longer, and returns where the new bytes start, unless memory ran out.
    #[inline]
    fn extend_by(&mut self, bytes: usize) -> Option<*mut u8> {
        let (old_len, end) = (self.len, self.len + bytes);
        if end >= self.memory.bytes() && !self.grow(end + 1) {
            return None;
        }
        self.len = end;
        Some(self.memory.as_ptr().wrapping_add(old_len))
    }

    #[cold]
    fn grow(&mut self, needed: usize) -> bool {
        let has_grown = self.memory.resize(needed.next_power_of_two().max(64 << 10)).is_ok();
        self.has_run_out |= !has_grown;
        has_grown
    }
}

impl Default for MappedBuffer {
    fn default() -> Self {
        Self::new()
    }
}

impl Sink for MappedBuffer {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        if let Some(room) = self.extend_by(bytes.len()) {
            // SAFETY: the room is that long, and `bytes` cannot be borrowed from it.
            unsafe { room.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
    }

    fn written(&mut self) -> &mut [u8] {
        match self.len {
            0 => &mut [],
            // SAFETY: these are the first `len` bytes of the mapping, borrowed as long as `self`.
            len => unsafe { core::slice::from_raw_parts_mut(self.memory.as_ptr(), len) },
        }
    }
}

impl fmt::Write for MappedBuffer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.put(text.as_bytes());
        Ok(())
    }
}

/// A `Vec` in pages that come straight from the kernel. Zeroed memory is a valid, empty list.
#[derive(FromZeros)]
pub struct MappedList<T: Copy>(MappedBuffer, PhantomData<T>);

impl<T: Copy> MappedList<T> {
    /// An empty list, which has no pages yet.
    pub const fn new() -> Self {
        Self(MappedBuffer::new(), PhantomData)
    }

    /// Empties the list, and keeps its pages.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Adds `item`, unless there is no memory for it.
    pub fn push(&mut self, item: T) {
        if let Some(room) = self.0.extend_by(size_of::<T>()) {
            // SAFETY: the room is that of one more item in a mapping that starts a page.
            unsafe { room.cast::<T>().write(item) };
        }
    }

    /// Adds copies of `item` until there are `len` items, as far as there is memory.
    pub fn grow_to(&mut self, len: usize, item: T) {
        for _ in self.len()..len {
            self.push(item);
        }
    }
}

impl<T: Copy> Default for MappedList<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Copy> Deref for MappedList<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self.0.len / size_of::<T>() {
            0 => &[],
            // SAFETY: `push` has written that many whole, aligned items.
            len => unsafe { core::slice::from_raw_parts(self.0.memory.as_ptr().cast(), len) },
        }
    }
}

impl<T: Copy> DerefMut for MappedList<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match self.0.len / size_of::<T>() {
            0 => &mut [],
            // SAFETY: as in `deref`, and `&mut` shows that there is no other borrow.
            len => unsafe { core::slice::from_raw_parts_mut(self.0.memory.as_ptr().cast(), len) },
        }
    }
}
