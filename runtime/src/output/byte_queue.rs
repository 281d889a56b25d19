//! A queue of bytes in shared memory, from one writer to one reader. It takes the place of a pipe, which
//! would need a descriptor.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use luge_sys::PAGE_BYTES;
use luge_sys::memory::{Mapping, Sparse};
use zerocopy::FromZeros;

const CAPACITY: usize = 4 << 20;
pub const QUEUE_BYTES: usize = size_of::<ByteQueue>().next_multiple_of(PAGE_BYTES);

/// All zeros is an empty one.
#[derive(FromZeros)]
#[repr(C)]
pub struct ByteQueue {
    /// How many bytes have been written in all.
    written: AtomicU64,
    /// How many bytes have been read in all.
    read: AtomicU64,
    bytes: [AtomicU8; CAPACITY],
}

impl ByteQueue {
    /// The queue in `pages`, which are [`QUEUE_BYTES`] long.
    #[allow(unsafe_code)]
    pub fn over(pages: Mapping) -> Sparse<Self> {
        // SAFETY: a queue is all atomic integers.
        unsafe { Sparse::over(pages) }
    }

    /// How many more bytes fit.
    pub fn room(&self) -> usize {
        let waiting = self.written.load(Relaxed).wrapping_sub(self.read.load(Acquire));
        CAPACITY.saturating_sub(waiting as usize)
    }

    /// Whether the reader should be woken.
    pub fn is_filling(&self) -> bool {
        self.room() < CAPACITY / 4 * 3
    }

    /// The places of so many bytes from the one of that `number` on.
    fn places(&self, number: u64, len: usize) -> impl Iterator<Item = &AtomicU8> {
        let (wrapped, first) = self.bytes.split_at(number as usize % CAPACITY);
        first.iter().chain(wrapped).take(len)
    }

    /// Adds as many of `bytes` as fit, and returns how many that was.
    pub fn write(&self, bytes: &[u8]) -> usize {
        let (written, len) = (self.written.load(Relaxed), bytes.len().min(self.room()));
        for (place, &byte) in self.places(written, len).zip(bytes) {
            place.store(byte, Relaxed);
        }
        self.written.store(written.wrapping_add(len as u64), Release);
        len
    }

    /// Moves all that waits to the end of `out`.
    pub fn read(&self, out: &mut Vec<u8>) {
        let read = self.read.load(Relaxed);
        let len = CAPACITY.min(self.written.load(Acquire).wrapping_sub(read) as usize);
        out.extend(self.places(read, len).map(|place| place.load(Relaxed)));
        self.read.store(read.wrapping_add(len as u64), Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_out_in_order_round_the_end_and_a_full_queue_takes_none() {
        let queue = &Sparse::<ByteQueue>::new(1).unwrap()[0];
        let sent = Vec::from_iter((0..CAPACITY + CAPACITY / 2).map(|at| (at % 251) as u8));
        let (first, second) = sent.split_at(CAPACITY - 7);
        let mut received = Vec::new();
        assert_eq!(queue.write(first), first.len());
        queue.read(&mut received);
        assert_eq!(queue.write(second), second.len());
        queue.read(&mut received);
        assert!(received == sent);
        assert_eq!((queue.write(&sent), queue.write(&sent)), (CAPACITY, 0));
    }
}
