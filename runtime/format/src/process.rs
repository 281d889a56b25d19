//! The blocks that describe a recording as a whole.

use std::ops::Range;

use crate::wire::{Cursor, Sink};
use crate::{Anchor, Ticks};

/// The sequence number of a block that corrects a [`Process`] in the middle of its file.
pub const CORRECTION: u64 = 1;

/// Who was recorded, and how. Written first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    /// Two moments close together, which give the tick rate. The second starts the recording.
    pub calibration: [Anchor; 2],
    /// Shorter calls were counted but not stored.
    pub min_duration_ns: u64,
    /// The minimum duration in ticks, as the recorder applied it.
    pub min_duration: Ticks,
    /// Whether old events were overwritten by new ones.
    pub flight: bool,
    /// The host's name.
    pub host: String,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The program's GNU build id; empty if it has none.
    pub build_id: Vec<u8>,
    /// The user's keys and values.
    pub labels: Vec<(String, String)>,
    /// The id of the process's black box; zero if it has none.
    pub black_box: u64,
    /// The program and its libraries at the start, in which imports' callers lie.
    pub objects: Vec<Loaded>,
    /// Whether the threads measured their time off the processor.
    pub has_waits: bool,
    /// The least that the clock advances by; zero if that is unknown.
    pub clock_step: Ticks,
}

/// Where a program or library lies in a process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Loaded {
    /// The path of the program or library.
    pub path: String,
    /// The GNU build id; empty if the file has none.
    pub build_id: Vec<u8>,
    /// What the loader has added to the link addresses.
    pub bias: u64,
    /// The live addresses of the code.
    pub code: Range<u64>,
}

impl Process {
    /// Appends the payload.
    pub fn encode(&self, out: &mut impl Sink) {
        self.calibration.iter().for_each(|anchor| anchor.encode(out));
        out.put_number(self.min_duration_ns);
        out.put_number(self.min_duration.0);
        out.put_number(self.flight.into());
        out.put_bytes(self.host.as_bytes());
        out.put_number(self.command.len() as u64);
        self.command.iter().for_each(|word| out.put_bytes(word.as_bytes()));
        out.put_bytes(&self.build_id);
        out.put_number(self.labels.len() as u64);
        self.labels
            .iter()
            .flat_map(|(key, value)| [key, value])
            .for_each(|text| out.put_bytes(text.as_bytes()));
        out.put_number(self.black_box);
        out.put_number(self.objects.len() as u64);
        for Loaded { path, build_id, bias, code } in &self.objects {
            [path.as_bytes(), build_id].into_iter().for_each(|it| out.put_bytes(it));
            [*bias, code.start, code.end].into_iter().for_each(|it| out.put_number(it));
        }
        out.put_number(self.has_waits.into());
        out.put_number(self.clock_step.0);
    }

    /// Reads a payload.
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let from = &mut Cursor(payload);
        Some(Self {
            calibration: [Anchor::decode(from)?, Anchor::decode(from)?],
            min_duration_ns: from.number()?,
            min_duration: Ticks(from.number()?),
            flight: from.flag()?,
            host: from.text()?,
            command: from.list(Cursor::text)?,
            build_id: from.bytes()?.into(),
            labels: from.list(|from| Some((from.text()?, from.text()?)))?,
            black_box: from.number().unwrap_or(0),
            objects: from.list(Loaded::decode).unwrap_or_default(),
            has_waits: from.flag().unwrap_or(false),
            clock_step: Ticks(from.number().unwrap_or(0)),
        })
    }
}

impl Loaded {
    fn decode(from: &mut Cursor) -> Option<Self> {
        let (path, build_id, bias) = (from.text()?, from.bytes()?.into(), from.number()?);
        Some(Self { path, build_id, bias, code: from.number()?..from.number()? })
    }
}

/// How far a recording has come. Written after each round of checkpoints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// When the round began.
    pub anchor: Anchor,
    /// Whether this is the last block of a stream or snapshot.
    pub complete: bool,
    /// Events so far on threads that had no buffer, and of imports that had no room.
    pub unbuffered_events: u64,
    /// Whether the trace was recovered from a dead process, so that its checkpoints count no calls.
    pub is_recovered: bool,
    /// For a snapshot of only the last part of a recording, when that part begins; otherwise zero. The
    /// snapshot has whole blocks, so it may hold earlier calls of some threads.
    pub window_start: Ticks,
}

impl Status {
    /// Appends the payload.
    pub fn encode(&self, out: &mut impl Sink) {
        self.anchor.encode(out);
        out.put_number(self.complete.into());
        out.put_number(self.unbuffered_events);
        out.put_number(self.is_recovered.into());
        out.put_number(self.window_start.0);
    }

    /// Reads a payload.
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let from = &mut Cursor(payload);
        Some(Self {
            anchor: Anchor::decode(from)?,
            complete: from.flag()?,
            unbuffered_events: from.number()?,
            is_recovered: from.flag().unwrap_or(false),
            window_start: Ticks(from.number().unwrap_or(0)),
        })
    }
}
