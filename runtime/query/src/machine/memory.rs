//! Where a machine keeps the buffers that can become large.
//!
//! A reader of traces reserves each buffer at its greatest length. A traced process has little
//! address space to spare for each thread, so it brings a [`Memory`] whose buffers grow on need.

use std::ops::{Deref, DerefMut, Range};

use zerocopy::FromZeros;

use crate::value::Fault;

/// A family of buffers.
pub trait Memory: 'static {
    /// A buffer that begins with at least `FIRST` items, and never has more than `MOST`.
    type Buffer<T: FromZeros, const FIRST: usize, const MOST: usize>: Buffer<T>;
}

/// A slice of items that began as zeros.
pub trait Buffer<T>: FromZeros + DerefMut<Target = [T]> {
    /// Lengthens the slice to at least `len` items, and keeps those that it has. A length that was a
    /// power of two stays one. The error is `when_full` if the buffer may not be that long.
    fn grow(&mut self, len: usize, when_full: Fault) -> Result<(), Fault>;

    /// The items in `range`, for which the buffer grows if it must.
    #[inline(always)]
    fn room(&mut self, range: Range<usize>, when_full: Fault) -> Result<&mut [T], Fault> {
        if range.end > self.len() {
            self.grow(range.end, when_full)?;
        }
        self.get_mut(range).ok_or(when_full)
    }
}

/// The memory whose buffers have their greatest length from the start.
pub struct Reserved;

impl Memory for Reserved {
    type Buffer<T: FromZeros, const FIRST: usize, const MOST: usize> = ReservedBuffer<T, MOST>;
}

#[derive(FromZeros)]
pub struct ReservedBuffer<T, const LEN: usize>([T; LEN]);

impl<T: FromZeros, const LEN: usize> Buffer<T> for ReservedBuffer<T, LEN> {
    fn grow(&mut self, len: usize, when_full: Fault) -> Result<(), Fault> {
        if len <= LEN { Ok(()) } else { Err(when_full) }
    }
}

impl<T, const LEN: usize> Deref for ReservedBuffer<T, LEN> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T, const LEN: usize> DerefMut for ReservedBuffer<T, LEN> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}
