//! The slowest single calls, each with everything that happened inside it.

mod find;

use std::fmt;

use luge_format::filter::Glob;
use luge_format::printable;
use serde::Serialize;

use crate::text::{self, duration};
use crate::{Error, Health, SCHEMA, Trace, Values};

/// The slowest calls of some functions. It displays as a tree for each.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Slowest {
    schema: u32,
    /// How long the trace is, and how whole.
    #[serde(flatten)]
    pub health: Health,
    /// The slowest first.
    #[serde(rename = "slowest")]
    pub calls: Vec<SlowCall>,
}

/// One call, or one future from its first poll to its end.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SlowCall {
    /// Its function.
    pub name: String,
    /// Its process.
    pub pid: u32,
    /// When it began, since the trace did.
    pub start_ns: u64,
    /// How long it took.
    pub duration_ns: u64,
    /// Whether it is a future.
    #[serde(rename = "async")]
    pub is_async: bool,
    /// Whether it is a future that was dropped before it completed.
    #[serde(rename = "cancelled")]
    pub is_cancelled: bool,
    /// Its recorded arguments.
    pub args: Values,
    /// Its recorded results.
    pub results: Values,
    /// Itself, or each of its stored polls, followed by the stored calls inside, in order.
    #[serde(rename = "calls")]
    pub rows: Vec<CallRow>,
}

/// One call or poll within a [`SlowCall`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CallRow {
    /// How deep inside the slow call it is.
    pub depth: usize,
    /// Its function.
    pub name: String,
    /// Its thread's id.
    pub tid: u32,
    /// Its thread's name.
    pub thread: String,
    /// When it began, since the trace did.
    pub start_ns: u64,
    /// How long it took.
    pub duration_ns: u64,
    /// The part of that outside the rows below it.
    pub self_ns: u64,
    /// Whether the trace holds only a part of it. Then `self_ns` covers only that part.
    #[serde(rename = "partial")]
    pub is_partial: bool,
    /// Its recorded arguments.
    pub args: Values,
    /// Its recorded results.
    pub results: Values,
}

impl Slowest {
    /// The `count` slowest stored calls of the functions that match `glob`.
    ///
    /// # Errors
    /// If no function matches, or the trace's files can no longer be read.
    pub fn of(trace: &Trace, count: usize, glob: &str) -> Result<Self, Error> {
        let glob = Glob::new(glob);
        if !trace.names.traced().any(|name| glob.matches(name)) {
            return Err(Error::NoMatch(glob.explain_miss(trace.names.traced())));
        }
        let is_wanted: Vec<_> =
            trace.names.functions.iter().map(|name| glob.matches(name)).collect();
        let calls = find::slowest(trace, &is_wanted, count)?;
        Ok(Self { schema: SCHEMA, health: trace.health().clone(), calls })
    }
}

impl SlowCall {
    /// Puts polls, which were found thread by thread, in order of time.
    fn stitch(&mut self) {
        let mut polls: Vec<_> = self.rows.chunk_by(|_, next| next.depth > 0).collect();
        polls.sort_by_key(|poll| poll[0].start_ns);
        self.rows = polls.concat();
        let own = || self.rows.iter().filter(|row| row.depth == 0);
        self.args = own().next().map(|row| row.args.clone()).unwrap_or_default();
        self.results = own().next_back().map(|row| row.results.clone()).unwrap_or_default();
    }
}

fn signature(name: &str, args: &Values, results: &Values) -> String {
    let args = if args.is_empty() { String::new() } else { format!("({args})") };
    let results = if results.is_empty() { String::new() } else { format!(" -> {results}") };
    printable(&format!("{name}{args}{results}"))
}

impl fmt::Display for SlowCall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (took, at) = (duration(self.duration_ns), duration(self.start_ns));
        let (call, end) = (
            signature(&self.name, &self.args, &self.results),
            if self.is_cancelled { ", cancelled" } else { "" },
        );
        writeln!(f, "{took} in {call}{end}, at {at} in process {}", self.pid)?;

        let offset = |ns: u64| format!("+{}", duration(ns.saturating_sub(self.start_ns)));
        let wait = |from: u64, to: u64| {
            let [thread, own] = Default::default();
            let row = vec![
                offset(from),
                duration(to.saturating_sub(from)),
                own,
                thread,
                "[waiting]".into(),
            ];
            (self.is_async && to > from.saturating_add(1)).then_some(row)
        };
        let mut rows = vec![text::heading(&["start", "duration", "self", "thread", "call"])];
        let mut busy_until = self.start_ns;
        for row in &self.rows {
            let mut thread = String::new();
            if row.depth == 0 {
                rows.extend(wait(busy_until, row.start_ns));
                busy_until = row.start_ns.saturating_add(row.duration_ns);
                thread = printable(&format!("{}/{}", row.thread, row.tid));
            }
            let call = signature(&row.name, &row.args, &row.results);
            let partial = if row.is_partial { " [only a part is in the trace]" } else { "" };
            let call = format!("{}{call}{partial}", text::indent(row.depth));
            rows.push(vec![
                offset(row.start_ns),
                duration(row.duration_ns),
                duration(row.self_ns),
                thread,
                call,
            ]);
        }
        rows.extend(wait(busy_until, self.start_ns.saturating_add(self.duration_ns)));
        text::table(f, &rows)
    }
}

impl fmt::Display for Slowest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (place, call) in self.calls.iter().enumerate() {
            write!(f, "{}#{}: {call}", if place == 0 { "" } else { "\n" }, place + 1)?;
        }
        Ok(())
    }
}
