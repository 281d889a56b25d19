//! CSV, for spreadsheets.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::rows::{self, Row, RowSink};
use crate::trace::{Process, Thread};
use crate::{Error, Trace};

const HEADING: [&str; 18] = [
    "id",
    "parent_id",
    "depth",
    "function",
    "start_ns",
    "duration_ns",
    "self_ns",
    "partial",
    "future",
    "args",
    "results",
    "recording",
    "host",
    "pid",
    "tid",
    "thread",
    "labels",
    "poll",
];

/// Text that no spreadsheet takes for a formula, and no terminal for a command.
pub fn plain(text: &str) -> String {
    let quote = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{quote}{}", luge_format::printable(text))
}

/// JSON in which all that `plain` would escape is escaped as JSON does it.
fn plain_json(json: &str) -> String {
    let escape = |it: char| match it.is_ascii_graphic()
        || luge_format::printable(&it.to_string()).starts_with(it)
    {
        true => it.to_string(),
        false => format!("\\u{:04x}", it as u32),
    };
    if json.bytes().all(|it| it < 0x7f) { json.into() } else { json.chars().map(escape).collect() }
}

pub fn failure(error: csv::Error) -> Error {
    match error.into_kind() {
        csv::ErrorKind::Io(cause) => cause.into(),
        other => io::Error::other(format!("{other:?}")).into(),
    }
}

#[derive(Default, serde::Serialize)]
struct ThreadColumns {
    recording: String,
    host: String,
    pid: u32,
    tid: u32,
    thread: String,
    labels: String,
}

struct Sheet<W: Write> {
    out: csv::Writer<W>,
    names: Vec<String>,
    of_thread: ThreadColumns,
    result: csv::Result<()>,
}

impl<W: Write> RowSink for Sheet<W> {
    fn begin_thread(&mut self, process: &Process, thread: &Thread) {
        let labels: BTreeMap<_, _> = process.described.labels.iter().cloned().collect();
        self.of_thread = ThreadColumns {
            recording: format!("r{:016x}", process.recording),
            host: plain(&process.described.host),
            pid: process.pid,
            tid: thread.tid,
            thread: plain(&thread.name),
            labels: plain_json(&serde_json::json!(labels).to_string()),
        };
    }

    fn add(&mut self, row: Row) {
        let call = (row.id, row.parent_id, row.depth, &self.names[row.function]);
        let times = (row.start_ns, row.duration_ns, row.self_ns, row.is_partial);
        let values = [row.args, row.results].map(|json| json.as_deref().map(plain_json));
        let columns = (call, times, row.future, values, &self.of_thread, row.is_poll);
        if self.result.is_ok() {
            self.result = self.out.serialize(columns);
        }
    }

    fn drain(&mut self) -> Result<(), Error> {
        std::mem::replace(&mut self.result, Ok(())).map_err(failure)
    }
}

/// Writes a heading, and a row for each call and poll. Text that starts like a formula gets a `'`.
///
/// # Errors
/// If `out` fails, or the trace's files can no longer be read.
pub fn csv(trace: &Trace, out: impl Write) -> Result<(), Error> {
    let mut out = csv::WriterBuilder::new().has_headers(false).from_writer(out);
    let names = trace.names().functions.iter().map(|name| plain(name)).collect();
    let result = out.write_record(HEADING);
    let mut sheet = Sheet { out, names, of_thread: Default::default(), result };
    rows::write(trace, &mut sheet)?;
    sheet.drain()?;
    Ok(sheet.out.flush()?)
}
