//! The budget of the recording that is on.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use luge_format::Budget;

/// The budget in millionths; zero before the first recording.
static MILLIONTHS: AtomicU64 = AtomicU64::new(0);

pub fn set(budget: Budget) {
    MILLIONTHS.store(budget.millionths(), Relaxed);
}

pub fn get() -> Budget {
    match MILLIONTHS.load(Relaxed) {
        0 => Budget::UNLIMITED,
        millionths => Budget::from_millionths(millionths).unwrap_or(Budget::UNLIMITED),
    }
}
