//! How much of a change may be noise.

use serde::Serialize;

/// A difference of this many standard errors is not from sampling.
const STANDARD_ERRORS: f64 = 3.0;
/// With only one run, a time is taken to vary by one part in this many, plus about one preemption.
const ASSUMED_SHARE: u64 = 10;
const ASSUMED_NS: u64 = 500_000;

/// One figure in each run of one side, in order of size.
pub struct Runs {
    pub values: Vec<u64>,
    /// The standard error that sampling gives the typical run's figure.
    pub error: u64,
}

impl Runs {
    /// The median, or the lower of the two in the middle.
    pub fn typical(&self) -> Option<u64> {
        self.values.get(self.values.len().saturating_sub(1) / 2).copied()
    }

    /// The range of the runs; `None` if there is only one.
    fn spread(&self) -> Option<u64> {
        let [least, .., most] = self.values[..] else { return None };
        Some(most - least)
    }
}

/// How one figure of a function has changed.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// The median of the first side's runs.
    pub before: u64,
    /// The median of the second side's runs.
    pub after: u64,
    /// The largest difference that the spread of the runs and the error of the samples explain. For a time,
    /// a side with only one run is given an assumed spread.
    pub noise: u64,
    /// Whether the two differ, but by no more than that.
    pub within_noise: bool,
    /// The part of `noise` that was measured and not assumed.
    #[serde(skip)]
    pub(super) measured_noise: u64,
}

impl Change {
    /// `None` if a side has no run with the figure.
    pub(super) fn between(sides: [&Runs; 2], is_time: bool) -> Option<Self> {
        let (before, after) = (sides[0].typical()?, sides[1].typical()?);
        let sampling =
            (STANDARD_ERRORS * (sides[0].error as f64).hypot(sides[1].error as f64)) as u64;
        let (mut spread, mut assumed) = (0u64, 0);
        for (runs, value) in sides.into_iter().zip([before, after]) {
            match runs.spread() {
                Some(range) => spread = spread.saturating_add(range),
                None if is_time => assumed += value / ASSUMED_SHARE / 2 + ASSUMED_NS.min(value),
                None => {}
            }
        }
        let noise = spread.saturating_add(assumed).max(sampling);
        let within_noise = (1..=noise).contains(&before.abs_diff(after));
        Some(Self { before, after, noise, within_noise, measured_noise: spread.max(sampling) })
    }
}
