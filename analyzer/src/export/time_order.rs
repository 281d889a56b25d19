//! All threads' events in one order of time, by way of a temporary file.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use super::tracks::{self, Clock, Track, tracks};
use crate::replay::messages::LoggedMessage;
use crate::replay::{Call, Entry, Pass, Visitor};
use crate::{By, Error, Trace};

/// The threads' buffers for reading back share this much, unless there are thousands.
const BUFFERS_BYTES: usize = 16 << 20;

pub type EncodeMessage = fn(&mut Vec<u8>, &Track, u64, LoggedMessage);

/// The bytes of one format's events. Times are since the trace began.
pub trait Encoder {
    const WANTS_VALUES: bool;
    /// Whether an entry has its true time, rather than that from which the call is seen.
    const IS_WHOLE: bool;

    fn enter(&self, out: &mut Vec<u8>, track: &Track, ns: u64, entry: &Entry);
    fn leave(&self, out: &mut Vec<u8>, track: &Track, ns: u64, call: &Call);
    /// `None` if the format has no messages.
    const MESSAGE: Option<EncodeMessage> = None;
}

/// Writes one thread's events, each after its time and length.
struct ThreadEncoder<'a, E> {
    encoder: &'a E,
    track: &'a Track<'a>,
    clock: Clock<'a>,
    file: &'a File,
    pending: Vec<u8>,
}

fn put(pending: &mut Vec<u8>, ns: u64, fill: impl FnOnce(&mut Vec<u8>)) {
    pending.extend(ns.to_le_bytes().into_iter().chain([0; 4]));
    let start = pending.len();
    fill(pending);
    let len = (pending.len() - start) as u32;
    pending[start - 4..start].copy_from_slice(&len.to_le_bytes());
}

impl<E: Encoder> Visitor for ThreadEncoder<'_, E> {
    type CallState = ();
    const WANTS_VALUES: bool = E::WANTS_VALUES;

    fn enter(&mut self, entry: &Entry, _: Option<()>) {
        let (encoder, track) = (self.encoder, self.track);
        let ns = self.clock.ns(if E::IS_WHOLE { entry.start } else { entry.seen_from });
        put(&mut self.pending, ns, |out| encoder.enter(out, track, ns, entry));
    }

    fn leave(&mut self, call: &Call, (): ()) {
        let (encoder, track, ns) = (self.encoder, self.track, self.clock.ns(call.end));
        put(&mut self.pending, ns, |out| encoder.leave(out, track, ns, call));
    }

    fn check(&mut self) -> Result<(), Error> {
        self.file.write_all(&self.pending).map_err(no_room)?;
        self.pending.clear();
        Ok(())
    }
}

fn no_room(cause: io::Error) -> Error {
    Error::Invalid(format!(
        "cannot sort events in a temporary file: {cause}. Set `TMPDIR` to a disk that has room"
    ))
}

/// A part of a file that others read too.
struct FileRange<'a> {
    file: &'a File,
    unread: Range<u64>,
}

impl Read for FileRange<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.seek(SeekFrom::Start(self.unread.start))?;
        let len = self.file.take(self.unread.end - self.unread.start).read(buffer)?;
        self.unread.start += len as u64;
        Ok(len)
    }
}

/// The time and length of a run's next event.
fn next_head(run: &mut impl io::BufRead) -> io::Result<Option<(u64, u32)>> {
    let (mut ns, mut len) = ([0; 8], [0; 4]);
    if run.fill_buf()?.is_empty() {
        return Ok(None);
    }
    run.read_exact(&mut ns).and_then(|()| run.read_exact(&mut len))?;
    Ok(Some((u64::from_le_bytes(ns), u32::from_le_bytes(len))))
}

pub fn write<E: Encoder>(trace: &Trace, encoder: &E, mut out: impl Write) -> Result<(), Error> {
    let (pass, tracks, mut runs) = (Pass::over(trace), tracks(trace), Vec::new());
    let shared = &tempfile::tempfile().map_err(no_room)?;
    let mut file = shared;
    let capacity = (BUFFERS_BYTES / tracks.len().max(1)).clamp(512, 64 << 10);
    let read_back = |unread| BufReader::with_capacity(capacity, FileRange { file: shared, unread });
    for track in &tracks {
        let start = file.stream_position()?;
        let mut run = ThreadEncoder {
            encoder,
            track,
            clock: Clock::of(track.process),
            file,
            pending: Vec::new(),
        };
        pass.selected_calls(track.process, track.thread, &mut run)?;
        runs.push(read_back(start..file.stream_position()?));
    }
    if let Some(encode) = E::MESSAGE {
        for (_, of_process) in trace.split(&By::Process)? {
            let (start, mut pending, mut last_ns) = (file.stream_position()?, Vec::new(), 0);
            let mut run = io::BufWriter::new(file);
            tracks::messages(&of_process, &tracks, |track, found, ns| {
                last_ns = ns.max(last_ns);
                pending.clear();
                put(&mut pending, last_ns, |out| encode(out, track, last_ns, found));
                run.write_all(&pending).map_err(no_room)
            })?;
            run.flush().map_err(no_room)?;
            runs.push(read_back(start..file.stream_position()?));
        }
    }
    let (mut heads, mut event) = (BinaryHeap::new(), Vec::new());
    for (index, run) in runs.iter_mut().enumerate() {
        heads.extend(next_head(run)?.map(|(ns, len)| Reverse((ns, index, len))));
    }
    while let Some(Reverse((_, index, len))) = heads.pop() {
        event.resize(len as usize, 0);
        runs[index].read_exact(&mut event)?;
        out.write_all(&event)?;
        heads.extend(next_head(&mut runs[index])?.map(|(ns, len)| Reverse((ns, index, len))));
    }
    Ok(out.flush()?)
}
