//! pprof's `profile.proto`, which Pyroscope and Parca also take.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use crate::replay::Pass;
use crate::views::tree::{Coverage, Nodes, Period};
use crate::{Clock, Error, Trace};

/// A field that holds text has an index into `strings`.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    start_ns: u64,
    #[prost(uint64, tag = "10")]
    duration_ns: u64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<Pair>,
    #[prost(uint64, tag = "12")]
    period: u64,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

/// A type and its unit, a label's key and text, or a line's function and number.
#[derive(Clone, Copy, Message)]
struct Pair(#[prost(uint64, tag = "1")] u64, #[prost(uint64, tag = "2")] u64);

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Pair>,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    filename: u64,
    #[prost(uint64, tag = "5")]
    start_line: u64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, optional, tag = "4")]
    line: Option<Pair>,
}

/// Writes a sample for each stack of each process, with its calls and its own time by each clock, and with
/// the host, process id and labels as tags. The trace's [clock](Trace::clock) is the profile's default. It is
/// compressed with gzip.
///
/// # Errors
/// If `out` fails, or the trace's files can no longer be read.
pub fn pprof(trace: &Trace, out: impl Write) -> Result<(), Error> {
    let (mut strings, mut indexes) = (Vec::<String>::new(), FxHashMap::default());
    let mut text = |text: &str| {
        *indexes.entry(text.to_owned()).or_insert_with(|| {
            strings.push(text.into());
            strings.len() as u64 - 1
        })
    };
    text("");
    let [wall, cpu] = ["wall", "cpu"].map(|clock| Pair(text(clock), text("nanoseconds")));
    let (time, has_cpu_time) =
        (if trace.clock() == Clock::Cpu { cpu } else { wall }, trace.has_cpu_time());
    let mut profile = Profile {
        sample_types: vec![Pair(text("calls"), text("count")), wall],
        period_type: Some(time),
        period: 1,
        default_sample_type: time.0,
        ..Profile::default()
    };
    profile.sample_types.extend(has_cpu_time.then_some(cpu));
    let (pass, mut is_used) = (Pass::over(trace), vec![false; trace.names().functions.len()]);
    // Fields may come in any order, so samples need not all be held.
    let mut out = GzEncoder::new(out, Compression::fast());
    let (mut period, mut coverage) = (Period::default(), Coverage::default());
    for selected in trace.processes() {
        let (nodes, described) =
            (Nodes::of_process(&pass, &selected)?, &selected.process.described);
        period.cover(nodes.period);
        coverage.merge(nodes.coverage);
        let own = [("host", &*described.host), ("pid", &selected.process.pid.to_string())];
        let labels =
            own.into_iter().chain(described.labels.iter().map(|(key, value)| (&**key, &**value)));
        let labels = labels.filter(|(_, value)| !value.is_empty());
        let labels = Vec::from_iter(labels.map(|(key, value)| Pair(text(key), text(value))));
        for index in nodes.in_order(&trace.names().functions, trace.clock()) {
            let node = &nodes.all[index];
            is_used[node.function as usize] = true;
            let locations =
                nodes.stack(index).map(|it| u64::from(nodes.all[it].function) + 1).collect();
            let mut values = vec![node.calls, node.times.wall];
            values.extend(has_cpu_time.then_some(node.times.cpu));
            let samples = vec![Sample { locations, values, labels: labels.clone() }];
            out.write_all(&Profile { samples, ..Profile::default() }.encode_to_vec())?;
        }
    }
    for (name, id) in
        trace.names().functions.iter().zip(1..).filter(|&(_, id)| is_used[id as usize - 1])
    {
        let definition = trace.definition(id as usize - 1);
        // Only the name can tell a reader of the `calls` that they are polls.
        let name = text(&format!("{name}{}", crate::text::polls(definition.counts_polls)));
        let filename = text(definition.file.as_deref().unwrap_or_default());
        let start_line = definition.line.map_or(0, u64::from);
        profile.functions.push(Function { id, name, filename, start_line });
        profile.locations.push(Location { id, line: Some(Pair(id, start_line)) });
    }
    if period.is_empty() {
        let end = trace.health().duration_ns.min(trace.filter.window_ns.end);
        period = Period { start: end, end };
    }
    profile.duration_ns = period.end - period.start;
    // XRay's logs have no date, which pprof writes as zero.
    if trace.start_wall_ns() != 0 {
        profile.start_ns = trace.start_wall_ns().saturating_add(period.start);
    }
    let health = coverage.health(trace);
    profile.comments = health.warnings.iter().map(|warning| text(warning)).collect();
    out.write_all(&Profile { strings, ..profile }.encode_to_vec())?;
    Ok(out.finish()?.flush()?)
}
