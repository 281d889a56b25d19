//! How the durations of one function's calls are spread.

use std::fmt;

use serde::Serialize;

use super::durations::{OCTAVE, floor_ns};
use super::totals::{FunctionTotals, Totals};
use super::{FunctionReport, health, totals};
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
    /// The function, as in a report. Its missing and counted calls are in no bucket.
    pub function: FunctionReport,
    /// In order. The short calls, if there are any, have the first to themselves.
    pub buckets: Vec<Bucket>,
    /// The whole that shares are of: the function's timed calls, with those that a filter by duration
    /// leaves out.
    pub whole_calls: u64,
}

/// One bar of a [`Histogram`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Bucket {
    /// The bucket's calls took at least this long.
    pub from_ns: u64,
    /// The bucket's calls took less than this.
    pub to_ns: u64,
    /// Exactly how many such calls there were.
    pub calls: u64,
}

/// A function that the glob matches, and that has finished calls.
struct Called<'a> {
    /// The function's index among the trace's.
    index: usize,
    function: FunctionReport,
    sums: &'a totals::FunctionTotals,
}

impl Histogram {
    /// The histogram of the one called function which `glob` names or matches. If it matches several
    /// instances of one generic function, they are merged.
    ///
    /// # Errors
    /// If it matches none or several, or the trace's files can no longer be read.
    pub fn of(trace: &Trace, glob: &str) -> Result<Self, Error> {
        let (is_wanted, all_totals) = (trace.names().matching(glob)?, totals::add_up(trace)?);
        let mut called = Vec::new();
        for (index, sums) in all_totals.by_function.iter().enumerate().filter(|it| is_wanted[it.0])
        {
            let Some(sums) = sums else { continue };
            let function = FunctionReport::new(trace, index, sums);
            if function.calls > 0 {
                called.push(Called { index, function, sums });
            }
        }
        // Finding the merged names may read debug information, which a single function can do without.
        let merged = if called.len() > 1 { trace.merged_names() } else { Vec::new() };
        // The name of a generic function with no arguments means all of its instances.
        if called.iter().any(|it| it.function.name == glob) {
            called.retain(|it| it.function.name == glob || merged[it.index] == glob);
        }
        let (function, sums) = match &called[..] {
            [only] => (only.function.clone(), only.sums),
            [] => {
                return Err(Error::NoMatch(format!(
                    "no finished call matches `{glob}`; see `luge report`"
                )));
            }
            [first, others @ ..] => {
                let generic = &merged[first.index];
                let Some(other) = others.iter().find(|it| merged[it.index] != *generic) else {
                    return Self::of_instances(trace, glob, &is_wanted, &merged, generic);
                };
                let (a, b) = (&first.function.name, &other.function.name);
                return Err(Error::Invalid(format!(
                    "`{glob}` matches `{a}` and `{b}`; name one function"
                )));
            }
        };
        Ok(Self::new(trace, &all_totals, function, sums))
    }

    /// The histogram of the instances of `generic` for which `is_wanted` holds, as `glob` matches them.
    /// Each function's `merged` name says what it is an instance of.
    fn of_instances(
        trace: &Trace,
        glob: &str,
        is_wanted: &[bool],
        merged: &[String],
        generic: &str,
    ) -> Result<Self, Error> {
        let (mut is_chosen, mut has_all) = (Vec::new(), true);
        for (index, name) in merged.iter().enumerate() {
            let is_instance = name == generic;
            is_chosen.push(is_instance && is_wanted[index] && trace.filter.takes_function(index));
            has_all &= is_chosen[index] == is_instance;
        }
        // Only some of the instances must not pass for the whole function.
        let name = if has_all { generic.into() } else { format!("{glob} [some instances]") };
        let trace = &trace.merging(&is_chosen, &name);
        let all_totals = totals::add_up(trace)?;
        let index = trace.names().functions.iter().position(|it| *it == name);
        let found =
            index.and_then(|index| Some((index, all_totals.by_function.get(index)?.as_ref()?)));
        let (index, sums) = found.ok_or(Error::NoCalls)?;
        Ok(Self::new(trace, &all_totals, FunctionReport::new(trace, index, sums), sums))
    }

    fn new(
        trace: &Trace,
        all_totals: &Totals,
        function: FunctionReport,
        sums: &FunctionTotals,
    ) -> Self {
        let whole_calls =
            (function.calls - function.counted_calls).saturating_add(sums.left_out_calls);
        let buckets = buckets(trace, &function, sums);
        Self { schema: SCHEMA, health: health(trace, all_totals), function, buckets, whole_calls }
    }
}

pub(super) fn buckets(
    trace: &Trace,
    function: &FunctionReport,
    sums: &FunctionTotals,
) -> Vec<Bucket> {
    let durations = &sums.durations;
    let (all, short_ns) = (durations.buckets(), trace.min_duration_ns());
    let bars = |step: usize| all.start / step..all.end.div_ceil(step);
    let mut steps = (0..OCTAVE.ilog2()).map(|power| 1 << power);
    let step = steps.find(|&step| bars(step).len() <= MOST_BUCKETS).unwrap_or(OCTAVE);
    let bucket = |bar: usize| Bucket {
        from_ns: floor_ns(bar * step).max(short_ns.min(durations.min_ns)),
        to_ns: floor_ns((bar + 1) * step),
        calls: durations.count_in(bar * step..(bar + 1) * step),
    };
    let short = Bucket { from_ns: 0, to_ns: short_ns, calls: function.short_calls };
    (short.calls > 0).then_some(short).into_iter().chain(bars(step).map(bucket)).collect()
}

impl fmt::Display for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let FunctionReport { calls, missing_calls, counted_calls, definition, .. } = &self.function;
        let noun = if definition.counts_polls { "polls" } else { "calls" };
        write_line(f, &format!("{}: {} {noun}", self.function.marked_name(), text::count(*calls)))?;
        let tallest = self.buckets.iter().map(|it| it.calls).max().unwrap_or(0).max(1);
        let mut table = Table::new(&["from", "to", noun, "share", ""], &["share", "to"]);
        for &Bucket { from_ns, to_ns, calls: count } in &self.buckets {
            let bar = "#".repeat(
                (u128::from(count) * u128::from(BAR_WIDTH)).div_ceil(tallest.into()) as usize,
            );
            let [from, to] = [from_ns, to_ns].map(text::duration);
            table.push([from, to, text::count(count), text::share(count, self.whole_calls), bar]);
        }
        table.write(f)?;
        if *counted_calls > 0 {
            let [timed, counted] = [calls - counted_calls, *counted_calls].map(text::count);
            let remedy = "which may be unlike them; record with `--timing all`";
            write_line(
                f,
                &format!("These are the {timed} timed calls. {counted} were counted, {remedy}."),
            )?;
        }
        if self.whole_calls > calls - counted_calls {
            write_line(f, &format!("Shares are of all {} calls.", text::count(self.whole_calls)))?;
        }
        if *missing_calls > 0 {
            let missing = text::count(*missing_calls);
            write_line(f, &format!("{missing} more calls were overwritten or lost."))?;
        }
        Ok(())
    }
}
