//! The Trace Event JSON that Perfetto, Chrome and speedscope show as a timeline.

use std::io::{self, Write};

use serde_json::json;

use super::tracks::{self, Clock, Track, tracks};
use crate::replay::messages::LoggedMessage;
use crate::replay::{Call, EndedFuture, Entry, Pass, Visitor};
use crate::trace::Process;
use crate::{Error, Trace, Values};
use luge_format::stack::MAX_OPEN_CALLS;

/// Nanoseconds, written exactly as the microseconds that the format counts in.
struct Micros(u64);

impl std::fmt::Display for Micros {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

/// A call that has ended, and is yet to be written.
struct EndedCall {
    /// How many entries of the thread came before this call's.
    number: u64,
    function: usize,
    start_ns: u64,
    is_partial: bool,
    counts_polls: bool,
    values: Values,
}

/// Writes one thread's calls. The format does not say which call is inside which: viewers go by times,
/// and where those are equal, by the order in the file. A window, a gap or a panic gives a caller and its
/// callee the same times. So the calls that end at one moment are held back, and written callers first.
struct ThreadWriter<'a, W> {
    out: &'a mut W,
    /// Each function's name, as JSON.
    names: &'a [String],
    process: &'a Process,
    clock: Clock<'a>,
    /// The fields that name the process and thread.
    ids: String,
    /// When the thread's first call began.
    first_ns: Option<u64>,
    /// The calls that ended at `end_ns`.
    ended: Vec<EndedCall>,
    end_ns: u64,
    /// Whether a call also began then.
    is_start_at_end: bool,
    result: io::Result<()>,
}

/// The duration, in microseconds, that leads exactly to `end_ns` in floating point.
///
/// speedscope subtracts the thread's first time from a call's start, and adds the duration. If rounding
/// puts that end after the caller's end or the next call's start, the caller is never closed, and all later
/// calls appear inside it. The result differs from the true duration by far less than a nanosecond.
fn duration_without_drift(first_ns: u64, start_ns: u64, end_ns: u64) -> f64 {
    let micros = |ns: u64| ns as f64 / 1000.0;
    let (start, end) = (micros(start_ns) - micros(first_ns), micros(end_ns) - micros(first_ns));
    let duration = micros(end_ns - start_ns);
    if start + duration == end { duration } else { end - start }
}

impl<W: Write> ThreadWriter<'_, W> {
    /// Writes the calls that were held back. `is_followed` says whether the thread has later calls.
    fn write_ended(&mut self, is_followed: bool) {
        let mut ended = std::mem::take(&mut self.ended);
        ended.sort_unstable_by_key(|call| call.number);
        let has_tie = is_followed && (self.is_start_at_end || ended.len() > 1);
        for call in ended.drain(..) {
            if self.result.is_ok() {
                self.result = self.write_call(&call, has_tie);
            }
        }
        self.ended = ended;
    }

    /// With `has_tie`, another call begins or ends just when this one ends, and more calls follow.
    fn write_call(&mut self, call: &EndedCall, has_tie: bool) -> io::Result<()> {
        let EndedCall { function, start_ns, is_partial, counts_polls, ref values, .. } = *call;
        let (name, ids, start) = (&self.names[function], &self.ids, Micros(start_ns));
        write!(self.out, ",\n{{\"ph\":\"X\",\"name\":{name},{ids},\"ts\":{start},\"dur\":")?;
        if has_tie {
            let first_ns = self.first_ns.unwrap_or(0);
            write!(self.out, "{:?}", duration_without_drift(first_ns, start_ns, self.end_ns))?;
        } else {
            write!(self.out, "{}", Micros(self.end_ns - start_ns))?;
        }
        self.out.write_all(match (is_partial, counts_polls) {
            (true, true) => b",\"cat\":\"partial,poll\"",
            (true, false) => b",\"cat\":\"partial\"",
            (false, true) => b",\"cat\":\"poll\"",
            (false, false) => b"",
        })?;
        if !values.is_empty() {
            self.out.write_all(b",\"args\":")?;
            serde_json::to_writer(&mut *self.out, values)?;
        }
        self.out.write_all(b"}")
    }

    fn write_future(&mut self, future: &EndedFuture) -> io::Result<()> {
        let (name, ids) = (&self.names[future.symbol.function], &self.ids);
        let id =
            format!("{:x}.{:x}.{:x}", self.process.recording, future.id.address, future.id.born.0);
        let outcome = json!({ "cancelled": future.is_cancelled });
        for (phase, time, args) in
            [('b', future.seen_from, outcome), ('e', future.end.max(future.seen_from), json!({}))]
        {
            let time = Micros(self.process.time_ns(time));
            write!(self.out, ",\n{{\"ph\":\"{phase}\",\"cat\":\"future\",\"id\":\"{id}\",")?;
            write!(self.out, "\"name\":{name},{ids},\"ts\":{time},\"args\":{args}}}")?;
        }
        Ok(())
    }
}

impl<W: Write> Visitor for ThreadWriter<'_, W> {
    /// The call's start, in nanoseconds.
    type CallState = u64;
    const WANTS_VALUES: bool = true;

    fn enter(&mut self, entry: &Entry, _: Option<u64>) -> u64 {
        let start_ns = self.clock.ns(entry.seen_from);
        self.first_ns.get_or_insert(start_ns);
        self.is_start_at_end |= start_ns == self.end_ns;
        start_ns
    }

    fn leave(&mut self, call: &Call, start_ns: u64) {
        let end_ns = self.clock.ns(call.end);
        // Only a clock that stands still ends more calls at one moment than can be open.
        if end_ns != self.end_ns || self.ended.len() > MAX_OPEN_CALLS {
            self.write_ended(true);
            (self.end_ns, self.is_start_at_end) = (end_ns, false);
        }
        self.ended.push(EndedCall {
            number: call.number,
            function: call.symbol.function,
            start_ns,
            is_partial: call.is_partial(),
            counts_polls: call.symbol.counts_polls,
            values: call.all_values(),
        });
    }

    fn future_ended(&mut self, future: &EndedFuture) {
        if self.result.is_ok() {
            self.result = self.write_future(future);
        }
    }

    fn check(&mut self) -> Result<(), Error> {
        Ok(std::mem::replace(&mut self.result, Ok(()))?)
    }
}

fn write_message(
    out: &mut impl Write,
    track: &Track,
    found: LoggedMessage,
    ns: u64,
) -> io::Result<()> {
    let (phase, name, args) = match found.sample() {
        // JSON has no number for an infinity or NaN.
        Some(it) if !it.value.real().is_finite() => return Ok(()),
        Some(it) => {
            let value = it.value.whole().map_or(json!(it.value.real()), |it| json!(it));
            let key = if it.unit.is_empty() { "value" } else { it.unit };
            ('C', json!(it.name), json!({ key: value }))
        }
        None => ('i', json!(found.text()), json!({ "level": found.level_name() })),
    };
    let (&Track { pid, tid, .. }, channel, time) = (track, json!(found.channel), Micros(ns));
    write!(out, ",\n{{\"ph\":\"{phase}\",\"cat\":{channel},\"name\":{name},")?;
    write!(out, "\"pid\":{pid},\"tid\":{tid},\"ts\":{time},\"args\":{args}}}")
}

/// Writes every stored call and poll with its values, each future on a track of its own, and the messages
/// and counters.
///
/// # Errors
/// If `out` fails, or the trace's files can no longer be read.
pub fn chrome(trace: &Trace, mut out: impl Write) -> Result<(), Error> {
    let names: Vec<_> =
        trace.names().functions.iter().map(|name| json!(name).to_string()).collect();
    let label = |what, pid, tid, name: &str| json!({"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": name}});
    let (pass, health, tracks) = (Pass::over(trace), json!(tracks::health(trace)), tracks(trace));
    write!(out, "{{\"displayTimeUnit\":\"ns\",\"otherData\":{health},\"traceEvents\":[")?;
    for (index, &Track { process, thread, pid, tid, is_first_of_process }) in
        tracks.iter().enumerate()
    {
        let comma = if index == 0 { "" } else { "," };
        write!(out, "{comma}\n{}", label("thread_name", pid, tid, &thread.name))?;
        if is_first_of_process {
            write!(out, ",\n{}", label("process_name", pid, pid, process.program()))?;
        }
        let (ids, clock) = (format!("\"pid\":{pid},\"tid\":{tid}"), Clock::of(process));
        let mut writer = ThreadWriter {
            out: &mut out,
            names: &names,
            process,
            clock,
            ids,
            first_ns: None,
            ended: Vec::new(),
            end_ns: 0,
            is_start_at_end: false,
            result: Ok(()),
        };
        pass.selected_calls(process, thread, &mut writer)?;
        writer.write_ended(false);
        writer.check()?;
    }
    tracks::messages(trace, &tracks, |track, found, ns| {
        Ok(write_message(&mut out, track, found, ns)?)
    })?;
    out.write_all(b"\n]}\n")?;
    Ok(out.flush()?)
}
