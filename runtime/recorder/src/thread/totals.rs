//! Exact counts and times for each function.
#![allow(unsafe_code)]

use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use luge_format::Ticks;
use luge_format::checkpoint::{Counts, Mishap, Mishaps};
use luge_format::record::ID_SHIFT;
use luge_format::sled::MAX_IDS;
use luge_sys::Errno;
use luge_sys::memory::Mapping;

use super::word::Word;
use crate::ids;

/// One function's [`Counts`], as they are gathered.
#[repr(C, align(32))]
pub(crate) struct Counter {
    pub short: Word,
    pub long: Word,
    pub total: Word,
    pub own: Word,
}

// The trampolines use a key, negated, as the offset of its counter.
const _: () = assert!(size_of::<Counter>() == 1 << ID_SHIFT);

/// Stands in for the counter of an id that a thread has not mapped, and so has never counted.
// SAFETY: the fields are all atomic integers.
static UNMAPPED: Counter = unsafe { core::mem::zeroed() };

/// The mishaps and counters of one thread, or their [`Sums`]. Zeroed memory is a `Totals` with no counters.
///
/// The counters lie just below the struct, with id 0 the highest, so that more can be added in place.
#[repr(C, align(64))]
pub struct Totals {
    pub(crate) mishaps: [Word; Mishaps::KINDS],
    /// How many ids have a counter.
    ids: Word,
}

/// The size of a [`Totals`] with a counter for every id.
pub(crate) const MOST_BYTES: usize = bytes_for(MAX_IDS);

/// The size of a [`Totals`] with counters for `ids` ids.
pub(crate) const fn bytes_for(ids: usize) -> usize {
    size_of::<Totals>() + ids * size_of::<Counter>()
}

/// The sum of several threads' [`Totals`].
pub struct Sums {
    memory: Mapping,
    /// One more than the highest id that has been added from another process.
    foreign_ids: AtomicUsize,
}

impl Sums {
    /// Totals of zero.
    pub fn new() -> Result<Self, Errno> {
        let sums = Self { memory: Mapping::sparse(MOST_BYTES)?, foreign_ids: AtomicUsize::new(0) };
        // SAFETY: all of the mapping lies below the end of the totals.
        unsafe { sums.set_mapped_bytes(MOST_BYTES) };
        Ok(sums)
    }

    /// Adds the `mishaps` and `counts` of a thread of another process, whose ids may not be in use here.
    pub fn add_foreign(&self, mishaps: Mishaps, counts: impl IntoIterator<Item = (u32, Counts)>) {
        let note =
            |&(id, _): &(u32, Counts)| _ = self.foreign_ids.fetch_max(id as usize + 1, Relaxed);
        self.add_counts(mishaps, counts.into_iter().inspect(note));
    }

    /// The ids that have counts.
    pub fn counts(&self) -> impl Iterator<Item = (u32, Counts)> {
        self.counts_below(ids::in_use().max(self.foreign_ids.load(Relaxed)))
    }
}

impl core::ops::Deref for Sums {
    type Target = Totals;

    fn deref(&self) -> &Totals {
        let address = self.memory.addresses().end - size_of::<Totals>();
        // SAFETY: the totals are aligned, lie at the end of the mapping, and are valid as zeros.
        unsafe { &*ptr::with_exposed_provenance(address) }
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
    /// The `bytes` bytes below the end of the struct are mapped and exposed, for as long as it lives.
    pub(super) unsafe fn set_mapped_bytes(&self, bytes: usize) {
        let ids = (bytes - size_of::<Self>()) / size_of::<Counter>();
        self.ids.0.store(ids as u64, Release);
    }

    /// The counters, from that of the highest id down to that of id 0.
    #[inline(always)]
    fn counters(&self) -> &[Counter] {
        let ids = self.ids.0.load(Acquire) as usize;
        let start = ptr::from_ref(self).addr() - ids * size_of::<Counter>();
        // SAFETY: the promise of `set_mapped_bytes`.
        unsafe { core::slice::from_raw_parts(ptr::with_exposed_provenance(start), ids) }
    }

    #[inline(always)]
    pub(crate) fn counter(&self, id: u32) -> &Counter {
        self.counters().iter().nth_back(id as usize).unwrap_or(&UNMAPPED)
    }

    /// The counts of one id.
    pub fn counts_of(&self, id: u32) -> Counts {
        self.counter(id).get()
    }

    /// The ids that have counts. The others' pages are only read, so they stay unallocated.
    pub fn counts(&self) -> impl Iterator<Item = (u32, Counts)> {
        self.counts_below(ids::in_use())
    }

    fn counts_below(&self, ids: usize) -> impl Iterator<Item = (u32, Counts)> {
        let counts = self.counters().iter().rev().take(ids).map(Counter::get);
        (0..).zip(counts).filter(|(_, counts)| *counts != Counts::default())
    }

    /// How often each thing has gone wrong.
    pub fn mishaps(&self) -> Mishaps {
        Mishaps(self.mishaps.each_ref().map(Word::get))
    }

    pub(crate) fn count_mishap(&self, mishap: Mishap, amount: u64) {
        // A signal handler may count at the same time.
        self.mishaps[mishap as usize].0.fetch_add(amount, Relaxed);
    }

    /// Adds the mishaps and counts of `other`.
    pub fn add(&self, other: &Self) {
        self.add_counts(other.mishaps(), other.counts());
    }

    /// Adds `mishaps`, and the `counts` of some ids.
    fn add_counts(&self, mishaps: Mishaps, counts: impl IntoIterator<Item = (u32, Counts)>) {
        self.mishaps.iter().zip(mishaps.0).for_each(|(sum, count)| sum.add(count));
        for (id, mut counts) in counts {
            counts += self.counter(id).get();
            self.counter(id).set(counts);
        }
    }

    /// Sets every mishap and count to zero.
    pub fn clear(&self) {
        self.mishaps.iter().for_each(|count| count.set(0));
        self.counts().for_each(|(id, _)| self.counter(id).set(Counts::default()));
    }
}
