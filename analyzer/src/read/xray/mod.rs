//! LLVM XRay's logs. Each is converted to luge's blocks, which every view then reads as any others.

mod basic;
mod flight;
mod map;
mod writer;

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, SeekFrom};

pub(super) use map::InstrumentationMap;
use writer::TraceWriter;

pub(super) const HEADER_BYTES: usize = 32;
pub(super) const NO_EVENTS: &str = "it holds no call. Run the program with `patch_premain=true` in `XRAY_OPTIONS`, and have a flight log flushed";

/// What a log opens with.
#[derive(Clone, Copy)]
pub(super) struct Header {
    version: u16,
    is_flight: bool,
    ticks_per_second: u64,
}

/// What a thread did.
#[derive(Clone, Copy)]
enum Event {
    Enter {
        id: u32,
        ticks: u64,
    },
    /// A tail call is one too: the callee then appears beside its caller.
    Exit {
        id: u32,
        ticks: u64,
    },
    /// An argument of the call that has just begun.
    Argument(u64),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct ThreadId {
    pid: u32,
    tid: u32,
}

/// The little-endian number in `len` bytes at `at`.
#[inline]
fn field(bytes: &[u8], at: usize, len: usize) -> u64 {
    let mut word = [0; 8];
    word[..len].copy_from_slice(&bytes[at..at + len]);
    u64::from_le_bytes(word)
}

/// Whether a file that has these first bytes is a log, of whatever version.
pub(crate) fn is_xray_log(start: &[u8]) -> bool {
    Header::parse(start).is_some()
}

impl Header {
    /// There is no magic number, so a log is known by having a sensible value in every field.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.get(..HEADER_BYTES)?;
        let (version, kind, ticks_per_second) =
            (field(bytes, 0, 2), field(bytes, 2, 2), field(bytes, 8, 8));
        let is_log = (1..16).contains(&version)
            && kind <= 1
            && (1_000_000..=100_000_000_000).contains(&ticks_per_second);
        is_log.then_some(Self { version: version as u16, is_flight: kind == 1, ticks_per_second })
    }

    pub fn problem(self) -> Option<&'static str> {
        let problem = "only basic logs of version 3 and flight logs of version 5 can be read. Record it with LLVM 8 or later";
        (self.version != if self.is_flight { 5 } else { 3 }).then_some(problem)
    }
}

/// Writes `log` as a trace to `out`, and tells `advance` of the bytes that it reads. Returns how
/// many stretches were damaged.
pub(super) fn convert(
    log: &File,
    header: Header,
    map: Option<&InstrumentationMap>,
    name: &str,
    out: &File,
    advance: &dyn Fn(usize),
) -> io::Result<u64> {
    let mut writer =
        TraceWriter::new(BufWriter::with_capacity(256 << 10, out), header.ticks_per_second);
    let mut log = BufReader::with_capacity(64 << 10, log);
    log.seek(SeekFrom::Start(HEADER_BYTES as u64))?;
    let read = if header.is_flight { flight::read } else { basic::read };
    let damaged = read(&mut log, &mut writer, advance)?;
    writer.finish(map, name).map(|()| damaged)
}
