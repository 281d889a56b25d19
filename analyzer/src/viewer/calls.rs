//! Single calls: lists of the slowest, and all that is known of one.

use std::time::Duration;

use luge_format::{Ticks, printable};
use serde::Serialize;

use super::question::CallId;
use super::timeline::Timeline;
use crate::replay::{Call, Entry, Pass, Visitor};
use crate::trace::{CallFilter, Thread};
use crate::views::slowest::{Detail, Search};
use crate::{Clock, Error, Message, Selection, SlowCall, Slowest, Trace, Wait, text};

const LISTED_CALLS: usize = 50;
/// The page of the slowest calls has so many of each of so many functions.
const SLOWEST_OF_EACH: usize = 3;
const SLOWEST_FUNCTIONS: usize = 30;
const ROWS_OF_ONE_CALL: usize = 500;
const ROWS_OF_SLOWEST: usize = 10_000;
const MOST_WAITS: usize = 200;
/// Each byte of events takes some ten in memory while waits are explained.
const EXPLAINED_BYTES: u64 = 16 << 20;
/// A cause may lie in a future that began this long before the one that waited.
const EARLIER_NS: u64 = 2_000_000_000;

#[derive(Serialize)]
pub struct Calls {
    pub calls: Vec<ShownCall>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct ShownCall {
    pub function: usize,
    start_ns: u64,
    duration_ns: u64,
    pid: u32,
    /// When the call began, as `--since` takes it.
    began: String,
    /// The arguments and results, in words.
    values: String,
    is_future: bool,
    is_cancelled: bool,
    critical_path: Option<String>,
    /// The call itself or its polls, each followed by the calls inside.
    rows: Vec<Row>,
    waits: Vec<ShownWait>,
    /// What the rows and the waits leave out.
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Row {
    depth: usize,
    function: usize,
    /// The call with its values and marks.
    text: String,
    /// The label of the thread.
    thread: String,
    start_ns: u64,
    duration_ns: u64,
    self_ns: u64,
    cpu_ns: Option<u64>,
    is_partial: bool,
    messages: Vec<Message>,
}

#[derive(Serialize)]
struct ShownWait {
    start_ns: u64,
    duration_ns: u64,
    not_ready_ns: Option<u64>,
    /// Where the future was suspended.
    place: String,
    /// What `tree --slowest` says of the wait, with the depth of each line.
    lines: Vec<(usize, String)>,
    /// The wake that ended the wait, and then those that its party had waited for.
    wakes: Vec<Wake>,
}

#[derive(Serialize)]
struct Wake {
    time_ns: u64,
    /// The label of the waking thread.
    thread: String,
    who: String,
}

impl ShownWait {
    fn new(wait: &Wait) -> Self {
        let chain = std::iter::successors(Some(wait), |it| it.woken_by.as_ref()?.waited.first());
        let wake = |wait: &Wait| {
            let (waker, time_ns) = (wait.woken_by.as_ref()?, wait.start_ns + wait.not_ready_ns?);
            Some(Wake { time_ns, thread: waker.thread.clone(), who: printable(&waker.who()) })
        };
        Self {
            start_ns: wait.start_ns,
            duration_ns: wait.duration_ns,
            not_ready_ns: wait.not_ready_ns,
            place: wait.places(),
            lines: wait.lines(),
            wakes: chain.map_while(wake).collect(),
        }
    }
}

/// What the details of `call` leave out.
fn omissions(call: &SlowCall) -> Vec<String> {
    let polls = call.rows.iter().filter(|row| row.depth == 0).count();
    let later = format!("Later calls that are not listed: {}.", text::count(call.omitted_calls));
    let waits = format!("Only the {MOST_WAITS} longest waits are listed.");
    let notes = [
        (true, "Here `self` includes callees that are not stored, and luge's own cost."),
        (call.omitted_calls > 0, &later),
        (call.omits_messages, "Some messages are not listed."),
        (call.waits.len() > MOST_WAITS, &waits),
        (
            polls > 1 && call.waits.is_empty(),
            "Its waits are not explained here; try `luge tree --slowest`.",
        ),
    ];
    notes.into_iter().filter(|&(applies, _)| applies).map(|(_, note)| note.into()).collect()
}

impl ShownCall {
    fn new(trace: &Trace, mut call: SlowCall) -> Self {
        let index = |name: &str| trace.names().index_of(name).unwrap_or_default();
        let notes = omissions(&call);
        call.waits.sort_by_key(|wait| std::cmp::Reverse(wait.duration_ns));
        call.waits.truncate(MOST_WAITS);
        call.waits.sort_by_key(|wait| wait.start_ns);
        let rows = call.rows.into_iter().map(|row| Row {
            depth: row.depth,
            function: index(&row.name),
            text: printable(&row.call()),
            start_ns: row.start_ns,
            duration_ns: row.duration_ns,
            self_ns: row.self_ns,
            cpu_ns: row.cpu_ns,
            is_partial: row.is_partial,
            thread: Thread::label_of(&row.thread, row.tid),
            messages: row.messages,
        });
        Self {
            function: index(&call.name),
            start_ns: call.start_ns,
            duration_ns: call.duration_ns,
            pid: call.pid,
            began: text::moment(call.start_ns, call.start_wall_ns),
            values: text::signature("", &call.args, &call.results),
            is_future: call.is_async,
            is_cancelled: call.is_cancelled,
            critical_path: call.critical_path,
            rows: rows.collect(),
            notes,
            waits: call.waits.iter().map(ShownWait::new).collect(),
        }
    }
}

/// Single calls are ranked by elapsed time, as their histograms are.
fn by_elapsed_time(trace: &Trace) -> Trace {
    trace.with_filter(CallFilter { clock: Some(Clock::Wall), ..trace.filter.clone() })
}

fn search(trace: &Trace, search: &Search, detail: Detail) -> Result<Calls, Error> {
    let trace = &by_elapsed_time(trace);
    let Slowest { calls, health, .. } = Slowest::of_search(trace, search, detail)?;
    let calls = calls.into_iter().map(|call| ShownCall::new(trace, call)).collect();
    Ok(Calls { calls, warnings: health.warnings })
}

fn only(trace: &Trace, function: usize) -> Vec<bool> {
    (0..trace.names().functions.len()).map(|it| it == function).collect()
}

/// The slowest calls of `function`, with their values and nothing of what is inside them.
pub fn list(trace: &Trace, function: usize, lasting_ns: Option<[u64; 2]>) -> Result<Calls, Error> {
    let [least, beyond] = lasting_ns.unwrap_or([0, u64::MAX]).map(Duration::from_nanos);
    let most = beyond.saturating_sub(Duration::from_nanos(1));
    let trace = &trace.select(&Selection::default().min_duration(least).max_duration(most))?;
    let (is_wanted, detail) = (only(trace, function), Detail { rows: 0, explained_bytes: 0 });
    let mut found = search(trace, &Search::new(&is_wanted, LISTED_CALLS), detail)?;
    found.calls.iter_mut().for_each(|call| call.rows.truncate(1));
    Ok(found)
}

/// The slowest few calls of each of the functions that have the slowest, in full.
pub fn slowest(trace: &Trace) -> Result<Calls, Error> {
    let all = vec![true; trace.names().functions.len()];
    let longest = Search { is_per_function: true, ..Search::new(&all, 1) };
    let mut is_wanted = vec![false; all.len()];
    for function in
        Slowest::functions(&by_elapsed_time(trace), &longest)?.into_iter().take(SLOWEST_FUNCTIONS)
    {
        is_wanted[function] = true;
    }
    let of_each = Search { is_per_function: true, ..Search::new(&is_wanted, SLOWEST_OF_EACH) };
    search(trace, &of_each, Detail { rows: ROWS_OF_SLOWEST, explained_bytes: EXPLAINED_BYTES })
}

/// Finds when the future of one poll was first polled.
struct BirthFinder {
    function: usize,
    start: std::ops::Range<Ticks>,
    born: Option<Ticks>,
}

impl Visitor for BirthFinder {
    type CallState = ();

    fn enter(&mut self, _: &Entry, _: Option<()>) {}

    fn leave(&mut self, call: &Call, (): ()) {
        if call.symbol.function == self.function && self.start.contains(&call.start) {
            self.born = self.born.or(call.poll.map(|(future, _)| future.born));
        }
    }
}

/// The future that `poll` belongs to, if it is a poll and that future has ended in the trace.
fn future_of(trace: &Trace, poll: CallId, timeline: &Timeline) -> Result<Option<CallId>, Error> {
    let ending = trace.near(poll.end_ns..poll.end_ns.saturating_add(1));
    for (process, thread) in trace.threads() {
        let start = process.moments(&(poll.start_ns..poll.start_ns.saturating_add(1)));
        let mut finder = BirthFinder { function: poll.function, start, born: None };
        Pass::silent(&ending).every_call(process, thread, &mut finder)?;
        if let Some(born) = finder.born {
            return Ok(timeline.future(poll.function, process.time_ns(born)));
        }
    }
    Ok(None)
}

/// All that is known of a call or a future. A poll stands for its future, if that has ended.
pub fn detail(trace: &Trace, asked: CallId, timeline: &Timeline) -> Result<ShownCall, Error> {
    let is_async =
        trace.names().symbols().iter().any(|it| it.function == asked.function && it.is_async);
    let future = if is_async { future_of(trace, asked, timeline)? } else { None };
    let (CallId { function, start_ns, end_ns }, is_wanted) =
        (future.unwrap_or(asked), only(trace, asked.function));
    let earlier_ns = if is_async { EARLIER_NS } else { 0 };
    // Rounding may set an end a nanosecond off.
    let read_ns = start_ns.saturating_sub(earlier_ns)..end_ns.saturating_add(2);
    let trace = &trace.with_filter(CallFilter::default()).near(read_ns);
    let wanted = Search { start_ns: Some(start_ns), ..Search::new(&is_wanted, 1) };
    let detail = Detail { rows: ROWS_OF_ONE_CALL, explained_bytes: EXPLAINED_BYTES };
    let mut found = search(trace, &wanted, detail)?.calls.pop();
    if found.is_none() && is_async {
        found = search(trace, &Search { is_of_polls: true, ..wanted }, detail)?.calls.pop();
    }
    found.ok_or_else(|| {
        let name = &trace.names().functions[function];
        Error::NoMatch(format!("the trace does not hold the end of this call of `{name}`"))
    })
}
