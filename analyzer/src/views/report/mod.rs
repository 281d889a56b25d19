//! Calls, times and percentiles for each function.

mod durations;
mod histogram;
mod metric;
mod overlap;
mod saved;
mod table;
mod totals;

use std::collections::BTreeMap;

pub use histogram::{Bucket, Histogram};
use luge_format::checkpoint::Counts;
pub use metric::Metric;
use serde::{Deserialize, Serialize};

use self::totals::{FunctionTotals, Totals};
use crate::trace::{Process, SelectedProcess};
use crate::{Definition, Error, Health, SCHEMA, Trace};

/// What each function cost. It displays as a table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    schema: u32,
    /// How long the trace is, and how whole.
    #[serde(flatten)]
    pub health: Health,
    /// Calls shorter than this are *short*: counted and timed, but not stored. If the trace's
    /// recordings differ, it is the greatest of theirs.
    pub min_duration_ns: u64,
    /// Whether the report leaves out calls that the filters would take, as they were not stored.
    #[serde(rename = "stored_only")]
    pub is_stored_only: bool,
    /// The processes that were recorded, in order of starting.
    pub processes: Vec<ProcessReport>,
    /// The functions that were called, most time in the function itself first.
    pub functions: Vec<FunctionReport>,
    /// The whole that shares are of: the self time of all functions on the chosen threads and in the
    /// window. No filter by function or by duration changes it.
    #[serde(default)]
    pub whole_ns: u64,
    /// Whether each function stands for all instances of a generic one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    merged_generics: bool,
    /// What [`Report::keep_first`] has left out.
    #[serde(flatten)]
    rest: Rest,
    #[serde(skip)]
    sorted_by: Option<Metric>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Rest {
    #[serde(rename = "omitted_functions")]
    functions: u64,
    #[serde(skip)]
    calls: u64,
}

/// Where a part of a [`Report`] comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProcessReport {
    /// The process's id, in its own namespace.
    pub pid: u32,
    /// The name of the process's host.
    pub host: String,
    /// The process's program and arguments.
    pub command: Vec<String>,
    /// The program's GNU build id, in hexadecimal; empty if it has none.
    pub build_id: String,
    /// The labels that the recording was given.
    pub labels: BTreeMap<String, String>,
}

impl ProcessReport {
    fn new(Process { pid, described, .. }: &Process) -> Self {
        Self {
            pid: *pid,
            host: described.host.clone(),
            command: described.command.clone(),
            build_id: luge_format::binary::hex(&described.build_id),
            labels: described.labels.iter().cloned().collect(),
        }
    }
}

/// One function's part of a [`Report`].
///
/// Percentiles rank all calls, to within 1%. One that falls among the short calls is `None`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FunctionReport {
    /// The function's path, or the name that the attribute gave it.
    pub name: String,
    /// Where the function was written, and whether its calls are polls.
    #[serde(flatten)]
    pub definition: Definition,
    /// Finished calls. For an async function, futures that completed or were cancelled.
    pub calls: u64,
    /// How many of those calls were short.
    pub short_calls: u64,
    /// How many calls were not short, and yet are not stored: a flight recorder overwrote them, or they
    /// were lost. Unless this is zero, the least, greatest and percentiles are estimates.
    pub missing_calls: u64,
    /// Calls that began and did not finish. No other figure includes them. It is zero for a
    /// partial function, whose calls may have finished unseen.
    pub unfinished: u64,
    /// How many stored calls a panic, an exception or a `longjmp` left without an exit. Their ends are
    /// guessed, and unless this is zero so are its times.
    #[serde(default)]
    pub guessed_calls: u64,
    /// Whether the function was traced for only a part of the recording, which is all that this counts.
    #[serde(rename = "partial")]
    pub is_partial: bool,
    /// The time in the function's calls or polls, counted once however deep it recursed.
    pub total_ns: u64,
    /// For merged instances of a generic function, whose short calls may have been inside each other: the
    /// most that the total can be, of which `total_ns` is then the least. `None` if the total is exact.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total_at_most_ns: Option<u64>,
    /// The part of that outside other traced functions.
    pub self_ns: u64,
    /// The shortest call.
    pub min_ns: Option<u64>,
    /// The median.
    pub p50_ns: Option<u64>,
    /// The 90th percentile.
    pub p90_ns: Option<u64>,
    /// The 99th percentile.
    pub p99_ns: Option<u64>,
    /// The longest call.
    pub max_ns: Option<u64>,
    /// For an async function, whose durations run from a future's first poll to its end.
    #[serde(flatten)]
    pub futures: Option<Futures>,
}

/// What an async function adds to its [`FunctionReport`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Futures {
    /// How often the function's futures were polled.
    pub polls: u64,
    /// The sum of the futures' times from first poll to end.
    pub wall_ns: u64,
    /// How many futures were dropped before they completed.
    pub cancelled: u64,
}

impl Report {
    /// Reports on `trace`. With a window, it counts the calls that ended in it, each as a whole.
    ///
    /// # Errors
    /// If its files can no longer be read.
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let all_totals = totals::add_up(trace)?;
        let reports = all_totals.by_function.iter().enumerate();
        let mut functions: Vec<_> = reports
            .filter_map(|(function, sums)| {
                Some(FunctionReport::new(trace, function, sums.as_ref()?))
            })
            .filter(|it| it.calls > 0 || it.unfinished > 0 || it.futures.is_some())
            .collect();
        functions.sort_by(|a, b| (b.self_ns, &a.name).cmp(&(a.self_ns, &b.name)));
        let self_times = functions.iter().map(|function| function.self_ns);
        Ok(Self {
            schema: SCHEMA,
            whole_ns: self_times.fold(all_totals.left_out_self_time.0, u64::saturating_add),
            health: health(trace, &all_totals),
            min_duration_ns: trace.min_duration_ns(),
            is_stored_only: why_stored_only(trace).is_some()
                && (trace.health().missing_blocks > 0 || takes_short_calls(trace)),
            processes: trace.processes().iter().map(|it| ProcessReport::new(it.process)).collect(),
            functions,
            merged_generics: trace.names().merges_generics,
            rest: Rest::default(),
            sorted_by: None,
        })
    }

    /// Puts the functions with the most of `metric` first.
    pub fn sort_by(&mut self, metric: Metric) {
        self.functions.sort_by(|a, b| (metric.of(b), &a.name).cmp(&(metric.of(a), &b.name)));
        self.sorted_by = Some(metric);
    }

    /// Leaves out all but the first `count` functions. Shares are still of the whole.
    pub fn keep_first(&mut self, count: usize) {
        for function in self.functions.drain(count.min(self.functions.len())..) {
            self.rest.functions += 1;
            self.rest.calls = self.rest.calls.saturating_add(function.calls);
        }
    }
}

fn takes_short_calls(trace: &Trace) -> bool {
    *trace.filter.duration_ns.start() < trace.min_duration_ns()
}

/// Why the trace's counters cannot be used, if they cannot.
fn why_stored_only(trace: &Trace) -> Option<&'static str> {
    let lacks_counters = |selected: &SelectedProcess| {
        let mut threads = selected.threads.iter();
        threads.any(|it| it.number != 0 && it.has_calls() && !selected.has_counters(it))
    };
    let lacking = trace.processes().into_iter().find(lacks_counters);
    match lacking.map(|selected| selected.process.status.is_recovered) {
        _ if trace.filter.is_by_time() => Some("only stored calls have times to filter by"),
        Some(true) => Some("only stored calls can be recovered"),
        Some(false) => Some("a flight recorder counts the threads that have ended as one"),
        None => None,
    }
}

/// The trace's health, with a warning if the report has only stored calls.
fn health(trace: &Trace, all_totals: &Totals) -> Health {
    let cause = why_stored_only(trace);
    let mut health =
        if cause.is_some() { trace.health().of_stored_calls() } else { trace.health().clone() };
    if let Some(cause) = cause.filter(|_| trace.min_duration_ns() > 0) {
        let short = crate::text::setting(trace.min_duration_ns());
        health.warnings.push(format!("{cause}, so most calls under {short} are left out here, and their time is part of their callers' own"));
    }
    health.duration_ns = health.duration_ns.max(all_totals.end_ns);
    health
}

impl FunctionReport {
    /// Whether `metric` has no value because it falls among the short calls.
    pub(crate) fn is_short(&self, metric: Metric) -> bool {
        metric.percent().is_some_and(|it| rank(self.calls, it).max(1) <= self.short_calls)
    }

    /// Whether `metric` comes from only some of the calls.
    pub(crate) fn is_estimate(&self, metric: Metric) -> bool {
        metric.percent().is_some() && self.missing_calls > 0 && !self.is_short(metric)
    }

    /// If `metric` rests on a total that is known only within bounds, the most that it can be.
    pub(crate) fn upper_bound(&self, metric: Metric) -> Option<u64> {
        match metric {
            Metric::Total => self.total_at_most_ns,
            Metric::Mean if self.futures.is_none() => {
                self.total_at_most_ns?.checked_div(self.calls)
            }
            _ => None,
        }
    }

    /// The function's name, with the marks that say what its figures count.
    pub(crate) fn marked_name(&self) -> String {
        let polls = crate::text::polls(self.definition.counts_polls);
        format!("{}{polls}{}", self.name, crate::text::partial(self.is_partial))
    }

    fn new(trace: &Trace, function: usize, sums: &FunctionTotals) -> Self {
        let FunctionTotals { calls, polls, ended, durations, .. } = sums;
        let (short, long) =
            (calls.short.saturating_add(ended.short), calls.long.saturating_add(ended.long));
        let moved = sums.short_elsewhere.min(long);
        let (short, long) = (short.saturating_add(moved), long - moved);
        let stored = durations.count();
        let durations = Some(durations).filter(|_| long > 0 && stored > 0);
        let count = |counts: &Counts| counts.short.saturating_add(counts.long);
        let percentile = |percent| {
            let among_long = rank(short.saturating_add(long), percent)
                .checked_sub(short)
                .filter(|&it| it > 0)?;
            durations?.at(among_long, long)
        };
        let unfinished = sums.unfinished.saturating_add(sums.begun.saturating_sub(count(ended)));
        let is_async = count(polls) > 0 || sums.begun > 0 || count(ended) > 0;
        let total_ns = calls.total.0.saturating_add(polls.total.0);
        let uncertain_ns = Some(sums.uncertain_total.0).filter(|&ns| ns > 0);
        Self {
            name: trace.names().functions[function].clone(),
            definition: trace.definition(function).clone(),
            calls: short.saturating_add(long),
            short_calls: short,
            is_partial: sums.is_partial,
            missing_calls: long.saturating_sub(stored),
            guessed_calls: sums.guessed,
            unfinished: if sums.is_partial { 0 } else { unfinished },
            total_ns,
            total_at_most_ns: uncertain_ns.map(|ns| total_ns.saturating_add(ns)),
            self_ns: calls.own.0.saturating_add(polls.own.0),
            min_ns: durations.filter(|_| short == 0).map(|it| it.min_ns),
            p50_ns: percentile(50),
            p90_ns: percentile(90),
            p99_ns: percentile(99),
            max_ns: durations.map(|it| it.max_ns),
            futures: is_async.then(|| Futures {
                polls: count(polls),
                wall_ns: ended.total.0,
                cancelled: sums.cancelled,
            }),
        }
    }
}

/// The rank, from 1, of the call that `percent` of `calls` do not exceed.
fn rank(calls: u64, percent: u8) -> u64 {
    (u128::from(calls) * u128::from(percent)).div_ceil(100) as u64
}
