//! What tracing has cost beyond its fast paths, as threads have measured it.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use luge_format::sled::MAX_IDS;
use luge_format::{TickRate, Ticks};
use luge_sys::Errno;
use luge_sys::memory::Sparse;

/// The number and total duration of some calls of one function.
#[derive(Clone, Copy, Default)]
pub struct CallTime {
    /// How many calls there were.
    pub calls: u64,
    /// How many of those did not read the clock.
    pub counted_calls: u64,
    /// About how long they took.
    pub ticks: u64,
}

impl core::ops::AddAssign for CallTime {
    fn add_assign(&mut self, other: Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.counted_calls = self.counted_calls.saturating_add(other.counted_calls);
        self.ticks = self.ticks.saturating_add(other.ticks);
    }
}

/// One function's entry. Any thread may add to it.
#[derive(zerocopy::FromZeros)]
struct Entry {
    /// The calls, and their time, of threads that have ended since the budget last looked.
    ended_calls: AtomicU64,
    ended_counted_calls: AtomicU64,
    ended_ticks: AtomicU64,
    /// The time in slow paths since the budget last looked.
    slow_ticks: AtomicU64,
    /// How long the function's arguments take to evaluate: the estimate, and the latest sample.
    evaluation_ticks: AtomicU32,
    latest_evaluation_ticks: AtomicU32,
}

/// What [`Ledger::take`] gives for one function.
#[derive(Clone, Copy, Default)]
pub struct Charges {
    /// The calls of threads that have ended.
    pub of_ended_threads: CallTime,
    /// The time in slow paths.
    pub slow: Ticks,
    /// How long the arguments of each call take to evaluate.
    pub evaluation: Ticks,
}

/// The measured overhead of a recording. Its process-wide sums only grow, so that the budget and
/// `luge status` can each take their own differences.
pub struct Ledger {
    entries: Sparse<Entry>,
    /// The time in slow paths and in evaluating arguments, for all functions.
    function_ticks: AtomicU64,
    /// The part of the time in slow paths that went on reading the CPU clock.
    pub reading_ticks: AtomicU64,
    /// The time spent giving new threads their state.
    pub setup_ticks: AtomicU64,
    /// The time spent collecting the threads that have ended.
    pub sweep_ns: AtomicU64,
    /// The processor time of the thread that writes a stream, which also does its sweeps.
    pub writer_ns: AtomicU64,
    /// The processor time of the budget itself, and of the sampler.
    pub weighing_ns: AtomicU64,
}

/// Swaps `word` with zero. A page of zeros is only read, so it stays unallocated.
fn take(word: &AtomicU64) -> u64 {
    if word.load(Relaxed) == 0 { 0 } else { word.swap(0, Relaxed) }
}

impl Ledger {
    pub(crate) fn new() -> Result<Self, Errno> {
        Ok(Self {
            entries: Sparse::new(MAX_IDS)?,
            function_ticks: 0.into(),
            reading_ticks: 0.into(),
            setup_ticks: 0.into(),
            sweep_ns: 0.into(),
            writer_ns: 0.into(),
            weighing_ns: 0.into(),
        })
    }

    fn entry(&self, id: u32) -> &Entry {
        &self.entries[id as usize % MAX_IDS]
    }

    /// Notes the last calls of `id` in a thread that has ended.
    pub fn add_ended_calls(&self, id: u32, ended: CallTime) {
        if ended.calls > 0 {
            self.entry(id).ended_calls.fetch_add(ended.calls, Relaxed);
            self.entry(id).ended_counted_calls.fetch_add(ended.counted_calls, Relaxed);
            self.entry(id).ended_ticks.fetch_add(ended.ticks, Relaxed);
        }
    }

    pub(crate) fn add_slow_path(&self, id: u32, time: Ticks) {
        self.entry(id).slow_ticks.fetch_add(time.0, Relaxed);
        self.function_ticks.fetch_add(time.0, Relaxed);
    }

    /// Takes a `sample` of how long the arguments of `id` took to evaluate, which stands for `calls` calls.
    ///
    /// A thread may be preempted during any one sample, and the first few find the caches cold. So the
    /// estimate is the lesser of the last two samples, and rises only by steps.
    pub(crate) fn add_evaluation(&self, id: u32, sample: Ticks, calls: u64) {
        const FIRST_STEP_TICKS: u32 = 1024;
        let (entry, sample) = (self.entry(id), u32::try_from(sample.0).unwrap_or(u32::MAX));
        let most = entry.evaluation_ticks.load(Relaxed).saturating_mul(4).max(FIRST_STEP_TICKS);
        let ticks = sample.min(entry.latest_evaluation_ticks.swap(sample, Relaxed)).min(most);
        entry.evaluation_ticks.store(ticks, Relaxed);
        self.function_ticks.fetch_add(u64::from(ticks) * calls, Relaxed);
    }

    /// Returns and clears what has been charged to `id`. The estimate for its arguments is kept.
    #[inline]
    pub fn take(&self, id: u32) -> Charges {
        let entry = self.entry(id);
        Charges {
            of_ended_threads: CallTime {
                calls: take(&entry.ended_calls),
                counted_calls: take(&entry.ended_counted_calls),
                ticks: take(&entry.ended_ticks),
            },
            slow: Ticks(take(&entry.slow_ticks)),
            evaluation: Ticks(entry.evaluation_ticks.load(Relaxed).into()),
        }
    }

    /// The cost so far of threads that came and went.
    pub fn threads_ns(&self, rate: TickRate) -> u64 {
        rate.ns(Ticks(self.setup_ticks.load(Relaxed))) + self.sweep_ns.load(Relaxed)
    }

    /// The cost so far of writing a stream.
    pub fn writing_ns(&self) -> u64 {
        self.writer_ns.load(Relaxed).saturating_sub(self.sweep_ns.load(Relaxed))
    }

    /// The whole cost so far.
    pub fn total_ns(&self, rate: TickRate) -> u64 {
        let functions_ns = rate.ns(Ticks(self.function_ticks.load(Relaxed)));
        functions_ns + self.threads_ns(rate) + self.writing_ns() + self.weighing_ns.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_arguments_count_in_full_only_once_several_samples_agree() {
        let ledger = Ledger::new().unwrap();
        let estimates = [(); 5].map(|()| {
            ledger.add_evaluation(1, Ticks(30_000), 1);
            ledger.take(1).evaluation.0
        });
        assert_eq!(estimates, [0, 1024, 4096, 16_384, 30_000]);
    }
}
