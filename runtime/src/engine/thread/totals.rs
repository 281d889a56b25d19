//! Exact counts and times for each function.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use luge_format::Ticks;
use luge_format::checkpoint::{Counts, Mishaps};
use luge_format::function::MAX_IDS;
use luge_format::record::ID_SHIFT;

use super::Word;
use crate::engine::os::memory::Zeroed;

/// No sled has an id this high. It only grows, and does so before sleds are patched.
pub static IDS_IN_USE: AtomicUsize = AtomicUsize::new(0);

/// [`Counts`], as they are gathered.
#[repr(C, align(32))]
pub struct Counter {
    pub short: Word,
    pub long: Word,
    pub total: Word,
    pub own: Word,
}

// The trampolines use a key as the offset of its counter.
const _: () = assert!(size_of::<Counter>() == 1 << ID_SHIFT);

#[repr(C)]
pub struct Totals {
    pub mishaps: [Word; Mishaps::KINDS],
    pub counters: [Counter; MAX_IDS],
}

// SAFETY: it is all atomic integers.
#[allow(unsafe_code)]
unsafe impl Zeroed for Totals {}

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
    #[inline(always)]
    pub fn counter(&self, id: u32) -> &Counter {
        &self.counters[id as usize % MAX_IDS]
    }

    /// The ids that have counts. The others' pages are only read, so they stay unallocated.
    pub fn counts(&self) -> impl Iterator<Item = (u32, Counts)> {
        let counts = self.counters.iter().take(IDS_IN_USE.load(Relaxed)).map(Counter::get);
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
