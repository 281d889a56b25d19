//! Variables that threads share. No thread waits for long: a firing that keeps losing a race is abandoned.
//!
//! The tests check this file with loom, so its atomics come from `sync`.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::sync::{AtomicBool, AtomicU64, ELEMENTS_PER_BUCKET, FromZeros, fence, spin_loop};
use crate::{Fault, Kind, Value};

/// Room for the longest argument, and the mark of its cut.
pub const TEXT_WORDS: usize = 17;
const TRIES: usize = 4096;

/// One variable. An integer of 63 bits lies in `state` itself, so that counting is one compare-and-swap.
/// For any other value the cell is a seqlock.
#[derive(FromZeros)]
pub struct Cell {
    /// An even state is twice the integer. An odd one is [`Cell::BUSY`], or twice `writes` plus one.
    state: AtomicU64,
    writes: AtomicU64,
    kind: AtomicU64,
    /// The bits of a number, or the length of `text` in bytes.
    bits: AtomicU64,
    text: [AtomicU64; TEXT_WORDS],
}

impl Cell {
    const BUSY: u64 = 1;

    /// The value that goes with `state`, which the caller has acquired; `None` if it is being changed.
    fn try_read(&self, state: u64, text: &mut [u64]) -> Option<Value> {
        if state & 1 == 0 {
            return Some((state.cast_signed() >> 1).into());
        }
        let kind = Kind::from_number(self.kind.load(Relaxed) as u8)?;
        let bits = self.bits.load(Relaxed);
        for (to, from) in text.iter_mut().zip(&self.text) {
            *to = from.load(Relaxed);
        }
        // If a load above saw a later write, this fence makes the next load see that write's `BUSY`.
        fence(Acquire);
        (state != Self::BUSY && state == self.state.load(Relaxed)).then_some(Value { kind, bits })
    }

    /// Returns `false` if the cell has left `state` meanwhile.
    fn try_write(&self, state: u64, value: Value, text: &[u64]) -> bool {
        let new_state = Self::integer_state(value).unwrap_or(Self::BUSY);
        if self.state.compare_exchange(state, new_state, AcqRel, Relaxed).is_err() {
            return false;
        }
        if new_state == Self::BUSY {
            fence(Release);
            self.kind.store(value.kind as u64, Relaxed);
            self.bits.store(value.bits, Relaxed);
            for (to, &word) in self.text.iter().zip(text) {
                to.store(word, Relaxed);
            }
            let writes = self.writes.load(Relaxed) + 1;
            self.writes.store(writes, Relaxed);
            self.state.store(writes << 1 | 1, Release);
        }
        true
    }

    /// The state that holds `value` by itself, if there is one.
    #[inline]
    fn integer_state(value: Value) -> Option<u64> {
        let signed = value.bits.cast_signed();
        let fits = (value.kind == Kind::Unsigned && signed >= 0) || value.kind == Kind::Negative;
        signed.checked_mul(2).filter(|_| fits).map(i64::cast_unsigned)
    }

    /// Returns the value, and copies any text to `text`.
    pub fn read(&self, text: &mut [u64]) -> Result<Value, Fault> {
        for _ in 0..TRIES {
            if let Some(value) = self.try_read(self.state.load(Acquire), text) {
                return Ok(value);
            }
            spin_loop();
        }
        Err(Fault::Contended)
    }

    /// Replaces the value with what `change` makes of it, and the text with `text`, in one step.
    pub fn change(
        &self,
        text: &[u64],
        change: &dyn Fn(Value) -> Result<Value, Fault>,
    ) -> Result<(), Fault> {
        for _ in 0..TRIES {
            let state = self.state.load(Acquire);
            if let Some(value) = self.try_read(state, &mut [])
                && self.try_write(state, change(value)?, text)
            {
                return Ok(());
            }
            spin_loop();
        }
        Err(Fault::Contended)
    }

    /// A shortcut for adding one small integer to another. Returns `false` if that takes [`Cell::change`].
    #[inline]
    pub fn try_add(&self, amount: Value) -> bool {
        let state = self.state.load(Relaxed);
        if let Some(amount) = Self::integer_state(amount)
            && state & 1 == 0
            && let Some(sum) = state.cast_signed().checked_add(amount.cast_signed())
        {
            return self
                .state
                .compare_exchange(state, sum.cast_unsigned(), AcqRel, Relaxed)
                .is_ok();
        }
        false
    }
}

// An element's tag has three fields. The count of uses keeps the last user from freeing an element that
// another thread has joined, set and left meanwhile.
//
//  63           39 38                  15 14      0
// | count of uses | a part of the hash   | users   |
const USERS: u64 = (1 << 15) - 1;
const HASH: u64 = ONE_USE - 1 - USERS;
const ONE_USE: u64 = 1 << 39;

/// What an array's key is known by.
#[derive(Clone, Copy)]
pub struct KeyHash {
    /// Chooses the bucket, and goes into the tag.
    pub first: u64,
    pub second: u64,
}

impl KeyHash {
    /// The hash's field of a tag, which is never zero.
    fn in_tag(self) -> u64 {
        self.first & HASH | (USERS + 1)
    }
}

/// A bucket of the hash table that holds the elements of all arrays. An element is freed once it is zero
/// and no thread uses it.
#[derive(FromZeros)]
pub struct HashBucket {
    /// A thread holds this lock to add an element, so that no key gets two.
    is_locked: AtomicBool,
    /// A free element's tag is zero.
    tags: [AtomicU64; ELEMENTS_PER_BUCKET],
    second_hashes: [AtomicU64; ELEMENTS_PER_BUCKET],
    cells: [Cell; ELEMENTS_PER_BUCKET],
}

impl HashBucket {
    /// The element of `key`, if there is one.
    pub fn find(&self, key: KeyHash) -> Option<Element<'_>> {
        let join = |tag: u64| (tag & HASH == key.in_tag()).then(|| tag.wrapping_add(ONE_USE + 1));
        for (index, tag) in self.tags.iter().enumerate() {
            if tag.fetch_update(AcqRel, Acquire, join).is_ok() {
                let element = Element { bucket: self, index };
                if self.second_hashes[index].load(Relaxed) == key.second {
                    return Some(element);
                }
            }
        }
        None
    }

    /// The element of `key`, which is made if need be.
    pub fn find_or_add(&self, key: KeyHash) -> Result<Element<'_>, Fault> {
        for _ in 0..TRIES {
            if let Some(element) = self.find(key) {
                return Ok(element);
            }
            if self.is_locked.compare_exchange(false, true, Acquire, Relaxed).is_ok() {
                let element = self.find(key).or_else(|| self.add(key));
                self.is_locked.store(false, Release);
                return element.ok_or(Fault::ArrayFull);
            }
            spin_loop();
        }
        Err(Fault::Contended)
    }

    /// The caller holds the lock.
    fn add(&self, key: KeyHash) -> Option<Element<'_>> {
        let index = self.tags.iter().position(|tag| tag.load(Acquire) == 0)?;
        self.second_hashes[index].store(key.second, Relaxed);
        self.tags[index].store(key.in_tag() + 1, Release);
        Some(Element { bucket: self, index })
    }
}

/// One thread's use of an array's element, which keeps the element from being freed.
pub struct Element<'a> {
    bucket: &'a HashBucket,
    index: usize,
}

impl Element<'_> {
    pub fn cell(&self) -> &Cell {
        &self.bucket.cells[self.index]
    }
}

impl Drop for Element<'_> {
    fn drop(&mut self) {
        let is_zero = || self.cell().state.load(Acquire) == 0;
        let leave = |tag: u64| Some(if tag & USERS == 1 && is_zero() { 0 } else { tag - 1 });
        let _ = self.bucket.tags[self.index].fetch_update(AcqRel, Acquire, leave);
    }
}
