//! A row for each call, as CSV and Parquet hold them.

use super::tracks::Clock;
use crate::replay::{Call, Entry, Pass, Visitor};
use crate::trace::{Process, Thread};
use crate::{Error, Trace, Values};

/// A call's id has its number on its thread in this many low bits, and the thread's number above.
const NUMBER_BITS: u32 = 36;

/// A call, or one poll of a future.
pub struct Row {
    pub id: u64,
    pub parent_id: Option<u64>,
    pub depth: u32,
    pub function: usize,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub self_ns: u64,
    pub is_partial: bool,
    /// Whether the call is a poll, of a function with the attribute or with the compiler's sleds.
    pub is_poll: bool,
    /// Names the future, alike in all of its polls.
    pub future: Option<String>,
    /// JSON objects, unless they would be empty.
    pub args: Option<String>,
    pub results: Option<String>,
}

pub trait RowSink {
    /// The rows that follow are of this thread.
    fn begin_thread(&mut self, process: &Process, thread: &Thread);
    fn add(&mut self, row: Row);
    /// Writes what is pending, if that is much.
    fn drain(&mut self) -> Result<(), Error>;
}

struct Rows<'a, S> {
    sink: &'a mut S,
    process: &'a Process,
    clock: Clock<'a>,
    first_id: u64,
    open: Vec<OpenRow>,
}

struct OpenRow {
    id: u64,
    start_ns: u64,
    in_callees_ns: u64,
}

fn json(values: &Values) -> Option<String> {
    (!values.is_empty()).then(|| serde_json::to_string(values).unwrap_or_default())
}

impl<S: RowSink> Visitor for Rows<'_, S> {
    type CallState = ();
    const WANTS_VALUES: bool = true;

    fn enter(&mut self, entry: &Entry, _: Option<()>) {
        let (id, start_ns) = (self.first_id + entry.number, self.clock.ns(entry.seen_from));
        self.open.push(OpenRow { id, start_ns, in_callees_ns: 0 });
    }

    fn leave(&mut self, call: &Call, (): ()) {
        let Some(OpenRow { id, start_ns, in_callees_ns }) = self.open.pop() else { return };
        let duration_ns = self.clock.ns(call.end) - start_ns;
        let parent_id = self.open.last_mut().map(|caller| {
            caller.in_callees_ns += duration_ns;
            caller.id
        });
        self.sink.add(Row {
            id,
            parent_id,
            depth: self.open.len() as u32,
            function: call.symbol.function,
            start_ns,
            duration_ns,
            self_ns: duration_ns - in_callees_ns,
            is_partial: call.is_partial(),
            is_poll: call.symbol.is_async || call.symbol.counts_polls,
            future: call
                .poll
                .map(|(it, _)| format!("{}@{:#x}", self.process.time_ns(it.born), it.address)),
            args: json(&call.arguments()),
            results: json(&call.results()),
        });
    }

    fn check(&mut self) -> Result<(), Error> {
        self.sink.drain()
    }
}

/// A callee's row comes before its caller's.
pub fn write(trace: &Trace, sink: &mut impl RowSink) -> Result<(), Error> {
    let pass = Pass::over(trace);
    for (process, thread) in trace.threads() {
        sink.begin_thread(process, thread);
        let first_id = (u64::from(thread.number) << NUMBER_BITS) & i64::MAX as u64;
        let mut rows =
            Rows { sink, process, clock: Clock::of(process), first_id, open: Vec::new() };
        pass.selected_calls(process, thread, &mut rows)?;
    }
    Ok(())
}
