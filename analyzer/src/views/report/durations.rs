//! Durations, counted in buckets that are at most 1/64 as wide as their values.
//!
//! Only the buckets from the least to the greatest exist, as a trace may have many thousands of
//! functions, whose durations each span a few octaves.

use std::ops::Range;

/// How many buckets each doubling has.
pub const OCTAVE: usize = 64;

#[derive(Clone)]
pub struct Durations {
    first: usize,
    counts: Vec<u64>,
    pub min_ns: u64,
    pub max_ns: u64,
}

#[inline]
fn bucket(ns: u64) -> usize {
    let shift = (ns | OCTAVE as u64).ilog2() - OCTAVE.ilog2();
    shift as usize * OCTAVE + (ns >> shift) as usize
}

/// The least duration in a bucket.
pub fn floor_ns(bucket: usize) -> u64 {
    let shift = (bucket / OCTAVE).saturating_sub(1);
    u64::try_from(((bucket - shift * OCTAVE) as u128) << shift).unwrap_or(u64::MAX)
}

impl Default for Durations {
    fn default() -> Self {
        Self { first: 0, counts: Vec::new(), min_ns: u64::MAX, max_ns: 0 }
    }
}

impl Durations {
    #[inline]
    pub fn add(&mut self, ns: u64) {
        if ns < self.min_ns || ns > self.max_ns {
            self.widen(ns);
        }
        self.counts[bucket(ns) - self.first] += 1;
    }

    #[cold]
    fn widen(&mut self, ns: u64) {
        (self.min_ns, self.max_ns) = (self.min_ns.min(ns), self.max_ns.max(ns));
        let first = bucket(self.min_ns);
        let before = if self.counts.is_empty() { 0 } else { self.first - first };
        self.counts.splice(..0, std::iter::repeat_n(0, before));
        self.counts.resize(bucket(self.max_ns) + 1 - first, 0);
        self.first = first;
    }

    pub fn merge(&mut self, other: &Self) {
        if !other.counts.is_empty() {
            self.widen(other.min_ns);
            self.widen(other.max_ns);
            for (sum, count) in
                self.counts[other.first - self.first..].iter_mut().zip(&other.counts)
            {
                *sum += count;
            }
        }
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn buckets(&self) -> Range<usize> {
        self.first..self.first + self.counts.len()
    }

    pub fn count_in(&self, buckets: Range<usize>) -> u64 {
        buckets.filter_map(|bucket| self.counts.get(bucket.checked_sub(self.first)?)).sum()
    }

    /// The duration of call number `rank` of `calls`, of which these may be a sample.
    pub fn at(&self, rank: u64, calls: u64) -> Option<u64> {
        let (count, mut passed) = (self.count(), 0);
        let rank = (u128::from(rank) * u128::from(count)).div_ceil(calls.into()) as u64;
        let is_reached = |count: &u64| {
            passed += count;
            passed >= rank
        };
        let bucket = self.first + self.counts.iter().position(is_reached)?;
        Some(match rank {
            _ if rank == count => self.max_ns,
            1 => self.min_ns,
            _ => floor_ns(bucket).midpoint(floor_ns(bucket + 1)).clamp(self.min_ns, self.max_ns),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_holds_its_value_and_its_middle_is_within_one_percent() {
        for ns in (0..70_000).chain((17..64).flat_map(|power| [(1 << power) - 1, 1 << power])) {
            let (low, high) = (floor_ns(bucket(ns)), floor_ns(bucket(ns) + 1));
            assert!(
                (low..high).contains(&ns) && low.midpoint(high).abs_diff(ns) <= ns / 100,
                "{ns}"
            );
        }
    }
}
