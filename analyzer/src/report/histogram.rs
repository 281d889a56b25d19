//! How the durations of one function's calls are spread.

use std::fmt;

use serde::Serialize;

use super::spread::{OCTAVE, floor_ns};
use super::{FunctionReport, health, tally};
use crate::table::{Table, write_line};
use crate::{Error, Health, SCHEMA, Trace, text};

/// Buckets are as narrow as this many allow, and never wider than a doubling.
const MOST_BUCKETS: usize = 24;
const BAR_WIDTH: u64 = 28;

/// A latency histogram. It displays as a table with bars.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Histogram {
    schema: u32,
    /// How long the trace is, and how whole.
    #[serde(flatten)]
    pub health: Health,
    /// The function, as in a report. Its missing calls are in no bucket.
    pub function: FunctionReport,
    /// In order. The short calls, if there are any, have the first to themselves.
    pub buckets: Vec<Bucket>,
}

/// One bar of a [`Histogram`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Bucket {
    /// Its calls took at least this long.
    pub from_ns: u64,
    /// And less than this.
    pub to_ns: u64,
    /// Exactly how many there were.
    pub calls: u64,
}

impl Histogram {
    /// That of the one called function which `glob` names or matches.
    ///
    /// # Errors
    /// If it matches none or several, or the trace's files can no longer be read.
    pub fn of(trace: &Trace, glob: &str) -> Result<Self, Error> {
        let (is_wanted, tallies) = (trace.names().matching(glob)?, tally::tally(trace)?);
        let called = trace.names().functions.iter().zip(&tallies.by_function).zip(is_wanted);
        let mut called: Vec<_> = called
            .filter_map(|((name, tally), is_wanted)| {
                Some((name, tally.as_ref().filter(|_| is_wanted)?))
            })
            .map(|(name, tally)| (FunctionReport::new(name, tally), &tally.spread))
            .filter(|(function, _)| function.calls > 0)
            .collect();
        if called.iter().any(|(function, _)| function.name == glob) {
            called.retain(|(function, _)| function.name == glob);
        }
        let (function, spread) = match &called[..] {
            [only] => only.clone(),
            [] => {
                return Err(Error::NoMatch(format!(
                    "no finished call matches `{glob}`; see `luge report`"
                )));
            }
            [a, b, ..] => {
                let (a, b) = (&a.0.name, &b.0.name);
                return Err(Error::Invalid(format!(
                    "`{glob}` matches `{a}` and `{b}`; name one function"
                )));
            }
        };

        let (all, short_ns) = (spread.buckets(), trace.min_duration_ns());
        let bars = |step: usize| all.start / step..all.end.div_ceil(step);
        let mut steps = (0..OCTAVE.ilog2()).map(|power| 1 << power);
        let step = steps.find(|&step| bars(step).len() <= MOST_BUCKETS).unwrap_or(OCTAVE);
        let bucket = |bar: usize| Bucket {
            from_ns: floor_ns(bar * step).max(short_ns.min(spread.min_ns)),
            to_ns: floor_ns((bar + 1) * step),
            calls: spread.count_in(bar * step..(bar + 1) * step),
        };
        let short = Bucket { from_ns: 0, to_ns: short_ns, calls: function.short_calls };
        let buckets =
            (short.calls > 0).then_some(short).into_iter().chain(bars(step).map(bucket)).collect();
        Ok(Self { schema: SCHEMA, health: health(trace, &tallies), function, buckets })
    }
}

impl fmt::Display for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let FunctionReport { name, calls, missing_calls, is_partial, .. } = &self.function;
        write_line(
            f,
            &format!("{name}{}: {} calls", text::partial(*is_partial), text::count(*calls)),
        )?;
        let tallest = self.buckets.iter().map(|it| it.calls).max().unwrap_or(0).max(1);
        let mut table = Table::new(&["from", "to", "calls", "share", ""], &["share", "to"]);
        for &Bucket { from_ns, to_ns, calls: count } in &self.buckets {
            let bar = "#".repeat(
                (u128::from(count) * u128::from(BAR_WIDTH)).div_ceil(tallest.into()) as usize,
            );
            table.push([
                text::duration(from_ns),
                text::duration(to_ns),
                text::count(count),
                text::share(count, *calls),
                bar,
            ]);
        }
        table.write(f)?;
        match missing_calls {
            0 => Ok(()),
            _ => write_line(
                f,
                &format!("{} more calls were overwritten or lost.", text::count(*missing_calls)),
            ),
        }
    }
}
