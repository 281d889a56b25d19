//! Variables. Nobody waits for long: a firing that cannot get its turn is abandoned.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};

use zerocopy::FromZeros;

use crate::{Buffer, Fault, Kind, Memory, Value};

/// Room for the longest argument, and the mark of its cut.
pub const TEXT_WORDS: usize = 17;
const BUCKETS: usize = 4096;
const BUCKET_SLOTS: usize = 16;
const TRIES: usize = 4096;

/// Tries `step` until it gives something.
fn persist<T>(mut step: impl FnMut() -> Option<T>) -> Result<T, Fault> {
    for _ in 0..TRIES {
        match step() {
            Some(result) => return Ok(result),
            None => std::hint::spin_loop(),
        }
    }
    Err(Fault::Contended)
}

/// An integer of 63 bits lies in `state` itself, so counting takes no turn. Otherwise that is odd:
/// [`Cell::BUSY`], or a number that no earlier value had. Text has its length as its bits.
#[derive(FromZeros)]
pub struct Cell {
    state: AtomicU64,
    writes: AtomicU64,
    kind: AtomicU64,
    bits: AtomicU64,
    text: [AtomicU64; TEXT_WORDS],
}

impl Cell {
    const BUSY: u64 = 1;

    /// Its state and its value, unless that is being changed.
    fn try_read(&self, text: &mut [u64]) -> Option<(u64, Value)> {
        let state = self.state.load(Acquire);
        if state & 1 == 0 {
            return Some((state, (state.cast_signed() >> 1).into()));
        }
        let value = Value {
            kind: Kind::from_number(self.kind.load(Relaxed) as u8)?,
            bits: self.bits.load(Relaxed),
        };
        text.iter_mut().zip(&self.text).for_each(|(to, from)| *to = from.load(Relaxed));
        fence(Acquire);
        (state != Self::BUSY && state == self.state.load(Relaxed)).then_some((state, value))
    }

    fn try_replace(&self, state: u64, value: Value, text: &[u64]) -> Option<()> {
        let doubled = value
            .integer()
            .filter(|_| value.kind <= Kind::Negative)
            .and_then(|it| i64::try_from(2 * it).ok());
        self.state
            .compare_exchange(
                state,
                doubled.map_or(Self::BUSY, i64::cast_unsigned),
                AcqRel,
                Relaxed,
            )
            .ok()?;
        if doubled.is_none() {
            fence(Release);
            self.kind.store(value.kind as u64, Relaxed);
            self.bits.store(value.bits, Relaxed);
            self.text.iter().zip(text).for_each(|(to, &word)| to.store(word, Relaxed));
            let writes = self.writes.load(Relaxed) + 1;
            self.writes.store(writes, Relaxed);
            self.state.store(writes << 1 | 1, Release);
        }
        Some(())
    }

    pub fn read(&self, text: &mut [u64]) -> Result<Value, Fault> {
        persist(|| self.try_read(text)).map(|(_, value)| value)
    }

    /// Replaces its value with what `change` makes of it, and any `text`, in one step.
    pub fn change(
        &self,
        text: &[u64],
        change: &dyn Fn(Value) -> Result<Value, Fault>,
    ) -> Result<(), Fault> {
        persist(|| {
            let (state, value) = self.try_read(&mut [])?;
            change(value).map(|new| self.try_replace(state, new, text)).transpose()
        })?
    }
}

/// The bits of a tag: how many threads use the element, a part of its key's hash, and how often it
/// has been used, lest its last user miss one that came and went.
const USERS: u64 = (1 << 15) - 1;
const HASH: u64 = ONE_USE - 1 - USERS;
const ONE_USE: u64 = 1 << 39;

#[derive(FromZeros)]
struct Bucket {
    /// Held to add an element, so that no key gets two.
    is_locked: AtomicBool,
    /// Zero if free.
    tags: [AtomicU64; BUCKET_SLOTS],
    /// With the rest of the hash.
    slots: [(AtomicU64, Cell); BUCKET_SLOTS],
}

impl Bucket {
    /// Becomes a user of the element, if there is one.
    fn find(&self, [hash, rest]: [u64; 2]) -> Option<usize> {
        let join = |tag: u64| (tag & HASH == hash).then(|| tag.wrapping_add(ONE_USE + 1));
        (0..BUCKET_SLOTS)
            .filter(|&at| self.tags[at].fetch_update(AcqRel, Acquire, join).is_ok())
            .find(|&at| {
                let is_it = self.slots[at].0.load(Relaxed) == rest;
                if !is_it {
                    self.leave(at);
                }
                is_it
            })
    }

    fn try_add(&self, key: [u64; 2]) -> Option<Result<usize, Fault>> {
        (!self.is_locked.swap(true, Acquire)).then_some(())?;
        let at = self.find(key).or_else(|| {
            let at = self.tags.iter().position(|it| it.load(Acquire) == 0)?;
            self.slots[at].0.store(key[1], Relaxed);
            self.tags[at].store(key[0] + 1, Release);
            Some(at)
        });
        self.is_locked.store(false, Release);
        Some(at.ok_or(Fault::ArrayFull))
    }

    fn leave(&self, at: usize) {
        let is_zero = || self.slots[at].1.state.load(Acquire) == 0;
        let leave = |tag: u64| Some(if tag & USERS == 1 && is_zero() { 0 } else { tag - 1 });
        let _ = self.tags[at].fetch_update(AcqRel, Acquire, leave);
    }
}

/// The elements of all arrays. A key is known by 99 bits of its hash, and an element is freed once it
/// is zero and nobody uses it.
#[derive(FromZeros)]
pub struct Arrays<M: Memory>(M::Buffer<Bucket, 0, BUCKETS>);

/// It is not freed while this lives.
pub struct Element<'a>(&'a Bucket, usize);

impl<M: Memory> Arrays<M> {
    /// Makes room for the elements. That cannot wait, because all threads use them at once.
    pub fn reserve(&mut self) -> Result<(), Fault> {
        self.0.grow(BUCKETS, Fault::ArrayFull)
    }

    /// With `adds`, there always is one.
    pub fn element(&self, hashes: [u64; 2], adds: bool) -> Result<Option<Element<'_>>, Fault> {
        let bucket = self.0.get(hashes[0] as usize % BUCKETS).ok_or(Fault::NoMemory)?;
        let key = [hashes[0] & HASH | (USERS + 1), hashes[1]];
        let at = match bucket.find(key) {
            None if adds => {
                Some(persist(|| bucket.find(key).map(Ok).or_else(|| bucket.try_add(key)))??)
            }
            found => found,
        };
        Ok(at.map(|at| Element(bucket, at)))
    }
}

impl Element<'_> {
    pub fn cell(&self) -> &Cell {
        &self.0.slots[self.1].1
    }
}

impl Drop for Element<'_> {
    fn drop(&mut self) {
        self.0.leave(self.1);
    }
}
