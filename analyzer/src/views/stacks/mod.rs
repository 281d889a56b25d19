//! The calls that were still open on each thread, and the futures that were pending.

mod futures;

use std::fmt;

pub use futures::PendingFuture;
use luge_format::Ticks;
use serde::Serialize;

use crate::replay::{Call, Ending, Entry, Pass, Visitor};
use crate::table::{Table, write_line};
use crate::trace::{Process, Thread};
use crate::{Definition, Error, Health, SCHEMA, Trace, Values, text};

/// What each thread was in at the end of a trace, or of its window. It displays as a table for each.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Stacks {
    schema: u32,
    /// How long the trace is, and how whole.
    #[serde(flatten)]
    pub health: Health,
    /// The threads that were in any call, or crashed.
    pub threads: Vec<ThreadStack>,
    /// The futures that were pending, process by process. Each comes before those that it awaits.
    pub futures: Vec<PendingFuture>,
}

/// One thread of [`Stacks`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ThreadStack {
    /// The host of the thread's process.
    pub host: String,
    /// The id of the thread's process.
    pub pid: u32,
    /// The thread's id.
    pub tid: u32,
    /// The thread's name.
    pub thread: String,
    /// When the thread had this stack, since the trace began.
    pub at_ns: u64,
    /// The same since the Unix epoch; `None` if the trace does not say.
    pub at_wall_ns: Option<u64>,
    /// The crash or panic that the thread had then, if any.
    pub incident: Option<String>,
    /// How many calls are open outside those listed, of functions that the trace does not name.
    pub unlisted_calls: u64,
    /// Outermost first.
    pub calls: Vec<OpenCall>,
}

/// One call of a [`ThreadStack`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OpenCall {
    /// The name of the call's function.
    pub name: String,
    /// Where the function was written, and whether its calls are polls.
    #[serde(flatten)]
    pub definition: Definition,
    /// When the call began, since the trace did.
    pub start_ns: u64,
    /// For how long the call had been open.
    pub open_ns: u64,
    /// Whether the function was unpatched for a time, so that the call may have returned unseen.
    #[serde(rename = "uncertain")]
    pub is_uncertain: bool,
    /// Whether the call was counted without the clock, so that it began at an unknown time before `start_ns`.
    #[serde(rename = "start_unknown")]
    pub is_start_unknown: bool,
    /// The call's recorded arguments.
    pub args: Values,
}

struct OpenCallFinder<'a> {
    trace: &'a Trace,
    process: &'a Process,
    until: Ticks,
    is_at_end: bool,
    unlisted_calls: u64,
    calls: Vec<OpenCall>,
}

impl Visitor for OpenCallFinder<'_> {
    type CallState = ();
    const WANTS_VALUES: bool = true;
    const WANTS_SELF_TIME: bool = false;

    fn enter(&mut self, _: &Entry, _: Option<()>) {}

    fn leave(&mut self, call: &Call, (): ()) {
        let is_open =
            matches!(call.ending, Ending::Open | Ending::Unknown) || call.end >= self.until;
        if !is_open
            || call.seen_from >= self.until
            || !self.trace.filter.takes_function(call.symbol.function)
        {
            return;
        }
        self.calls.push(OpenCall {
            name: self.trace.names().functions[call.symbol.function].clone(),
            definition: self.trace.definition(call.symbol.function).clone(),
            start_ns: self.process.time_ns(call.start),
            open_ns: 0,
            is_uncertain: call.ending == Ending::Unknown,
            is_start_unknown: call.is_late,
            args: call.arguments(),
        });
    }

    fn unlisted_at_end(&mut self, calls: u32) {
        self.unlisted_calls = if self.is_at_end { calls.into() } else { 0 };
    }
}

fn stack(
    trace: &Trace,
    pass: &Pass,
    process: &Process,
    thread: &Thread,
) -> Result<ThreadStack, Error> {
    // A panic has unwound by the time of the dump, and a signal that follows it tells less.
    let is_at_end = trace.filter.window_ns.end == u64::MAX;
    let incident = process.incidents.iter().find(|it| it.tid == thread.tid && is_at_end);
    let after_incident = incident.map(|incident| Ticks(incident.time.0.saturating_add(1)));
    let until = after_incident.unwrap_or_else(|| process.moment(trace.filter.window_ns.end));
    let is_at_end = is_at_end && incident.is_none_or(|it| !it.text.contains("panicked"));
    let mut finder =
        OpenCallFinder { trace, process, until, is_at_end, unlisted_calls: 0, calls: Vec::new() };
    let end = pass.every_call(process, thread, &mut finder)?;
    let at_ns = process.time_ns(incident.map_or(end, |it| it.time)).min(trace.filter.window_ns.end);
    let OpenCallFinder { unlisted_calls, mut calls, .. } = finder;
    calls.reverse();
    calls.iter_mut().for_each(|call| call.open_ns = at_ns.saturating_sub(call.start_ns));
    calls.retain(|call| {
        trace.filter.duration_ns.contains(&call.open_ns) && at_ns >= trace.filter.window_ns.start
    });
    let (host, pid) = (process.described.host.clone(), process.pid);
    Ok(ThreadStack {
        host,
        pid,
        tid: thread.tid,
        thread: thread.name.clone(),
        at_ns,
        at_wall_ns: trace.wall_ns(at_ns),
        incident: incident.map(|it| it.text.clone()),
        unlisted_calls,
        calls,
    })
}

impl Stacks {
    /// The stacks of the threads of `trace`.
    ///
    /// # Errors
    /// If its files can no longer be read.
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let pass = Pass::over(trace);
        let threads = trace.threads().map(|(process, thread)| stack(trace, &pass, process, thread));
        let mut threads = threads.collect::<Result<Vec<_>, _>>()?;
        threads.retain(|it| !it.calls.is_empty() || it.unlisted_calls > 0 || it.incident.is_some());
        let is_at_end = trace.filter.window_ns.end == u64::MAX;
        let mut health =
            if is_at_end { trace.health().clone() } else { trace.health().of_stored_calls() };
        let mut futures = Vec::new();
        if trace.names().symbols().iter().any(|symbol| symbol.is_async) {
            for selected in trace.processes() {
                futures.extend(futures::of_process(&Pass::silent(trace), selected.process)?);
            }
            if !trace.filter.is_by_time() && health.missing_blocks > 0 {
                health.warnings.extend(futures::warning_of_unlisted(trace, &futures)?);
            }
        }
        Ok(Self { schema: SCHEMA, health, threads, futures })
    }
}

impl fmt::Display for Stacks {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.threads.is_empty() && self.futures.is_empty() {
            return write_line(f, "No traced call was open.");
        }
        for (index, stack) in self.threads.iter().enumerate() {
            let ThreadStack { pid, tid, thread, incident, unlisted_calls, calls, .. } = stack;
            f.write_str(if index == 0 { "" } else { "\n" })?;
            let at = text::moment(stack.at_ns, stack.at_wall_ns);
            write_line(f, &format!("Thread {thread}/{tid} of process {pid}, at {at}"))?;
            incident.iter().try_for_each(|text| write_line(f, &text.replace('\n', " ")))?;
            let mut table = Table::new(&["open for", "since", "call"], &["since"]);
            if *unlisted_calls > 0 {
                let outer = format!("[{} outer calls]", text::count(*unlisted_calls));
                table.push([String::new(), String::new(), outer]);
            }
            for (depth, call) in calls.iter().enumerate() {
                let signature = text::signature(&call.name, &call.args, &Values::default());
                let doubt = if call.is_uncertain { " [may have returned]" } else { "" };
                let polls = text::polls(call.definition.counts_polls);
                let name = text::indent(depth) + &signature + polls + doubt;
                let time = |ns| if call.is_start_unknown { "?".into() } else { text::duration(ns) };
                table.push([time(call.open_ns), time(call.start_ns), name]);
            }
            table.write(f)?;
        }
        for (index, of_process) in
            self.futures.chunk_by(|a, b| (a.pid, a.at_ns) == (b.pid, b.at_ns)).enumerate()
        {
            f.write_str(if index + self.threads.len() == 0 { "" } else { "\n" })?;
            futures::write(f, of_process)?;
        }
        Ok(())
    }
}
