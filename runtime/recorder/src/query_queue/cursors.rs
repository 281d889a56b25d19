//! How far a thread has filled its queue, and how far whoever holds its turn has emptied it.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicU64, FromZeros};

/// The assembly does as [`Cursors::held`] and [`Cursors::publish`] do.
#[derive(FromZeros)]
#[repr(C)]
pub struct Cursors {
    /// How many items the thread has queued.
    pub queued: AtomicU64,
    /// How many items have been taken.
    pub taken: AtomicU64,
}

impl Cursors {
    /// The numbers of the items that the thread itself must not overwrite. The next item is the range's end.
    #[inline(always)]
    pub fn held(&self) -> Range<u64> {
        self.taken.load(Acquire)..self.queued.load(Relaxed)
    }

    /// Adds the items before the one of that `number`, which the thread has written.
    #[inline(always)]
    pub fn publish(&self, number: u64) {
        self.queued.store(number, Release);
    }

    /// The numbers of the items that wait, for whoever is to take them.
    #[inline(always)]
    pub fn waiting(&self) -> Range<u64> {
        // A server that finds the queue empty must also find the results of the batch that emptied it.
        self.taken.load(Acquire)..self.queued.load(Acquire)
    }

    /// Frees the room of the items before the one of that `number`.
    #[inline(always)]
    pub fn mark_taken(&self, number: u64) {
        self.taken.store(number, Release);
    }
}
