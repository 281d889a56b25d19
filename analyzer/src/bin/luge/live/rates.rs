//! How fast a process makes traced calls, and what they cost it, from two of its statuses.

use luge_format::control::Status;
use luge_format::cost::CallCost;

/// Beyond this many percent, so little of the time is the program's own that the model cannot tell how much.
pub const MOST_OVERHEAD: f64 = 1000.0;
/// A process counts as using at least this share of one processor. An idle one spends most of its time on
/// this very question.
const LEAST_BUSY: f64 = 0.02;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates {
    pub calls_per_second: u64,
    /// How much more processor time the process takes for the same work than it would untraced.
    pub overhead_percent: f64,
    /// The cost of tracing, as a share of one processor.
    pub processor_percent: f64,
}

impl Rates {
    /// `None` if a recording's counts have not been brought up to date in between.
    pub fn between(before: &Status, now: &Status) -> Option<Self> {
        if now.recording == 0 {
            return Some(Self::default());
        }
        let since = |of: fn(&Status) -> u64| of(now).saturating_sub(of(before));
        let elapsed_ns = Some(since(|it| it.elapsed_ns)).filter(|&ns| ns > 0)? as f64;
        let (calls, processor_ns) = (since(|it| it.calls), since(|it| it.processor_ns));
        let counted_calls = since(|it| it.counted_calls).min(calls);
        let [timed, counted] = [now.cost_of_1000_ns, now.cost_of_1000_counted_ns]
            .map(|warm_ns| CallCost::new(warm_ns, calls, processor_ns));
        let timed_ns = timed.of(calls - counted_calls, since(|it| it.calls_with_values));
        let fast_paths_ns = timed_ns.saturating_add(counted.of(counted_calls, 0));
        let cost_ns = fast_paths_ns.saturating_add(since(|it| it.measured_ns)) as f64;
        let cost_ns = cost_ns.min(processor_ns as f64 * MOST_OVERHEAD / (MOST_OVERHEAD + 100.0));
        let untraced_ns = (processor_ns as f64 - cost_ns).max(elapsed_ns * LEAST_BUSY);
        Some(Self {
            calls_per_second: (calls as f64 * 1e9 / elapsed_ns).round() as u64,
            overhead_percent: 100.0 * cost_ns / untraced_ns,
            processor_percent: 100.0 * cost_ns / elapsed_ns,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_overhead_is_against_the_time_that_the_work_takes_untraced() {
        let overhead = |calls, measured_ns| {
            let now = Status {
                recording: 1,
                elapsed_ns: 1_000_000_000,
                processor_ns: 1_000_000_000,
                cost_of_1000_ns: 20_000,
                calls,
                measured_ns,
                ..Status::default()
            };
            let rates = Rates::between(&Status::default(), &now).unwrap();
            [rates.overhead_percent.round(), rates.processor_percent.round()]
        };
        assert_eq!(overhead(30_000_000, 0), [150.0, 60.0]);
        assert_eq!(overhead(5_000_000, 400_000_000), [100.0, 50.0]);
        assert_eq!(overhead(60_000_000, 0)[0], MOST_OVERHEAD);
    }
}
