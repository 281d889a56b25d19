//! The figures of a function that a report can be sorted by, and a rule can test.

use std::str::FromStr;

use super::FunctionReport;
use crate::Error;

/// One figure of a [`FunctionReport`]. It parses from its JSON name, with or without `_ns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "they are described at their fields")]
pub enum Metric {
    Calls,
    ShortCalls,
    MissingCalls,
    Unfinished,
    Total,
    SelfTime,
    /// The total, or an async function's wall time, over the calls that it holds.
    Mean,
    Min,
    P50,
    P90,
    P99,
    Max,
    Polls,
    Wall,
    Cancelled,
    CountedCalls,
    Cpu,
    SelfCpu,
}

use Metric::*;

const NAMES: [(Metric, &str); 18] = [
    (Calls, "calls"),
    (ShortCalls, "short_calls"),
    (MissingCalls, "missing_calls"),
    (Unfinished, "unfinished"),
    (Total, "total"),
    (SelfTime, "self"),
    (Mean, "mean"),
    (Min, "min"),
    (P50, "p50"),
    (P90, "p90"),
    (P99, "p99"),
    (Max, "max"),
    (Polls, "polls"),
    (Wall, "wall"),
    (Cancelled, "cancelled"),
    (CountedCalls, "counted_calls"),
    (Cpu, "cpu"),
    (SelfCpu, "self_cpu"),
];

impl Metric {
    /// The metric's short name.
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    /// Whether the metric is in nanoseconds, and not a count.
    pub fn is_time(self) -> bool {
        matches!(self, Total | SelfTime | Mean | Wall | Cpu | SelfCpu) || self.percent().is_some()
    }

    /// If the metric is the duration of one call, the percentage of calls that take no longer.
    pub(crate) fn percent(self) -> Option<u8> {
        let percents = [(Min, 0), (P50, 50), (P90, 90), (P99, 99), (Max, 100)];
        percents.into_iter().find_map(|(metric, percent)| (metric == self).then_some(percent))
    }

    /// The metric's value; `None` if the function has none, or it falls among the short calls.
    pub fn of(self, function: &FunctionReport) -> Option<u64> {
        let futures = function.futures.as_ref();
        match self {
            Calls => Some(function.calls),
            ShortCalls => Some(function.short_calls),
            MissingCalls => Some(function.missing_calls),
            Unfinished => Some(function.unfinished),
            Total => Some(function.total_ns),
            SelfTime => Some(function.self_ns),
            Mean => match futures {
                Some(futures) => futures.wall_ns.checked_div(function.calls),
                None => function
                    .total_ns
                    .checked_div(function.calls.saturating_add(function.unfinished)),
            },
            CountedCalls => Some(function.counted_calls),
            Cpu => function.cpu_ns,
            SelfCpu => function.self_cpu_ns,
            Min => function.min_ns,
            P50 => function.p50_ns,
            P90 => function.p90_ns,
            P99 => function.p99_ns,
            Max => function.max_ns,
            Polls => futures.map(|it| it.polls),
            Wall => futures.map(|it| it.wall_ns),
            Cancelled => futures.map(|it| it.cancelled),
        }
    }
}

impl FromStr for Metric {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        let found = NAMES.iter().find(|it| it.1 == name.strip_suffix("_ns").unwrap_or(&name));
        found.map(|it| it.0).ok_or_else(|| {
            let names = NAMES.map(|(_, name)| name).join(", ");
            Error::Invalid(format!("`{text}` is not a metric; choose from {names}"))
        })
    }
}
