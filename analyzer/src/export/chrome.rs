//! The Trace Event JSON that Perfetto, Chrome and speedscope show as a timeline.

use std::io::{self, Write};

use serde_json::json;

use super::tracks::{self, Clock, Track, tracks};
use crate::log::merge::Found;
use crate::replay::{Call, Entry, Life, Pass, Visitor};
use crate::trace::Process;
use crate::{Error, Trace};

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
    clock: Clock<'a>,
    /// The fields that name the process and thread.
    place: String,
    result: io::Result<()>,
}

impl<W: Write> Events<'_, W> {
    fn write_call(&mut self, call: &Call, start: u64) -> io::Result<()> {
        let end = self.clock.ns(call.end);
        let (name, place) = (&self.names[call.symbol.function], &self.place);
        let (start, duration) = (Micros(start), Micros(end - start));
        write!(
            self.out,
            ",\n{{\"ph\":\"X\",\"name\":{name},{place},\"ts\":{start},\"dur\":{duration}"
        )?;
        if call.is_partial() {
            self.out.write_all(b",\"cat\":\"partial\"")?;
        }
        let values = call.all_values();
        if !values.is_empty() {
            self.out.write_all(b",\"args\":")?;
            serde_json::to_writer(&mut *self.out, &values)?;
        }
        self.out.write_all(b"}")
    }

    fn write_life(&mut self, life: &Life) -> io::Result<()> {
        let (name, place) = (&self.names[life.symbol.function], &self.place);
        let id = format!("{:x}.{:x}.{:x}", self.process.recording, life.id.address, life.id.born.0);
        let outcome = json!({ "cancelled": life.is_cancelled });
        for (phase, time, args) in
            [('b', life.seen_from, outcome), ('e', life.end.max(life.seen_from), json!({}))]
        {
            let time = Micros(self.process.time_ns(time));
            write!(self.out, ",\n{{\"ph\":\"{phase}\",\"cat\":\"future\",\"id\":\"{id}\",")?;
            write!(self.out, "\"name\":{name},{place},\"ts\":{time},\"args\":{args}}}")?;
        }
        Ok(())
    }
}

impl<W: Write> Visitor for Events<'_, W> {
    /// Its start.
    type Mark = u64;
    const WANTS_VALUES: bool = true;

    fn enter(&mut self, entry: &Entry, _: Option<u64>) -> u64 {
        self.clock.ns(entry.seen_from)
    }

    fn leave(&mut self, call: &Call, start_ns: u64) {
        if self.result.is_ok() {
            self.result = self.write_call(call, start_ns);
        }
    }

    fn future_ended(&mut self, life: &Life) {
        if self.result.is_ok() {
            self.result = self.write_life(life);
        }
    }

    fn check(&mut self) -> Result<(), Error> {
        Ok(std::mem::replace(&mut self.result, Ok(()))?)
    }
}

fn write_message(out: &mut impl Write, track: &Track, found: Found, ns: u64) -> io::Result<()> {
    let (phase, name, args) = match found.sample() {
        // JSON has no number for these.
        Some(it) if !it.value.real().is_finite() => return Ok(()),
        Some(it) => {
            let value = it.value.whole().map_or(json!(it.value.real()), |it| json!(it));
            (
                'C',
                json!(it.name),
                json!({ if it.unit.is_empty() { "value" } else { it.unit }: value }),
            )
        }
        None => ('i', json!(found.text()), json!({ "level": found.level_name() })),
    };
    let (&Track { pid, tid, .. }, channel, time) = (track, json!(found.channel), Micros(ns));
    write!(out, ",\n{{\"ph\":\"{phase}\",\"cat\":{channel},\"name\":{name},")?;
    write!(out, "\"pid\":{pid},\"tid\":{tid},\"ts\":{time},\"args\":{args}}}")
}

/// Writes every stored call and poll with its values, each future's life on a track of its own,
/// and the messages and counters.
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
        write!(
            out,
            "{}\n{}",
            if index == 0 { "" } else { "," },
            label("thread_name", pid, tid, &thread.name)
        )?;
        if is_first_of_process {
            write!(out, ",\n{}", label("process_name", pid, pid, process.program()))?;
        }
        let (place, clock) = (format!("\"pid\":{pid},\"tid\":{tid}"), Clock::of(process));
        let mut events =
            Events { out: &mut out, names: &names, process, clock, place, result: Ok(()) };
        pass.selected_calls(process, thread, &mut events)?;
    }
    tracks::messages(trace, &tracks, |track, found, ns| {
        Ok(write_message(&mut out, track, found, ns)?)
    })?;
    out.write_all(b"\n]}\n")?;
    Ok(out.flush()?)
}
