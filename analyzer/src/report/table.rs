//! A report as a table.

use std::fmt;

use super::{FunctionReport, Report, rank};
use crate::text::{self, count, duration};

impl Report {
    /// A duration that `percent` of the calls do not exceed.
    fn cell(&self, function: &FunctionReport, percent: u8, ns: Option<u64>) -> String {
        match ns {
            Some(ns) if function.missing_calls > 0 => format!("~{}", duration(ns)),
            Some(ns) => duration(ns),
            None if (1..=function.short_calls).contains(&rank(function.calls, percent)) => {
                format!("<{}", text::setting(self.min_duration_ns))
            }
            None => "-".into(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sum = |of: fn(&FunctionReport) -> u64| {
            self.functions.iter().map(of).fold(0, u64::saturating_add)
        };
        let (calls, self_ns) = (sum(|it| it.calls), sum(|it| it.self_ns));
        let has_unfinished = sum(|it| it.unfinished) > 0;
        let has_futures = self.functions.iter().any(|it| it.futures.is_some());

        let mut heading =
            text::heading(&["calls", "total", "self", "self%", "p50", "p90", "p99", "max"]);
        heading.extend(has_unfinished.then(|| "unfinished".into()));
        heading.extend(text::heading(if has_futures {
            &["polls", "wall", "cancelled"]
        } else {
            &[]
        }));
        heading.push("function".into());
        let mut rows = vec![heading];
        for it in &self.functions {
            let mut row = vec![
                count(it.calls),
                duration(it.total_ns),
                duration(it.self_ns),
                text::share(it.self_ns, self_ns),
            ];
            let spread = [(50, it.p50_ns), (90, it.p90_ns), (99, it.p99_ns), (100, it.max_ns)];
            row.extend(spread.map(|(percent, ns)| self.cell(it, percent, ns)));
            row.extend(has_unfinished.then(|| count(it.unfinished)));
            if has_futures {
                let cells = it
                    .futures
                    .as_ref()
                    .map(|it| [count(it.polls), duration(it.wall_ns), count(it.cancelled)]);
                row.extend(cells.unwrap_or_default());
            }
            row.push(format!("{}{}", it.name, if it.is_partial { " [partial]" } else { "" }));
            rows.push(row);
        }
        text::table(f, &rows)?;

        let (lost, took) = (count(self.health.lost_events), duration(self.health.duration_ns));
        writeln!(f, "\n{} calls in {took}; {lost} events lost.", count(calls))?;
        if has_futures {
            writeln!(
                f,
                "An async function's total is its busy time; its percentiles are of wall time."
            )?;
        }
        if let missing @ 1.. = sum(|it| it.missing_calls) {
            let missing = count(missing);
            writeln!(f, "~ is an estimate: {missing} calls are counted, but overwritten or lost.")?;
        }
        Ok(())
    }
}
