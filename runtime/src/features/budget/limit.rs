//! The budget of the recording that is on.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use luge_format::Budget;

use crate::recording::sampler;

/// About what it costs to wake the sampler, which may take one part in this many of the budget.
const SAMPLE_COST: Duration = Duration::from_micros(20);
const SAMPLER_SHARE: u64 = 10;

/// The budget in millionths; zero before the first recording.
static MILLIONTHS: AtomicU64 = AtomicU64::new(0);

pub fn set(budget: Budget) {
    MILLIONTHS.store(budget.millionths(), Relaxed);
    let interval =
        SAMPLE_COST * (SAMPLER_SHARE * Budget::UNLIMITED.millionths() / budget.millionths()) as u32;
    sampler::set_least_interval(interval);
}

pub fn get() -> Budget {
    match MILLIONTHS.load(Relaxed) {
        0 => Budget::UNLIMITED,
        millionths => Budget::from_millionths(millionths).unwrap_or(Budget::UNLIMITED),
    }
}
