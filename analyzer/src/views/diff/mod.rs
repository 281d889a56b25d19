//! What changed from some runs to others, and rules on how much may.

mod noise;
mod rule;

use std::collections::BTreeMap;
use std::fmt;

pub use noise::Change;
pub use rule::{Breach, Rule};
use serde::Serialize;

use self::noise::Runs;
use crate::table::{Table, write_line};
use crate::{Clock, Error, FunctionReport, Health, Metric, Report, SCHEMA, text};

const NOISE_NOTE: &str =
    "A change in brackets is within the spread of the runs, or the error of the samples.";
const ASSUMED_NOISE_NOTE: &str = "A change in brackets may be noise. To measure that, give several runs of \
                                  each: `luge diff A1 A2 A3 --vs B1 B2 B3`.";

/// The figures that a [`FunctionDiff`] lists the changes of.
const COMPARED: [Metric; 4] = [Metric::Calls, Metric::Total, Metric::SelfTime, Metric::P99];

/// Two sides of one or more reports each, function by function. It displays as a table, and then the rules that were broken.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diff {
    schema: u32,
    /// How long a typical trace of the first side is, and how whole.
    pub before: Health,
    /// The same for the second side.
    pub after: Health,
    /// How many reports each side has.
    pub runs: [usize; 2],
    /// The clock of the totals and self times.
    pub clock: Clock,
    /// The greatest change in self time first, among those that are not noise and then among the rest.
    pub functions: Vec<FunctionDiff>,
    /// What [`Diff::check`] has found.
    pub breaches: Vec<Breach>,
    /// The reports of both sides, without their functions.
    #[serde(skip)]
    reports: [Vec<Report>; 2],
}

/// One function of a [`Diff`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FunctionDiff {
    /// The function's name.
    pub name: String,
    /// The function in the first side's run of median self time; `None` if it was not called there.
    pub before: Option<FunctionReport>,
    /// The same for the second side.
    pub after: Option<FunctionReport>,
    /// The changes of `calls`, `total`, `self` and `p99`, where both sides have that figure.
    pub changes: BTreeMap<&'static str, Change>,
    /// The function in each run of each side.
    #[serde(skip)]
    runs: [Vec<Option<FunctionReport>>; 2],
}

impl FunctionDiff {
    fn new(name: String, runs: [Vec<Option<FunctionReport>>; 2]) -> Self {
        let mut function = Self { name, before: None, after: None, changes: BTreeMap::new(), runs };
        [function.before, function.after] = function.sides(Metric::SelfTime).map(|it| it.cloned());
        let changes = COMPARED.into_iter().filter_map(|it| Some((it.name(), function.change(it)?)));
        function.changes = changes.collect();
        function
    }

    fn all_runs(&self) -> impl Iterator<Item = &FunctionReport> {
        self.runs.iter().flatten().flatten()
    }

    fn counts_polls(&self) -> bool {
        self.all_runs().any(|it| it.definition.counts_polls)
    }

    /// The metric in one run. A function that was not called has zero of any sum.
    fn value(&self, run: Option<&FunctionReport>, metric: Metric) -> Option<u64> {
        let is_sum = metric.percent().is_none() && metric != Metric::Mean;
        let applies = || self.all_runs().any(|it| metric.of(it).is_some());
        run.map_or_else(|| (is_sum && applies()).then_some(0), |it| metric.of(it))
    }

    /// The function in each side's run that has the median of `metric`.
    fn sides(&self, metric: Metric) -> [Option<&FunctionReport>; 2] {
        self.runs.each_ref().map(|runs| {
            let mut runs = Vec::from_iter(runs.iter().map(Option::as_ref));
            runs.sort_by_key(|&run| self.value(run, metric));
            runs.get(runs.len().saturating_sub(1) / 2).copied().flatten()
        })
    }

    /// The median of the metric on both sides.
    fn values(&self, metric: Metric) -> [Option<u64>; 2] {
        self.sides(metric).map(|run| self.value(run, metric))
    }

    /// How `metric` has changed, if both sides have it.
    pub fn change(&self, metric: Metric) -> Option<Change> {
        let typical = self.sides(metric);
        let [before, after] = [0, 1].map(|side| {
            let values = self.runs[side].iter().map(|run| self.value(run.as_ref(), metric));
            let mut values: Vec<_> = values.collect::<Option<_>>().unwrap_or_default();
            values.sort_unstable();
            Runs { values, error: typical[side].map_or(0, |run| run.error(metric)) }
        });
        Change::between([&before, &after], metric.is_time())
    }
}

impl Diff {
    /// Compares two reports by function name.
    pub fn between(before: Report, after: Report) -> Self {
        Self::new([vec![before], vec![after]])
    }

    /// Compares the medians of several runs, whose spread shows how much of a change may be noise.
    ///
    /// # Errors
    /// If a side has no report, or the reports go by different clocks.
    pub fn among(before: Vec<Report>, after: Vec<Report>) -> Result<Self, Error> {
        if before.is_empty() || after.is_empty() {
            return Err(Error::Invalid("each side of a comparison needs a report".into()));
        } else if before.iter().chain(&after).any(|report| report.clock != before[0].clock) {
            return Err(Error::Invalid(
                "only some of the reports are by processor time; add `--clock cpu`".into(),
            ));
        }
        Ok(Self::new([before, after]))
    }

    fn new(mut reports: [Vec<Report>; 2]) -> Self {
        let (runs, mut by_name) = (reports.each_ref().map(Vec::len), BTreeMap::new());
        for (side, reports) in reports.iter_mut().enumerate() {
            reports.sort_by_key(|report| report.health.duration_ns);
            for (run, report) in reports.iter_mut().enumerate() {
                for function in std::mem::take(&mut report.functions) {
                    let sides = by_name.entry(function.name.clone());
                    sides.or_insert_with(|| runs.map(|count| vec![None; count]))[side][run] =
                        Some(function);
                }
            }
        }
        let mut functions =
            Vec::from_iter(by_name.into_iter().map(|(name, it)| FunctionDiff::new(name, it)));
        functions.sort_by_key(|function| {
            let change = function.changes.get(Metric::SelfTime.name());
            std::cmp::Reverse(
                change.map(|it| {
                    (it.before.abs_diff(it.after) > it.noise, it.before.abs_diff(it.after))
                }),
            )
        });
        let [before, after] = reports.each_ref().map(|it| it[(it.len() - 1) / 2].health.clone());
        let (clock, breaches) = (reports[0][0].clock, Vec::new());
        Self { schema: SCHEMA, before, after, runs, clock, functions, breaches, reports }
    }

    /// Adds to [`breaches`](Self::breaches) each function that breaks `rule`.
    ///
    /// # Errors
    /// If the rule matches nothing, either trace has losses, or a figure that it needs is not exact.
    pub fn check(&mut self, rule: &Rule) -> Result<(), Error> {
        rule.breaches(self).map(|breaches| self.breaches.extend(breaches))
    }

    fn cell(&self, function: &FunctionDiff, side: usize, metric: Metric) -> String {
        function.sides(metric)[side].map_or("-".into(), |it| self.reports[side][0].cell(it, metric))
    }
}

/// The change of a figure. A time of zero may be too small to measure, so only `is_in_both` tells that a
/// function was called on both sides.
fn change(values: [Option<u64>; 2], is_in_both: bool) -> String {
    match values {
        [Some(before), Some(after)] if before == after => "=".into(),
        [Some(0), Some(_)] if !is_in_both => "new".into(),
        [Some(_), Some(0)] if !is_in_both => "gone".into(),
        [Some(before), Some(after)] if after / 101 >= before => ">+9999%".into(),
        [Some(before), Some(after)] => {
            format!("{:+.1}%", (after as f64 / before as f64 - 1.0) * 100.0)
        }
        _ => String::new(),
    }
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let heading = [
            "calls A", "calls B", "calls±", "total B", "total±", "self A", "self B", "self±",
            "p99 B", "p99±", "function",
        ];
        let mut table = Table::new(
            &heading,
            &["calls A", "self A", "total B", "p99 B", "p99±", "total±", "calls B", "self B"],
        );
        let mut has_noise = false;
        for function in &self.functions {
            let is_in_both = function.sides(Metric::Calls).iter().all(Option::is_some);
            let mut row = Vec::new();
            for (metric, first) in COMPARED.into_iter().zip([0, 1, 0, 1]) {
                row.extend((first..2).map(|side| self.cell(function, side, metric)));
                let is_bound = |it: &FunctionReport| it.upper_bound(metric).is_some();
                let mark = if function.all_runs().any(is_bound) { "~" } else { "" };
                let change = format!("{mark}{}", change(function.values(metric), is_in_both));
                let is_noise =
                    function.changes.get(metric.name()).is_some_and(|it| it.within_noise);
                has_noise |= is_noise;
                row.push(if is_noise { format!("({change})") } else { change });
            }
            let is_partial = function.all_runs().any(|it| it.is_partial);
            let polls = text::polls(function.counts_polls());
            row.push(format!("{}{polls}{}", function.name, text::partial(is_partial)));
            table.push(row);
        }
        table.write(f)?;
        let [before, after] = [&self.before, &self.after].map(|it| text::duration(it.duration_ns));
        writeln!(f)?;
        write_line(f, &format!("A lasted {before}, and B {after}."))?;
        let [before, after] = self.runs;
        if before + after > 2 {
            write_line(f, &format!("Figures are medians, of {before} and of {after} runs."))?;
        }
        if has_noise {
            write_line(f, if self.runs.contains(&1) { ASSUMED_NOISE_NOTE } else { NOISE_NOTE })?;
        }
        if self.clock == Clock::Cpu {
            write_line(f, "Totals and self times are processor time.")?;
        }
        if self.functions.iter().any(FunctionDiff::counts_polls) {
            write_line(f, text::POLLS_NOTE)?;
        }
        self.breaches.iter().try_for_each(|breach| write_line(f, &breach.to_string()))
    }
}
