//! What traced calls cost on their fast paths, for the budget and for `luge status` alike.
//!
//! Timing a fast path would double its cost, so this is a model. All other costs are measured.

/// A call that records values costs this many percent more.
const VALUES_PERCENT: u64 = 45;
/// Calls that come further apart than this find less and less of the recorder in the caches.
const WARM_INTERVAL_NS: u64 = 500;
/// Each further so many nanoseconds between calls add one percent, up to the most.
const NS_FOR_A_PERCENT: u64 = 15;
const MOST_COLD_PERCENT: u64 = 300;

/// The cost of the calls of one process over some time.
#[derive(Clone, Copy, Debug)]
pub struct CallCost {
    ns_for_1000: u64,
}

impl CallCost {
    /// For a process that made that many `calls` in `processor_ns`, on a processor where a thousand calls
    /// in a tight loop cost `warm_ns_for_1000`.
    pub fn new(warm_ns_for_1000: u64, calls: u64, processor_ns: u64) -> Self {
        let cold_ns = (processor_ns / calls.max(1)).saturating_sub(WARM_INTERVAL_NS);
        let percent = 100 + MOST_COLD_PERCENT.min(cold_ns / NS_FOR_A_PERCENT);
        Self { ns_for_1000: warm_ns_for_1000.saturating_mul(percent) / 100 }
    }

    /// The nanoseconds that so many `calls` cost, of which some are `with_values`.
    pub fn of(self, calls: u64, with_values: u64) -> u64 {
        let percents =
            u128::from(calls) * 100 + u128::from(with_values) * u128::from(VALUES_PERCENT);
        (percents.saturating_mul(self.ns_for_1000.into()) / 100_000).try_into().unwrap_or(u64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_and_long_gaps_make_a_call_dearer() {
        let one_call = |interval_ns: u64, with_values| {
            CallCost::new(20_000, 1000, 1000 * interval_ns).of(1, with_values)
        };
        assert_eq!([one_call(50, 0), one_call(50, 1)], [20, 29]);
        assert_eq!([500, 2000, 1_000_000].map(|it| one_call(it, 0)), [20, 40, 80]);
    }
}
