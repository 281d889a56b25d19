//! What changed from one report to another, and rules on how much may.

mod rule;

use std::collections::BTreeMap;
use std::fmt;

pub use rule::{Breach, Rule};
use serde::Serialize;

use crate::table::{Table, write_line};
use crate::{Error, FunctionReport, Health, Metric, Report, SCHEMA, text};

/// Two reports, function by function. It displays as a table, and then the rules that were broken.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diff {
    schema: u32,
    /// How long the first trace is, and how whole.
    pub before: Health,
    /// How long the second trace is, and how whole.
    pub after: Health,
    /// The greatest change in self time first.
    pub functions: Vec<FunctionDiff>,
    /// What [`Diff::check`] has found.
    pub breaches: Vec<Breach>,
    /// Both reports, without their functions.
    #[serde(skip)]
    reports: [Report; 2],
}

/// One function of a [`Diff`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FunctionDiff {
    /// The function's name.
    pub name: String,
    /// The function in the first report; `None` if it was not called.
    pub before: Option<FunctionReport>,
    /// The function in the second report; `None` if it was not called.
    pub after: Option<FunctionReport>,
}

impl FunctionDiff {
    fn sides(&self) -> [Option<&FunctionReport>; 2] {
        [self.before.as_ref(), self.after.as_ref()]
    }

    fn counts_polls(&self) -> bool {
        self.sides().into_iter().flatten().any(|it| it.definition.counts_polls)
    }

    /// The metric in both reports. A function that was not called has zero of any sum.
    fn values(&self, metric: Metric) -> [Option<u64>; 2] {
        let is_sum = metric.percent().is_none() && metric != Metric::Mean;
        let applies = self.sides().into_iter().flatten().any(|it| metric.of(it).is_some());
        self.sides().map(|side| side.map_or((is_sum && applies).then_some(0), |it| metric.of(it)))
    }
}

impl Diff {
    /// Compares two reports by function name.
    pub fn between(mut before: Report, mut after: Report) -> Self {
        let mut by_name = BTreeMap::<_, [_; 2]>::new();
        for (side, report) in [&mut before, &mut after].into_iter().enumerate() {
            for function in std::mem::take(&mut report.functions) {
                let sides = by_name.entry(function.name.clone()).or_default();
                sides[side] = Some(function);
            }
        }
        let functions =
            by_name.into_iter().map(|(name, [before, after])| FunctionDiff { name, before, after });
        let mut functions: Vec<_> = functions.collect();
        functions.sort_by_key(|it| {
            let [before, after] = it.values(Metric::SelfTime).map(Option::unwrap_or_default);
            std::cmp::Reverse(before.abs_diff(after))
        });
        let (breaches, reports) = (Vec::new(), [before, after]);
        let [before, after] = reports.each_ref().map(|it| it.health.clone());
        Self { schema: SCHEMA, before, after, functions, breaches, reports }
    }

    /// Adds to [`breaches`](Self::breaches) each function that breaks `rule`.
    ///
    /// # Errors
    /// If the rule matches nothing, either trace has losses, or a figure that it needs is not exact.
    pub fn check(&mut self, rule: &Rule) -> Result<(), Error> {
        rule.breaches(self).map(|breaches| self.breaches.extend(breaches))
    }

    fn cell(&self, function: &FunctionDiff, side: usize, metric: Metric) -> String {
        function.sides()[side].map_or("-".into(), |it| self.reports[side].cell(it, metric))
    }
}

fn change(values: [Option<u64>; 2]) -> String {
    match values {
        [Some(before), Some(after)] if before == after => "=".into(),
        [Some(0), Some(_)] => "new".into(),
        [Some(_), Some(0)] => "gone".into(),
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
        for function in &self.functions {
            let mut row = Vec::new();
            for (metric, first) in
                [(Metric::Calls, 0), (Metric::Total, 1), (Metric::SelfTime, 0), (Metric::P99, 1)]
            {
                row.extend((first..2).map(|side| self.cell(function, side, metric)));
                let is_bound = |it: &FunctionReport| it.upper_bound(metric).is_some();
                let is_inexact = function.sides().into_iter().flatten().any(is_bound);
                let mark = if is_inexact { "~" } else { "" };
                row.push(format!("{mark}{}", change(function.values(metric))));
            }
            let is_partial = function.sides().into_iter().flatten().any(|it| it.is_partial);
            let polls = text::polls(function.counts_polls());
            row.push(format!("{}{polls}{}", function.name, text::partial(is_partial)));
            table.push(row);
        }
        table.write(f)?;
        let [before, after] = [&self.before, &self.after].map(|it| text::duration(it.duration_ns));
        writeln!(f)?;
        write_line(f, &format!("A lasted {before}, and B {after}."))?;
        if self.functions.iter().any(FunctionDiff::counts_polls) {
            write_line(f, text::POLLS_NOTE)?;
        }
        self.breaches.iter().try_for_each(|breach| write_line(f, &breach.to_string()))
    }
}
