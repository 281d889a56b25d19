//! A report as a table.

use std::fmt;

use super::{FunctionReport, Metric, Report};
use crate::Clock;
use crate::table::{Table, write_line};
use crate::text::{self, count, duration};

const SPARE_COLUMNS: &[&str] = &[
    "cancelled",
    "p90",
    "polls",
    "self%",
    "wall",
    "p50",
    "max",
    "p99",
    "self_wall",
    "self_cpu",
    "unfinished",
    "total",
];

const LOWER_BOUND_NOTE: &str = "~ on a merged total is a lower bound: short calls of its instances may or \
                                may not have nested. Record with `--min-duration 0`.";
const ASYNC_NOTE: &str =
    "An async function's total is its busy time; its percentiles are of wall time.";
const UNFINISHED_NOTE: &str =
    "The time of unfinished calls is not in this table. `luge tree` and `luge flame` have it.";
const CPU_NOTE: &str = "Percentiles are of elapsed time.";
const GUESS_NOTE: &str = "~ is a guess: some of that function's calls were left without an exit.";

impl Report {
    /// One figure, marked if it is an estimate or only a bound.
    pub(crate) fn cell(&self, function: &FunctionReport, metric: Metric) -> String {
        let is_inexact = function.is_estimate(metric)
            || function.upper_bound(metric).is_some()
            || function.error(metric) > 0
            || (metric.percent().is_none()
                && text::is_rough(function.total_ns, function.overhead_ns));
        match metric.of(function) {
            Some(ns) if metric.is_time() => match self.health.clock_step_ns {
                // The clock did not advance during such a call.
                Some(step_ns) if metric.percent().is_some() && ns < step_ns / 2 => {
                    format!("<{}", duration(step_ns))
                }
                _ => {
                    let is_marked = is_inexact || self.is_blurred(function, metric);
                    text::marked_duration(ns, is_marked || function.guessed_calls > 0)
                }
            },
            Some(number) => count(number),
            None if function.is_short(metric) => {
                format!("<{}", text::setting(self.min_duration_ns))
            }
            None => "-".into(),
        }
    }

    /// Whether a time is rough because the clock is coarse.
    fn is_blurred(&self, function: &FunctionReport, metric: Metric) -> bool {
        let (ns, calls) = (metric.of(function).filter(|_| metric.is_time()), function.calls);
        ns.is_some_and(|ns| match metric {
            Metric::Mean => self.health.is_blurred(ns.saturating_mul(calls), calls),
            _ if metric.percent().is_some() => self.health.is_blurred(ns, 1),
            _ => self.health.is_blurred(ns, calls),
        })
    }

    fn sum(&self, metric: Metric) -> u64 {
        self.functions.iter().filter_map(|it| metric.of(it)).fold(0, u64::saturating_add)
    }

    fn has_futures(&self) -> bool {
        self.functions.iter().any(|it| it.futures.is_some())
    }

    /// The figures that a table of this report has.
    pub(crate) fn metrics(&self) -> Vec<Metric> {
        use Metric::*;
        let mut metrics = vec![Calls, Total, SelfTime];
        metrics
            .extend((self.whole_cpu_ns.is_some() && self.clock != Clock::Cpu).then_some(SelfCpu));
        metrics.extend([P50, P90, P99, Max]);
        metrics.extend((self.sum(Unfinished) > 0).then_some(Unfinished));
        metrics.extend(if self.has_futures() { &[Polls, Wall, Cancelled][..] } else { &[] });
        metrics.extend(self.sorted_by.filter(|metric| !metrics.contains(metric)));
        metrics
    }

    /// What stands below the table.
    pub(crate) fn notes(&self) -> Vec<String> {
        let any = |test: fn(&FunctionReport) -> bool| self.functions.iter().any(test);
        let mut notes = Vec::from_iter(text::overhead(self.overhead_ns));
        if any(|it| text::is_rough(it.total_ns, it.overhead_ns)) {
            notes.push(text::ROUGH_NOTE.into());
        }
        let metrics = self.metrics();
        if self.functions.iter().any(|it| metrics.iter().any(|&metric| self.is_blurred(it, metric)))
        {
            notes.extend(
                self.health.coarse_clock_note().map(|note| format!("~ is rough, as {note}.")),
            );
        }
        let calls = self.sum(Metric::Calls).saturating_add(self.rest.calls);
        let noun = if calls == 1 { "call" } else { "calls" };
        let took = duration(self.window_ns.unwrap_or(self.health.duration_ns));
        let lost = count(self.health.lost_events);
        notes.push(format!("{} {noun} in {took}; {lost} events lost.", count(calls)));
        if self.rest.functions > 0 {
            notes.push(format!("Functions not shown: {}.", count(self.rest.functions)));
        }
        if self.sum(Metric::SelfTime) < self.whole_ns {
            let which_calls = if self.is_finished_only { "finished" } else { "traced" };
            notes.push(text::whole_of_shares(self.whole_ns, which_calls));
        }
        if self.clock == Clock::Cpu {
            notes.push(format!("{} {CPU_NOTE}", text::waiting_left_out(Some(self.off_cpu_ns()))));
        }
        let missing = self.sum(Metric::MissingCalls);
        let estimate = format!(
            "~ is an estimate: {} calls are counted, but overwritten or lost.",
            count(missing)
        );
        for (applies, note) in [
            (self.has_futures(), ASYNC_NOTE),
            (any(|it| it.definition.counts_polls), text::POLLS_NOTE),
            (any(|it| it.total_at_most_ns.is_some()), LOWER_BOUND_NOTE),
            (self.is_finished_only && any(|it| it.unfinished > 0), UNFINISHED_NOTE),
            (any(|it| it.is_self_estimated), text::SAMPLED_NOTE),
            (any(|it| it.guessed_calls > 0), GUESS_NOTE),
            (missing > 0, &estimate),
        ] {
            if applies {
                notes.push(note.into());
            }
        }
        notes
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (metrics, is_by_cpu) = (self.metrics(), self.clock == Clock::Cpu);
        let mut heading: Vec<_> = metrics.iter().map(|it| it.name()).chain(["function"]).collect();
        heading.splice(3..3, ["self%"].into_iter().chain(is_by_cpu.then_some("self_wall")));
        let mut table = Table::new(&heading, SPARE_COLUMNS);
        for function in &self.functions {
            let mut row: Vec<_> =
                metrics.iter().map(|&metric| self.cell(function, metric)).collect();
            let wall = function
                .self_wall_ns
                .map(|ns| text::marked_duration(ns, function.is_self_estimated));
            row.splice(
                3..3,
                [text::share(function.self_ns, self.whole_ns)].into_iter().chain(wall),
            );
            row.push(function.marked_name());
            table.push(row);
        }
        table.write(f)?;
        writeln!(f)?;
        self.notes().iter().try_for_each(|note| write_line(f, note))
    }
}
