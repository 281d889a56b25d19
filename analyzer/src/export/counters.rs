//! The values that channels declare, as CSV.

use std::io::Write;

use super::csv::{failure, plain};
use crate::replay::messages;
use crate::{Error, Trace};

const HEADING: [&str; 8] = ["wall_ns", "time_ns", "counter", "value", "unit", "host", "pid", "tid"];

/// Writes a heading, and a row for each time that a counter was set. Returns how many there are.
///
/// # Errors
/// If `out` fails, or the trace's files can no longer be read.
pub fn counters(trace: &Trace, out: impl Write) -> Result<u64, Error> {
    let (mut out, mut rows) = (csv::WriterBuilder::new().has_headers(false).from_writer(out), 0);
    let window = &trace.filter.window_ns;
    out.write_record(HEADING).map_err(failure)?;
    messages::for_each(trace, &|_| true, &mut |process, found| {
        let time_ns = process.signed_time_ns(found.message.time);
        let is_in_window = window.contains(&time_ns.try_into().unwrap_or(0));
        let Some(sample) = found.sample().filter(|_| is_in_window) else { return Ok(()) };
        let [name, unit, host] = [&*sample.name, sample.unit, &found.black_box.host].map(plain);
        let (message, value) = (found.message, sample.value.to_string());
        rows += 1;
        let (wall_ns, pid, tid) = (message.wall_ns(), process.pid, message.writer.tid);
        out.serialize((wall_ns, time_ns, name, value, unit, host, pid, tid)).map_err(failure)
    })?;
    out.flush()?;
    Ok(rows)
}
