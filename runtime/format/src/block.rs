//! The frame around everything stored: a header that says whose data follows, and a checksum.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{Sink, Ticks};

/// Opens every block. The odd bytes expose a transfer that changed line ends or stripped bit 7.
pub const MAGIC: [u8; 8] = *b"\x89LUGE\r\n\x1a";
/// Takes the place of a block's magic while the block is being replaced.
pub const VACANT: [u8; 8] = *b"\x89LUGE\r\n\0";
/// The format version that this release writes.
pub const VERSION: u16 = 2;
/// The size of a [`Header`].
pub const HEADER_BYTES: usize = size_of::<Header>();
/// Where the length and checksum lie. They share one aligned word, so one store commits both.
pub const COMMIT_OFFSET: usize = core::mem::offset_of!(Header, length);
/// No payload is longer.
pub const MAX_PAYLOAD_BYTES: usize = 16 << 20;

const _: () = assert!(HEADER_BYTES == 56 && COMMIT_OFFSET == 48);

/// What a block holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum Kind {
    /// A [`Process`](crate::process::Process).
    Process = 1,
    /// A run of [`Function`](crate::function::Function)s.
    Functions = 2,
    /// One thread's [records](crate::record).
    Events = 3,
    /// One thread's [`Checkpoint`](crate::checkpoint::Checkpoint).
    Checkpoint = 4,
    /// A [`Status`](crate::process::Status).
    Status = 5,
    /// A warning for whoever reads the trace, in UTF-8.
    Warning = 6,
    /// A run of [`Partial`](crate::function::Partial)s.
    Partial = 7,
    /// A [`BlackBox`](crate::message::BlackBox).
    BlackBox = 8,
    /// A [`Channel`](crate::message::Channel).
    Channel = 9,
    /// A [`Statement`](crate::message::Statement).
    Statement = 10,
    /// One channel's [`Messages`](crate::message::Messages).
    Messages = 11,
    /// Why its thread crashed or panicked at its time, in UTF-8.
    Incident = 12,
    /// How many blocks were found damaged before this file was written.
    Damage = 13,
    /// The size of a ring file, which starts with this.
    RingFile = 14,
    /// Followed by a [count](crate::image::tally) of the blocks in memory that are of its source,
    /// and of the kind in its sequence number.
    Tally = 15,
    /// A [`StackLabel`](crate::image::StackLabel).
    Stack = 16,
    /// One thread's [`Switches`](crate::switches::Switches).
    Switches = 17,
    /// A [`Signature`](crate::signature::Signature). It is about the file, and no part of the trace.
    Signature = 18,
    /// A run of [`Skipped`](crate::skipped::Skipped) functions.
    Skipped = 19,
    /// The [`Sources`](crate::sources::Sources) of one build's functions. It belongs to no recording.
    Sources = 20,
    /// One thread's tree of [calling contexts](crate::contexts). An empty one ends a round of such blocks.
    Contexts = 21,
}

/// Whose data a block holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Source {
    /// Random, and so distinct across processes, hosts and restarts.
    pub recording: u64,
    /// The process id.
    pub pid: u32,
    /// The thread's number in the recording, from 1, never reused. 0 is the process itself.
    pub thread: u32,
    /// The kernel's thread id.
    pub tid: u32,
}

/// The start of a block.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    magic: [u8; 8],
    version: U16,
    kind: U16,
    pid: U32,
    recording: U64,
    thread: U32,
    tid: U32,
    sequence: U64,
    time: U64,
    length: U32,
    checksum: U32,
}

impl Header {
    /// A header whose length and checksum are still to come.
    pub fn new(kind: Kind, source: Source, sequence: u64, time: Ticks) -> Self {
        Self {
            magic: MAGIC,
            version: VERSION.into(),
            kind: (kind as u16).into(),
            pid: source.pid.into(),
            recording: source.recording.into(),
            thread: source.thread.into(),
            tid: source.tid.into(),
            sequence: sequence.into(),
            time: time.0.into(),
            length: U32::ZERO,
            checksum: U32::ZERO,
        }
    }

    /// The header that `bytes` start with, if they do.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (header, _) = Self::read_from_prefix(bytes).ok()?;
        (header.magic == MAGIC).then_some(header)
    }

    /// The header that `bytes` start with, if its magic is [`VACANT`].
    pub fn parse_vacant(bytes: &[u8]) -> Option<Self> {
        let (header, _) = Self::read_from_prefix(bytes).ok()?;
        (header.magic == VACANT).then_some(header)
    }

    /// Appends a whole block: this header, and the payload that `fill` appends.
    pub fn write<S: Sink>(self, out: &mut S, fill: impl FnOnce(&mut S)) {
        let start = out.written().len();
        out.put(self.as_bytes());
        fill(out);
        self.seal(out.written().get_mut(start..).unwrap_or_default());
    }

    /// Makes this the header of `block`, whose payload stays.
    pub fn seal(mut self, block: &mut [u8]) {
        if let Some((header, payload)) = block.split_at_mut_checked(HEADER_BYTES) {
            self.length = (payload.len() as u32).into();
            self.checksum = self.checksum_with(payload).into();
            header.copy_from_slice(self.as_bytes());
        }
    }

    /// The header as it is stored.
    pub fn bytes(&self) -> &[u8] {
        self.as_bytes()
    }

    /// The words before the commit word, for a writer that keeps a running checksum.
    pub fn fixed_words(&self) -> [u64; COMMIT_OFFSET / 8] {
        let words: [U64; HEADER_BYTES / 8] = zerocopy::transmute!(*self);
        core::array::from_fn(|at| words[at].get())
    }

    /// Whether `payload` is the one that this header was written for.
    pub fn verifies(&self, payload: &[u8]) -> bool {
        self.checksum_with(payload) == self.checksum.get()
    }

    /// CRC-32C without its final inversion, which is what the `crc32` instruction accumulates.
    fn checksum_with(&self, payload: &[u8]) -> u32 {
        !crc32c::crc32c_append(crc32c::crc32c(&self.as_bytes()[..COMMIT_OFFSET]), payload)
    }

    /// The format version.
    pub fn version(&self) -> u16 {
        self.version.get()
    }

    /// `None` for a kind that readers skip: a signature, or one that this release does not know.
    pub fn kind(&self) -> Option<Kind> {
        use Kind::*;
        const ALL: [Kind; 20] = [
            Process, Functions, Events, Checkpoint, Status, Warning, Partial, BlackBox, Channel,
            Statement, Messages, Incident, Damage, RingFile, Tally, Stack, Switches, Skipped,
            Sources, Contexts,
        ];
        let number = self.kind.get();
        ALL.into_iter().find(|&kind| kind as u16 == number)
    }

    /// Whose data this is.
    pub fn source(&self) -> Source {
        Source {
            recording: self.recording.get(),
            pid: self.pid.get(),
            thread: self.thread.get(),
            tid: self.tid.get(),
        }
    }

    /// An event block's place among its thread's; for a checkpoint, the last one that it covers.
    pub fn sequence(&self) -> u64 {
        self.sequence.get()
    }

    /// What the first delta of an event block or a checkpoint's tail counts from.
    pub fn time(&self) -> Ticks {
        Ticks(self.time.get())
    }

    /// The length that the payload claims.
    pub fn payload_bytes(&self) -> usize {
        self.length.get() as usize
    }
}

/// Splits bytes known to be whole blocks in a row into headers and blocks.
pub fn split(mut bytes: &[u8]) -> impl Iterator<Item = (Header, &[u8])> {
    core::iter::from_fn(move || {
        let header = Header::parse(bytes)?;
        Some((header, bytes.split_off(..HEADER_BYTES + header.payload_bytes())?))
    })
}
