//! Calls, times and percentiles for each function.

mod durations;
mod from_tree;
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
use crate::profile::{Span, Times};
use crate::trace::{Process, SelectedProcess};
use crate::{Clock, Definition, Error, Health, SCHEMA, Trace};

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
    /// The part of that whole which the calls were on a processor; `None` if the trace does not say.
    #[serde(default)]
    pub whole_cpu_ns: Option<u64>,
    /// The clock of `whole_ns`, and of each function's total and self time.
    #[serde(default)]
    pub clock: Clock,
    /// Luge's own cost, which has been taken out of the whole.
    #[serde(default)]
    pub overhead_ns: u64,
    /// Whether the times are of finished calls alone, as the trace has no trees for what was asked.
    #[serde(default, rename = "finished_only")]
    pub(crate) is_finished_only: bool,
    /// The length of the window that the calls are of, if there is one.
    #[serde(skip)]
    window_ns: Option<u64>,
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
    #[serde(skip)]
    off_cpu_ns: u64,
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
    /// Those of the short calls that are not stored all the same, as an import's are.
    #[serde(skip)]
    pub(crate) dropped_calls: u64,
    /// How many of those calls were counted without the clock. Unless this is zero, the times are from samples,
    /// and the percentiles are estimates from the other calls.
    #[serde(default)]
    pub counted_calls: u64,
    /// How many calls were not short, and yet are not stored: a flight recorder overwrote them, or they
    /// were lost. Unless this is zero, the least, greatest and percentiles are estimates.
    pub missing_calls: u64,
    /// Calls that began and did not finish. Only the sums of times include them. It is zero for a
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
    /// The part of the function's elapsed time that it was on a processor; `None` if the trace does not say.
    #[serde(default)]
    pub cpu_ns: Option<u64>,
    /// The same for its self time.
    #[serde(default)]
    pub self_cpu_ns: Option<u64>,
    /// In a report by processor time, the function's elapsed self time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub self_wall_ns: Option<u64>,
    /// Luge's own cost, which has been taken out of the total.
    #[serde(default)]
    pub overhead_ns: u64,
    /// Whether the function's times are from samples, as some of its calls were counted.
    #[serde(default, rename = "estimated")]
    pub is_estimated: bool,
    /// Whether the self time is from samples. It also is if only some callees were counted.
    #[serde(default, rename = "self_estimated")]
    pub is_self_estimated: bool,
    /// The standard error that sampling gives the total.
    #[serde(default)]
    pub total_error_ns: u64,
    /// The same for the self time.
    #[serde(default)]
    pub self_error_ns: u64,
    /// Whether the calls that were timed are so unlike the others that there are no percentiles.
    #[serde(default, rename = "timed_calls_atypical", skip_serializing_if = "std::ops::Not::not")]
    are_timed_calls_atypical: bool,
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
    /// Reports on `trace`. With a window that is cut at checkpoints, it has the calls that began in it and the
    /// time within it. With any other, it has the stored calls that ended in it, each as a whole.
    ///
    /// # Errors
    /// If its files can no longer be read.
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        Ok(Self::of_totals(trace, &totals::add_up(trace)?))
    }

    /// The report, and from the same reading the buckets of each function's histogram, by the function's index.
    pub(crate) fn with_histograms(trace: &Trace) -> Result<(Self, Vec<Vec<Bucket>>), Error> {
        let all_totals = totals::add_up(trace)?;
        let buckets = |(function, sums): (usize, &Option<Box<FunctionTotals>>)| match sums {
            Some(sums) => {
                histogram::buckets(trace, &FunctionReport::new(trace, function, sums), sums)
            }
            None => Vec::new(),
        };
        let histograms = all_totals.by_function.iter().enumerate().map(buckets).collect();
        Ok((Self::of_totals(trace, &all_totals), histograms))
    }

    fn of_totals(trace: &Trace, all_totals: &Totals) -> Self {
        let reports = all_totals.by_function.iter().enumerate();
        let mut functions: Vec<_> = reports
            .filter_map(|(function, sums)| {
                Some(FunctionReport::new(trace, function, sums.as_ref()?))
            })
            .filter(|it| {
                it.calls > 0
                    || it.unfinished > 0
                    || it.futures.is_some()
                    || it.self_ns.max(it.total_ns) > 0
            })
            .collect();
        functions.sort_by(|a, b| (b.self_ns, &a.name).cmp(&(a.self_ns, &b.name)));
        let mut whole = all_totals.left_out_self_time;
        all_totals.by_function.iter().flatten().for_each(|sums| whole += sums.own);
        let report = Self {
            schema: SCHEMA,
            whole_ns: whole.wall,
            whole_cpu_ns: trace.has_cpu_time().then_some(whole.cpu),
            clock: Clock::Wall,
            overhead_ns: whole.overhead.saturating_add(all_totals.coverage.slow_paths),
            is_finished_only: all_totals.lacks_trees,
            window_ns: all_totals.coverage.window_ns(trace),
            health: health(trace, all_totals),
            min_duration_ns: trace.min_duration_ns(),
            is_stored_only: why_stored_only(trace).is_some()
                && (trace.health().missing_blocks > 0 || takes_short_calls(trace)),
            processes: trace.processes().iter().map(|it| ProcessReport::new(it.process)).collect(),
            functions,
            merged_generics: trace.names().merges_generics,
            rest: Rest::default(),
            sorted_by: None,
        };
        if trace.clock() == Clock::Cpu { report.by_cpu_time() } else { report }
    }

    /// This report of elapsed time, with processor time for its totals and self times.
    fn by_cpu_time(mut self) -> Self {
        for function in &mut self.functions {
            function.self_wall_ns = Some(function.self_ns);
            function.total_ns = function.cpu_ns.unwrap_or(0);
            function.self_ns = function.self_cpu_ns.unwrap_or(0);
        }
        self.functions.sort_by(|a, b| (b.self_ns, &a.name).cmp(&(a.self_ns, &b.name)));
        Self { whole_ns: self.whole_cpu_ns.unwrap_or(0), clock: Clock::Cpu, ..self }
    }

    /// The time of the whole that the calls were off their processors, in a report by processor time.
    fn off_cpu_ns(&self) -> u64 {
        let off_cpu = |it: &FunctionReport| it.self_wall_ns.unwrap_or(0).saturating_sub(it.self_ns);
        self.functions.iter().map(off_cpu).fold(self.rest.off_cpu_ns, u64::saturating_add)
    }

    /// Puts the functions with the most of `metric` first.
    pub fn sort_by(&mut self, metric: Metric) {
        self.functions.sort_by(|a, b| (metric.of(b), &a.name).cmp(&(metric.of(a), &b.name)));
        self.sorted_by = Some(metric);
    }

    /// Leaves out all but the first `count` functions. Shares are still of the whole.
    pub fn keep_first(&mut self, count: usize) {
        for function in self.functions.drain(count.min(self.functions.len())..) {
            let off_cpu_ns = function.self_wall_ns.unwrap_or(0).saturating_sub(function.self_ns);
            self.rest.off_cpu_ns = self.rest.off_cpu_ns.saturating_add(off_cpu_ns);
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
    let is_cut_at_rounds = |selected| Span::for_filter(selected, &trace.filter).is_some();
    match lacking.map(|selected| selected.process.status.is_recovered) {
        _ if trace.filter.is_by_time() && trace.processes().iter().all(is_cut_at_rounds) => None,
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
    health.warnings.extend(all_totals.coverage.warnings());
    let has_futures =
        all_totals.by_function.iter().flatten().any(|it| it.polls != Counts::default());
    if cause.is_none() && trace.filter.is_by_time() && has_futures {
        health.warnings.push(
            "in a window, an async function's calls are only its futures that are stored".into(),
        );
    }
    health.duration_ns = health.duration_ns.max(all_totals.end_ns);
    health
}

impl FunctionReport {
    /// Whether `metric` has no value because it falls among the short calls.
    pub(crate) fn is_short(&self, metric: Metric) -> bool {
        let timed = self.calls.saturating_sub(self.counted_calls);
        let is_unknown =
            self.are_timed_calls_atypical || (metric == Metric::Max && self.counted_calls > 0);
        !is_unknown && metric.percent().is_some_and(|it| rank(timed, it).max(1) <= self.short_calls)
    }

    /// Whether `metric` comes from only some of the calls.
    pub(crate) fn is_estimate(&self, metric: Metric) -> bool {
        let is_missing_some = self.missing_calls > 0 && !self.is_short(metric);
        metric.percent().is_some() && (is_missing_some || self.counted_calls > 0)
    }

    /// The standard error that sampling gives `metric`.
    pub(crate) fn error(&self, metric: Metric) -> u64 {
        match metric {
            Metric::Total | Metric::Cpu => self.total_error_ns,
            Metric::Mean if self.futures.is_none() => {
                self.total_error_ns.div_ceil(self.calls.max(1))
            }
            Metric::SelfTime | Metric::SelfCpu => self.self_error_ns,
            _ => 0,
        }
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
        let (timed, counted_calls) = (short.saturating_add(long), sums.counted_calls);
        let are_timed_calls_atypical = counted_calls > 0 && !is_typical(trace, sums, timed);
        let durations =
            Some(durations).filter(|_| long > 0 && stored > 0 && !are_timed_calls_atypical);
        let count = |counts: &Counts| counts.short.saturating_add(counts.long);
        let percentile = |percent| {
            let among_long = rank(timed, percent).checked_sub(short).filter(|&it| it > 0)?;
            durations?.at(among_long, long)
        };
        let unfinished = sums.unfinished.saturating_add(sums.begun.saturating_sub(count(ended)));
        let is_async = count(polls) > 0 || sums.begun > 0 || count(ended) > 0;
        let error_of = |times: Times| match counted_calls > 0 || times.variance > 0.0 {
            true => times.error().max(times.overhead / OVERHEAD_FOR_EACH_ERROR),
            false => 0,
        };
        let (total_ns, has_cpu_time) = (sums.total.wall, trace.has_cpu_time());
        let uncertain_ns = Some(sums.uncertain_total.0).filter(|&ns| ns > 0);
        Self {
            name: trace.names().functions[function].clone(),
            definition: trace.definition(function).clone(),
            calls: timed.saturating_add(counted_calls),
            counted_calls,
            short_calls: short,
            dropped_calls: short.saturating_sub(moved).saturating_sub(sums.short_stored),
            is_partial: sums.is_partial,
            missing_calls: long.saturating_sub(stored),
            guessed_calls: sums.guessed,
            unfinished: if sums.is_partial { 0 } else { unfinished },
            total_ns,
            total_at_most_ns: uncertain_ns.map(|ns| total_ns.saturating_add(ns)),
            self_ns: sums.own.wall,
            cpu_ns: has_cpu_time.then_some(sums.total.cpu),
            self_cpu_ns: has_cpu_time.then_some(sums.own.cpu),
            self_wall_ns: None,
            overhead_ns: sums.total.overhead,
            is_estimated: counted_calls > 0 || sums.total.variance > 0.0,
            is_self_estimated: sums.own.variance > 0.0,
            total_error_ns: error_of(sums.total),
            self_error_ns: error_of(sums.own),
            are_timed_calls_atypical,
            min_ns: durations.filter(|_| short == 0 && counted_calls == 0).map(|it| it.min_ns),
            p50_ns: percentile(50),
            p90_ns: percentile(90),
            p99_ns: percentile(99),
            max_ns: durations.filter(|_| counted_calls == 0).map(|it| it.max_ns),
            futures: is_async.then(|| Futures {
                polls: count(polls),
                wall_ns: ended.total.0,
                cancelled: sums.cancelled,
            }),
        }
    }
}

/// The cost that is taken out of a sampled time has a standard error of about one part in this many.
const OVERHEAD_FOR_EACH_ERROR: u64 = 8;

/// Whether a function's `timed` calls can stand for its counted ones, going by the mean of each. The first
/// calls, which are always timed, may have been cold, or slowed down by their timed callees.
fn is_typical(trace: &Trace, sums: &FunctionTotals, timed: u64) -> bool {
    const MOST_RATIO: u64 = 2;
    let Times { wall, overhead, .. } = sums.total;
    let mean_of_all = wall.saturating_add(overhead) / timed.saturating_add(sums.counted_calls);
    let Some(mean_of_timed) = sums.calls.total.0.checked_div(timed) else { return false };
    let (less, more) = (mean_of_all.min(mean_of_timed), mean_of_all.max(mean_of_timed));
    !trace.filter.is_by_time() && (more < trace.min_duration_ns() || more / MOST_RATIO <= less)
}

/// The rank, from 1, of the call that `percent` of `calls` do not exceed.
fn rank(calls: u64, percent: u8) -> u64 {
    (u128::from(calls) * u128::from(percent)).div_ceil(100) as u64
}
