//! Keeps the arguments of futures from their first poll until their last, which may be on another thread.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use luge_format::record::FutureId;
use zerocopy::FromZeros;

/// Room for the records of two of the longest texts, and of a few numbers.
pub const RECORD_WORDS: usize = 45;
const SLOTS_PER_BUCKET: usize = 16;
pub const BUCKETS: usize = 2048;

const FREE: u64 = 0;
const BUSY: u64 = u64::MAX;

#[derive(FromZeros)]
struct Slot {
    address: AtomicU64,
    len: AtomicU64,
    records: [AtomicU64; RECORD_WORDS],
}

/// A bucket of the hash table of futures. A future that is cancelled leaves its slot behind, so a full bucket
/// gives up its oldest.
#[derive(FromZeros)]
pub struct Bucket {
    /// For each slot [`FREE`], or the birth time of its future, or [`BUSY`] while one thread has the slot.
    states: [AtomicU64; SLOTS_PER_BUCKET],
    slots: [Slot; SLOTS_PER_BUCKET],
}

/// The place of the bucket of `future`.
pub fn bucket_of(future: FutureId) -> usize {
    ((future.born.0 ^ future.address).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % BUCKETS
}

impl Bucket {
    /// Keeps the `records` of `future`, unless other threads keep getting in the way.
    pub fn keep(&self, future: FutureId, records: &[u64]) {
        const TRIES: usize = 4;
        for _ in 0..TRIES {
            let states = self.states.iter().map(|state| state.load(Relaxed));
            let Some((index, oldest)) = states.enumerate().min_by_key(|&(_, state)| state) else {
                return;
            };
            if oldest != BUSY
                && self.states[index].compare_exchange(oldest, BUSY, Acquire, Relaxed).is_ok()
            {
                let slot = &self.slots[index];
                slot.address.store(future.address, Relaxed);
                slot.len.store(records.len() as u64, Relaxed);
                slot.records.iter().zip(records).for_each(|(to, &word)| to.store(word, Relaxed));
                let is_known = !matches!(future.born.0, FREE | BUSY);
                return self.states[index]
                    .store(if is_known { future.born.0 } else { FREE }, Release);
            }
        }
    }

    pub fn forget(&self, future: FutureId) {
        if self.states.iter().any(|state| state.load(Relaxed) == future.born.0) {
            self.fetch(future, true, &mut [0; RECORD_WORDS]);
        }
    }

    /// Copies the records of `future`, and forgets them if it `has_ended`. Returns how many words they have.
    pub fn fetch(
        &self,
        future: FutureId,
        has_ended: bool,
        records: &mut [u64; RECORD_WORDS],
    ) -> usize {
        let born = future.born.0;
        for (state, slot) in
            self.states.iter().zip(&self.slots).filter(|_| !matches!(born, FREE | BUSY))
        {
            // The first two tests keep this from taking the slot of another future with the same birth time.
            if state.load(Acquire) == born
                && slot.address.load(Relaxed) == future.address
                && state.compare_exchange(born, BUSY, Acquire, Relaxed).is_ok()
            {
                let is_own = slot.address.load(Relaxed) == future.address;
                let len =
                    if is_own { (slot.len.load(Relaxed) as usize).min(RECORD_WORDS) } else { 0 };
                records
                    .iter_mut()
                    .zip(&slot.records[..len])
                    .for_each(|(to, word)| *to = word.load(Relaxed));
                state.store(if is_own && has_ended { FREE } else { born }, Release);
                return len;
            }
        }
        0
    }
}

#[cfg(test)]
mod tests {
    use luge_format::Ticks;

    use super::*;

    #[test]
    fn a_future_gets_its_own_records_until_it_ends_or_is_the_oldest_of_too_many() {
        let (bucket, mut records) = (Bucket::new_box_zeroed().unwrap(), [0; RECORD_WORDS]);
        let future = |born, address| FutureId { address, born: Ticks(born) };
        bucket.keep(future(5, 8), &[1]);
        bucket.keep(future(5, 16), &[2, 3]);
        assert_eq!((bucket.fetch(future(5, 16), true, &mut records), records[1]), (2, 3));
        assert_eq!(bucket.fetch(future(5, 16), true, &mut records), 0);
        (6..21).for_each(|born| bucket.keep(future(born, 8), &[born]));
        assert_eq!((bucket.fetch(future(5, 8), false, &mut records), records[0]), (1, 1));
        bucket.keep(future(30, 8), &[30]);
        assert_eq!([5, 6].map(|born| bucket.fetch(future(born, 8), false, &mut records)), [0, 1]);
    }
}
