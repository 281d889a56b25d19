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

struct Sheet<W: Write> {
    out: csv::Writer<W>,
    names: Vec<String>,
    of_thread: (String, String, u32, u32, String, String),
    result: csv::Result<()>,
}

impl<W: Write> RowSink for Sheet<W> {
    fn begin_thread(&mut self, process: &Process, thread: &Thread) {
        let labels: BTreeMap<_, _> = process.described.labels.iter().cloned().collect();
        let (recording, labels) =
            (format!("r{:016x}", process.recording), serde_json::json!(labels).to_string());
        self.of_thread = (
            recording,
            plain(&process.described.host),
            process.pid,
            thread.tid,
            plain(&thread.name),
            plain_json(&labels),
        );
    }

    fn add(&mut self, row: Row) {
        let Row {
            id,
            parent_id,
            depth,
            function,
            start_ns,
            duration_ns,
            self_ns,
            is_partial,
            is_poll,
            future,
            args,
            results,
        } = row;
        let [args, results] = [args, results].map(|it| it.as_deref().map(plain_json));
        let own = (
            id,
            parent_id,
            depth,
            &self.names[function],
            start_ns,
            duration_ns,
            self_ns,
            is_partial,
            future,
            args,
            results,
        );
        if self.result.is_ok() {
            self.result = self.out.serialize((own, &self.of_thread, is_poll));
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
    let (names, result) = (
        trace.names().functions.iter().map(|name| plain(name)).collect(),
        out.write_record(HEADING),
    );
    let mut sheet = Sheet { out, names, of_thread: Default::default(), result };
    rows::write(trace, &mut sheet)?;
    sheet.drain()?;
    Ok(sheet.out.flush()?)
}
