//! Calls, times and percentiles for each function.

mod table;
mod tally;

use std::collections::BTreeMap;

use serde::Serialize;

use self::tally::{Spread, Tally};
use crate::trace::Process;
use crate::{Error, Health, SCHEMA, Trace};

/// What each function cost. It displays as a table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    schema: u32,
    /// How long the trace is, and how whole.
    #[serde(flatten)]
    pub health: Health,
    /// Calls shorter than this are *short*: counted and timed, but not stored. If the trace's
    /// recordings differ, it is the greatest of theirs.
    pub min_duration_ns: u64,
    /// The processes that were recorded, in order of starting.
    pub processes: Vec<ProcessReport>,
    /// The functions that were called, most time in the function itself first.
    pub functions: Vec<FunctionReport>,
}

/// Where a part of a [`Report`] comes from.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ProcessReport {
    /// Its id, as it saw that itself.
    pub pid: u32,
    /// Its host's name.
    pub host: String,
    /// Its program and arguments.
    pub command: Vec<String>,
    /// Its program's GNU build id, in hexadecimal; empty if it has none.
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
            build_id: described.build_id.iter().map(|byte| format!("{byte:02x}")).collect(),
            labels: described.labels.iter().cloned().collect(),
        }
    }
}

/// One function's part of a [`Report`].
///
/// Percentiles rank all calls, to within 1%. One that falls among the short calls is `None`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FunctionReport {
    /// Its path, or the name that the attribute gave it.
    pub name: String,
    /// Finished calls. For an async function, futures that completed or were cancelled.
    pub calls: u64,
    /// How many of those were short.
    pub short_calls: u64,
    /// How many were not short, and yet are not stored: a flight recorder overwrote them, or they
    /// were lost. Unless this is zero, the least, greatest and percentiles are estimates.
    pub missing_calls: u64,
    /// Calls that began and did not finish. No other figure includes them. It is zero for a
    /// partial function, whose calls may have finished unseen.
    pub unfinished: u64,
    /// Whether it was traced for only a part of the recording, which is all that it counts.
    #[serde(rename = "partial")]
    pub is_partial: bool,
    /// Time in its calls or polls, counted once however deep it recursed.
    pub total_ns: u64,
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
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Futures {
    /// How often its futures were polled.
    pub polls: u64,
    /// The sum of their times from first poll to end.
    pub wall_ns: u64,
    /// How many were dropped before they completed.
    pub cancelled: u64,
}

impl Report {
    /// Reports on all of `trace`.
    ///
    /// # Errors
    /// If its files can no longer be read.
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let (tallies, end_ns) = tally::tally(trace)?;
        let reports = trace.names.functions.iter().zip(tallies);
        let mut functions: Vec<_> = reports
            .map(|(name, tally)| FunctionReport::new(name, &tally))
            .filter(|it| it.calls > 0 || it.unfinished > 0 || it.futures.is_some())
            .collect();
        functions.sort_by(|a, b| (b.self_ns, &a.name).cmp(&(a.self_ns, &b.name)));
        let mut health = trace.health().clone();
        health.duration_ns = health.duration_ns.max(end_ns);
        Ok(Self {
            schema: SCHEMA,
            health,
            min_duration_ns: trace.min_duration_ns(),
            processes: trace.processes.iter().map(ProcessReport::new).collect(),
            functions,
        })
    }
}

impl FunctionReport {
    fn new(name: &str, tally: &Tally) -> Self {
        let Tally { calls, polls, ended, spread, .. } = tally;
        let (short, long) =
            (calls.short.saturating_add(ended.short), calls.long.saturating_add(ended.long));
        let moved = tally.short_elsewhere.min(long);
        let (short, long) = (short.saturating_add(moved), long - moved);
        let spread = spread.as_ref().filter(|_| long > 0);
        let percentile = |percent| {
            let among_long = rank(short.saturating_add(long), percent)
                .checked_sub(short)
                .filter(|&it| it > 0)?;
            Some(spread?.at(among_long, long))
        };
        let unfinished = tally.unfinished.saturating_add(tally.begun.saturating_sub(ended.count()));
        let is_async = polls.count() > 0 || tally.begun > 0 || ended.count() > 0;
        Self {
            name: name.into(),
            calls: short.saturating_add(long),
            short_calls: short,
            is_partial: tally.is_partial,
            missing_calls: long.saturating_sub(spread.map_or(0, |it| it.histogram.len())),
            unfinished: if tally.is_partial { 0 } else { unfinished },
            total_ns: calls.total_ns.saturating_add(polls.total_ns),
            self_ns: calls.self_ns.saturating_add(polls.self_ns),
            min_ns: spread.filter(|_| short == 0).map(|it| it.min_ns),
            p50_ns: percentile(50),
            p90_ns: percentile(90),
            p99_ns: percentile(99),
            max_ns: spread.map(|it| it.max_ns),
            futures: is_async.then(|| Futures {
                polls: polls.count(),
                wall_ns: ended.total_ns,
                cancelled: tally.cancelled,
            }),
        }
    }
}

/// The place, from 1, of the call that `percent` of `calls` do not exceed.
fn rank(calls: u64, percent: u8) -> u64 {
    (u128::from(calls) * u128::from(percent)).div_ceil(100) as u64
}

impl Spread {
    /// The duration of call number `rank` of `calls`, of which these may be a sample.
    fn at(&self, rank: u64, calls: u64) -> u64 {
        let Self { histogram, min_ns, max_ns } = self;
        let rank = (u128::from(rank) * u128::from(histogram.len())).div_ceil(calls.into()) as u64;
        let bucket = histogram.value_at_quantile((rank as f64 - 0.5) / histogram.len() as f64);
        match rank {
            _ if rank == histogram.len() => *max_ns,
            1 => *min_ns,
            _ => histogram.median_equivalent(bucket).clamp(*min_ns, *max_ns),
        }
    }
}
