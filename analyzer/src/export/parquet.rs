//! Parquet, for the engines that query a fleet.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use parquet::basic::{Compression, Encoding};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;

use super::rows::{self, Row, RowSink};
use crate::trace::{Process, Thread};
use crate::{Error, Trace};

const SCHEMA: &str = "message calls {
    required int64 id;
    optional int64 parent_id;
    required int32 depth;
    required binary function (STRING);
    optional int64 time (TIMESTAMP(NANOS, true));
    required int64 start_ns;
    required int64 duration_ns;
    required int64 self_ns;
    required boolean partial;
    optional binary future (STRING);
    optional binary args (STRING);
    optional binary results (STRING);
    required binary recording (STRING);
    required binary host (STRING);
    required int64 pid;
    required int64 tid;
    required binary thread (STRING);
    required group labels (MAP) {
        repeated group key_value { required binary key (STRING); required binary value (STRING); }
    }
    required boolean poll;
}";
/// These columns rise, or vary without repeating.
const DELTA_COLUMNS: [&str; 6] = ["id", "parent_id", "time", "start_ns", "duration_ns", "self_ns"];
/// A group of rows ends at about this much memory.
const GROUP_BYTES: usize = 24 << 20;

/// What all rows of one thread share.
struct ThreadValues {
    recording: ByteArray,
    host: ByteArray,
    pid: i64,
    tid: i64,
    thread: ByteArray,
    labels: Vec<[ByteArray; 2]>,
    /// When the trace began, if this process has a date.
    start_wall_ns: Option<u64>,
}

struct ParquetWriter<W: Write + Send> {
    out: SerializedFileWriter<W>,
    names: Vec<ByteArray>,
    start_wall_ns: u64,
    /// The last thread is that of the next row.
    threads: Vec<ThreadValues>,
    rows: Vec<(Row, usize)>,
    bytes: usize,
}

fn failed(error: ParquetError) -> Error {
    Error::Write(match error {
        ParquetError::External(cause) => {
            cause.downcast().map_or_else(io::Error::other, |cause| *cause)
        }
        other => io::Error::other(other),
    })
}

struct Columns<'a, W: Write + Send> {
    group: SerializedRowGroupWriter<'a, W>,
    rows: Vec<(&'a Row, &'a ThreadValues)>,
}

impl<W: Write + Send> Columns<'_, W> {
    fn write<T: DataType>(
        &mut self,
        values: &[T::T],
        levels: [Option<&[i16]>; 2],
    ) -> Result<(), ParquetError> {
        let mut column =
            self.group.next_column()?.ok_or(ParquetError::General("too few columns".into()))?;
        column.typed::<T>().write_batch(values, levels[0], levels[1])?;
        column.close()
    }

    fn required<T: DataType>(
        &mut self,
        value: impl Fn(&Row, &ThreadValues) -> T::T,
    ) -> Result<(), ParquetError> {
        let values = Vec::from_iter(self.rows.iter().map(|(row, thread)| value(row, thread)));
        self.write::<T>(&values, [None; 2])
    }

    fn optional<T: DataType>(
        &mut self,
        value: impl Fn(&Row, &ThreadValues) -> Option<T::T>,
    ) -> Result<(), ParquetError> {
        let (mut values, mut defined) = (Vec::new(), Vec::new());
        for found in self.rows.iter().map(|(row, thread)| value(row, thread)) {
            defined.push(found.is_some().into());
            values.extend(found);
        }
        self.write::<T>(&values, [Some(&defined), None])
    }

    /// The keys, or the values.
    fn labels(&mut self, side: usize) -> Result<(), ParquetError> {
        let (mut values, mut defined, mut repeated) = (Vec::new(), Vec::new(), Vec::new());
        for (_, ThreadValues { labels, .. }) in &self.rows {
            values.extend(labels.iter().map(|label| label[side].clone()));
            defined.extend(std::iter::repeat_n(i16::from(!labels.is_empty()), labels.len().max(1)));
            repeated.extend((0..labels.len().max(1)).map(|index| i16::from(index > 0)));
        }
        self.write::<ByteArrayType>(&values, [Some(&defined), Some(&repeated)])
    }
}

impl<W: Write + Send> ParquetWriter<W> {
    fn write_group(&mut self) -> Result<(), ParquetError> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let rows = self.rows.iter().map(|(row, thread)| (row, &self.threads[*thread])).collect();
        let mut columns = Columns { group: self.out.next_row_group()?, rows };
        let signed = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
        let text = |text: &Option<String>| text.as_deref().map(ByteArray::from);
        columns.required::<Int64Type>(|row, _| signed(row.id))?;
        columns.optional::<Int64Type>(|row, _| row.parent_id.map(signed))?;
        columns.required::<Int32Type>(|row, _| row.depth as i32)?;
        columns.required::<ByteArrayType>(|row, _| self.names[row.function].clone())?;
        columns.optional::<Int64Type>(|row, thread| {
            Some(signed(thread.start_wall_ns?.saturating_add(row.start_ns)))
        })?;
        columns.required::<Int64Type>(|row, _| signed(row.start_ns))?;
        columns.required::<Int64Type>(|row, _| signed(row.duration_ns))?;
        columns.required::<Int64Type>(|row, _| signed(row.self_ns))?;
        columns.required::<BoolType>(|row, _| row.is_partial)?;
        columns.optional::<ByteArrayType>(|row, _| text(&row.future))?;
        columns.optional::<ByteArrayType>(|row, _| text(&row.args))?;
        columns.optional::<ByteArrayType>(|row, _| text(&row.results))?;
        columns.required::<ByteArrayType>(|_, thread| thread.recording.clone())?;
        columns.required::<ByteArrayType>(|_, thread| thread.host.clone())?;
        columns.required::<Int64Type>(|_, thread| thread.pid)?;
        columns.required::<Int64Type>(|_, thread| thread.tid)?;
        columns.required::<ByteArrayType>(|_, thread| thread.thread.clone())?;
        (0..2).try_for_each(|side| columns.labels(side))?;
        columns.required::<BoolType>(|row, _| row.is_poll)?;
        { columns }.group.close()?;
        self.threads.drain(..self.threads.len() - 1);
        self.rows.clear();
        self.bytes = 0;
        Ok(())
    }
}

impl<W: Write + Send> RowSink for ParquetWriter<W> {
    fn begin_thread(&mut self, process: &Process, thread: &Thread) {
        let labels: BTreeMap<_, _> =
            process.described.labels.iter().map(|(key, value)| (&**key, &**value)).collect();
        self.threads.push(ThreadValues {
            recording: format!("r{:016x}", process.recording).as_str().into(),
            host: process.described.host.as_str().into(),
            pid: process.pid.into(),
            tid: thread.tid.into(),
            thread: thread.name.as_str().into(),
            labels: labels.into_iter().map(|(key, value)| [key.into(), value.into()]).collect(),
            start_wall_ns: (process.start_wall_ns() != 0).then_some(self.start_wall_ns),
        });
    }

    fn add(&mut self, row: Row) {
        let texts =
            [&row.future, &row.args, &row.results].into_iter().flatten().map(String::capacity);
        let thread = self.threads.len() - 1;
        self.bytes += size_of::<Row>()
            + texts.sum::<usize>()
            + self.threads[thread].labels.len() * size_of::<ByteArray>();
        self.rows.push((row, thread));
    }

    fn drain(&mut self) -> Result<(), Error> {
        if self.bytes < GROUP_BYTES { Ok(()) } else { self.write_group().map_err(failed) }
    }
}

/// Writes a row for each call and poll, with its parent, host and labels. The trace's health is in
/// the file's metadata, as JSON under `luge.health`.
///
/// # Errors
/// If `out` fails, or the trace's files can no longer be read.
pub fn parquet(trace: &Trace, out: impl Write + Send) -> Result<(), Error> {
    let health = serde_json::json!(trace.health().of_stored_calls()).to_string();
    let health = KeyValue::new("luge.health".into(), health);
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_key_value_metadata(Some(vec![health]));
    for column in DELTA_COLUMNS {
        properties = properties.set_column_dictionary_enabled(column.into(), false);
        properties = properties.set_column_encoding(column.into(), Encoding::DELTA_BINARY_PACKED);
    }
    let schema = Arc::new(parse_message_type(SCHEMA).map_err(failed)?);
    let mut writer = ParquetWriter {
        out: SerializedFileWriter::new(out, schema, Arc::new(properties.build()))
            .map_err(failed)?,
        names: trace.names().functions.iter().map(|name| name.as_str().into()).collect(),
        start_wall_ns: trace.start_wall_ns(),
        threads: Vec::new(),
        rows: Vec::new(),
        bytes: 0,
    };
    rows::write(trace, &mut writer)?;
    writer.write_group().map_err(failed)?;
    Ok(writer.out.into_inner().map_err(failed)?.flush()?)
}
