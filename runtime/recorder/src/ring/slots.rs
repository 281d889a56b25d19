//! Who may touch which slot of the ring. Nobody waits: a slot in use is passed over.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicU32, AtomicUsize};

const FREE: u32 = 0;
/// The state of a slot that is in use. Any state between `FREE` and `HELD` is the length of the slot's
/// contents.
const HELD: u32 = u32::MAX;

/// The counters that all threads change, on a cache line of their own.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Cursors {
    /// Where a flight recorder writes next.
    next: AtomicUsize,
    /// How many slots of a stream are not free.
    backlog: AtomicUsize,
}

/// The state of each slot, which starts as zero, and the cursors.
pub struct Slots<'a> {
    pub states: &'a [AtomicU32],
    pub cursors: &'a Cursors,
}

impl Slots<'_> {
    pub fn count(&self) -> usize {
        self.states.len()
    }

    pub fn backlog(&self) -> usize {
        self.cursors.backlog.load(Relaxed)
    }

    /// Takes the slot at `index` if its state is `wanted`, and returns that state.
    fn hold(&self, index: usize, wanted: impl Fn(u32) -> bool) -> Option<u32> {
        let hold = |state| (state != HELD && wanted(state)).then_some(HELD);
        self.states.get(index)?.fetch_update(Acquire, Relaxed, hold).ok()
    }

    fn release(&self, index: usize, state: u32) {
        if let Some(slot) = self.states.get(index) {
            slot.store(state, Release);
        }
    }

    /// Lets `fill` write the lowest free slot, which is the likeliest to be in a cache, and return a length
    /// that is not zero. Returns the backlog, or `None` if no slot was free.
    pub fn fill_free(&self, fill: impl FnOnce(usize) -> u32) -> Option<usize> {
        let searched = if self.backlog() < self.count() { self.count() } else { 0 };
        let index = (0..searched).find(|&at| self.hold(at, |state| state == FREE).is_some())?;
        let len = fill(index);
        let backlog = self.cursors.backlog.fetch_add(1, Relaxed) + 1;
        self.release(index, len);
        Some(backlog)
    }

    /// Lets `take` read each full slot, given its index and length, and frees it.
    pub fn drain(&self, mut take: impl FnMut(usize, u32)) {
        for index in (0..self.count()).take_while(|_| self.backlog() > 0) {
            if let Some(len) = self.hold(index, |state| state != FREE) {
                take(index, len);
                self.cursors.backlog.fetch_sub(1, Relaxed);
                self.release(index, FREE);
            }
        }
    }

    /// Lets `fill` overwrite the oldest slot. Returns `false` only if every slot is being copied.
    pub fn fill_oldest(&self, fill: impl FnOnce(usize) -> u32) -> bool {
        let mut oldest =
            (0..self.count()).map(|_| self.cursors.next.fetch_add(1, Relaxed) % self.count());
        let index = oldest.find(|&index| self.hold(index, |_| true).is_some());
        index.inspect(|&index| self.release(index, fill(index))).is_some()
    }

    /// The indexes that a flight recorder has written, latest first.
    pub fn newest_first(&self) -> impl Iterator<Item = usize> + use<> {
        let (cursor, count) = (self.cursors.next.load(Relaxed), self.count());
        (cursor.saturating_sub(count)..cursor).rev().map(move |position| position % count)
    }

    /// Lets `read` see the slot at `index`, given its length, if the slot is full. The slot stays full.
    pub fn peek(&self, index: usize, read: impl FnOnce(u32)) {
        if let Some(len) = self.hold(index, |state| state != FREE) {
            read(len);
            self.release(index, len);
        }
    }

    /// Frees every slot. Call this only while no other thread exists.
    pub fn reset(&self) {
        // A page of free slots is only read, so that a forked child need not copy it.
        for state in self.states.iter().filter(|state| state.load(Relaxed) != FREE) {
            state.store(FREE, Relaxed);
        }
        self.cursors.backlog.store(0, Relaxed);
    }
}
