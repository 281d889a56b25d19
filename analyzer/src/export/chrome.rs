//! The Trace Event JSON that Perfetto, Chrome and speedscope show as a timeline.

use std::io::{self, Write};

use luge_format::Ticks;
use serde_json::json;

use crate::replay::{Call, Fate, Life, Visitor, replay};
use crate::trace::{Process, Symbol};
use crate::{Error, Trace, Values};

/// Nanoseconds, written exactly as the microseconds that the format counts in.
struct Micros(u64);

impl std::fmt::Display for Micros {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

struct Events<'a, W> {
    out: &'a mut W,
    /// Each function's name, as JSON.
    names: &'a [String],
    process: &'a Process,
    /// The fields that name the process and thread.
    place: String,
    result: io::Result<()>,
}

impl<W: Write> Events<'_, W> {
    fn write_call(&mut self, call: &Call) -> io::Result<()> {
        // Both ends are rounded alike, so that a callee never sticks out of its caller.
        let (start, end) = (self.process.time_ns(call.seen_from), self.process.time_ns(call.end));
        let (name, place) = (&self.names[call.symbol.function], &self.place);
        let (start, duration) = (Micros(start), Micros(end.saturating_sub(start)));
        write!(
            self.out,
            ",\n{{\"ph\":\"X\",\"name\":{name},{place},\"ts\":{start},\"dur\":{duration}"
        )?;
        if call.fate != Fate::Finished || call.seen_from != call.start {
            self.out.write_all(b",\"cat\":\"partial\"")?;
        }
        let Values(mut values) = call.arguments();
        for (name, value) in call.results().0 {
            let is_taken = values.iter().any(|(known, _)| *known == name);
            values.push((if is_taken { format!("ret.{name}") } else { name }, value));
        }
        if !values.is_empty() {
            self.out.write_all(b",\"args\":")?;
            serde_json::to_writer(&mut *self.out, &Values(values))?;
        }
        self.out.write_all(b"}")
    }

    fn write_life(&mut self, life: &Life) -> io::Result<()> {
        let (name, place) = (&self.names[life.symbol.function], &self.place);
        let id = format!("{:x}.{:x}.{:x}", self.process.pid, life.id.address, life.id.born.0);
        let outcome = json!({ "cancelled": life.is_cancelled });
        for (phase, time, args) in [('b', life.id.born, outcome), ('e', life.end, json!({}))] {
            let time = Micros(self.process.time_ns(time));
            write!(self.out, ",\n{{\"ph\":\"{phase}\",\"cat\":\"future\",\"id\":\"{id}\",")?;
            write!(self.out, "\"name\":{name},{place},\"ts\":{time},\"args\":{args}}}")?;
        }
        Ok(())
    }
}

impl<W: Write> Visitor for Events<'_, W> {
    type Mark = ();
    const WANTS_VALUES: bool = true;

    fn enter(&mut self, _: &Symbol, _: Ticks, _: Option<()>) {}

    fn leave(&mut self, call: &Call, (): ()) {
        if self.result.is_ok() {
            self.result = self.write_call(call);
        }
    }

    fn future_ended(&mut self, life: &Life) {
        if self.result.is_ok() {
            self.result = self.write_life(life);
        }
    }
}

/// Writes every stored call and poll with its values, and each future's life on a track of its own.
///
/// # Errors
/// If `out` fails, or the trace's files can no longer be read.
pub fn chrome(trace: &Trace, mut out: impl Write) -> Result<(), Error> {
    let names: Vec<_> = trace.names.functions.iter().map(|name| json!(name).to_string()).collect();
    let label = |what, pid, tid, name: &str| json!({"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": name}});
    out.write_all(b"{\"displayTimeUnit\":\"ns\",\"traceEvents\":[")?;
    for (index, process) in trace.processes.iter().enumerate() {
        let (pid, comma) = (process.pid, if index == 0 { "" } else { "," });
        write!(out, "{comma}\n{}", label("process_name", pid, pid, process.program()))?;
        for thread in process.threads.iter().filter(|thread| !thread.blocks.is_empty()) {
            write!(out, ",\n{}", label("thread_name", pid, thread.tid, &thread.name))?;
            let place = format!("\"pid\":{pid},\"tid\":{}", thread.tid);
            let mut events =
                Events { out: &mut out, names: &names, process, place, result: Ok(()) };
            replay(trace, process, thread, &mut events)?;
            events.result?;
        }
    }
    out.write_all(b"\n]}\n")?;
    Ok(out.flush()?)
}
