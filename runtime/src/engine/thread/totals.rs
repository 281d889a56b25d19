//! Exact counts and times for each function.
#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use luge_format::Ticks;
use luge_format::checkpoint::{Counts, Mishaps};
use luge_format::function::MAX_IDS;
use luge_format::record::ID_SHIFT;

use super::Word;
use crate::engine::os::memory::{Sparse, Zeroed};

/// No sled has an id this high. It only grows, and does so before the epoch is bumped and sleds are
/// patched. So a thread has mapped a counter for every sled that it passes.
pub static IDS_IN_USE: AtomicUsize = AtomicUsize::new(0);

/// [`Counts`], as they are gathered.
#[repr(C, align(32))]
pub struct Counter {
    pub short: Word,
    pub long: Word,
    pub total: Word,
    pub own: Word,
}

// The trampolines use a key, negated, as the offset of its counter.
const _: () = assert!(size_of::<Counter>() == 1 << ID_SHIFT);

/// Stands in for the counter of an id that a thread has not mapped, and so has never counted.
// SAFETY: it is all atomic integers.
static UNMAPPED: Counter = unsafe { std::mem::zeroed() };

/// The mishaps and counters of one thread, or their [`Sums`]. All zeros is one with no counters.
pub struct Totals {
    pub mishaps: [Word; Mishaps::KINDS],
    /// The counters lie below this address, with id 0 the highest, so that more can be added in place.
    counters_end: AtomicPtr<Counter>,
    ids: AtomicUsize,
}

struct AllCounters([Counter; MAX_IDS]);

// SAFETY: it is all atomic integers.
unsafe impl Zeroed for AllCounters {}

/// Totals that those of threads are added to.
pub struct Sums {
    totals: Totals,
    _counters: Sparse<AllCounters>,
}

impl Sums {
    pub fn new() -> io::Result<Self> {
        let counters = Sparse::<AllCounters>::new()?;
        // SAFETY: zeros are valid totals, and these keep the mapping of their counters.
        unsafe {
            let totals: Totals = std::mem::zeroed();
            totals.set_counters(counters.0.as_ptr_range().end.cast_mut(), MAX_IDS);
            Ok(Self { totals, _counters: counters })
        }
    }
}

impl std::ops::Deref for Sums {
    type Target = Totals;

    fn deref(&self) -> &Totals {
        &self.totals
    }
}

impl Counter {
    #[inline(always)]
    pub fn count_call(&self, is_long: bool) {
        if is_long { &self.long } else { &self.short }.add(1);
    }

    pub fn get(&self) -> Counts {
        let (total, own) = (Ticks(self.total.get()), Ticks(self.own.get()));
        Counts { short: self.short.get(), long: self.long.get(), total, own }
    }

    fn set(&self, counts: Counts) {
        self.short.set(counts.short);
        self.long.set(counts.long);
        self.total.set(counts.total.0);
        self.own.set(counts.own.0);
    }
}

impl Totals {
    /// # Safety
    /// There are counters for that many `ids` below `end`, for as long as this lives.
    pub(super) unsafe fn set_counters(&self, end: *mut Counter, ids: usize) {
        self.counters_end.store(end, Relaxed);
        self.ids.store(ids, Release);
    }

    #[inline(always)]
    pub fn counter(&self, id: u32) -> &Counter {
        if id as usize >= self.ids.load(Acquire) {
            return &UNMAPPED;
        }
        // SAFETY: the promise of `set_counters`.
        unsafe { &*self.counters_end.load(Relaxed).sub(id as usize + 1) }
    }

    /// The ids that have counts. The others' pages are only read, so they stay unallocated.
    pub fn counts(&self) -> impl Iterator<Item = (u32, Counts)> {
        let ids = self.ids.load(Acquire).min(IDS_IN_USE.load(Relaxed));
        let counters = match ids {
            0 => &[],
            // SAFETY: the promise of `set_counters`.
            _ => unsafe {
                std::slice::from_raw_parts(self.counters_end.load(Relaxed).sub(ids), ids)
            },
        };
        let counts = counters.iter().rev().map(Counter::get);
        (0..).zip(counts).filter(|(_, counts)| *counts != Counts::default())
    }

    pub fn mishaps(&self) -> Mishaps {
        Mishaps(self.mishaps.each_ref().map(Word::get))
    }

    pub fn add(&self, other: &Self) {
        self.mishaps.iter().zip(&other.mishaps).for_each(|(sum, count)| sum.add(count.get()));
        for (id, mut counts) in other.counts() {
            counts += self.counter(id).get();
            self.counter(id).set(counts);
        }
    }

    pub fn clear(&self) {
        self.mishaps.iter().for_each(|count| count.set(0));
        self.counts().for_each(|(id, _)| self.counter(id).set(Counts::default()));
    }
}
