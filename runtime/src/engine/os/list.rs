//! A list that grows without the program's allocator.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use super::memory::Scratch;

/// Like a `Vec`, in pages straight from the kernel. All zeros is an empty one.
pub struct MappedList<T: Copy>(Scratch, PhantomData<T>);

impl<T: Copy> MappedList<T> {
    pub const fn new() -> Self {
        Self(Scratch::new(), PhantomData)
    }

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

impl<T: Copy> Deref for MappedList<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self.0.span() {
            (_, 0) => &[],
            // SAFETY: `push` has written that many bytes of whole, aligned items.
            (start, bytes) => unsafe {
                std::slice::from_raw_parts(start.cast(), bytes / size_of::<T>())
            },
        }
    }
}

impl<T: Copy> DerefMut for MappedList<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match self.0.span() {
            (_, 0) => &mut [],
            // SAFETY: as in `deref`, and `&mut` shows that there is no other borrow.
            (start, bytes) => unsafe {
                std::slice::from_raw_parts_mut(start.cast(), bytes / size_of::<T>())
            },
        }
    }
}
