//! A trace out of what a dead process left: its ring file, or its core dump.

mod assemble;
mod core;
mod damage;
mod search;
mod stack;

use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::path::Path;

use luge_format::block::{HEADER_BYTES, Kind, MAGIC, VERSION};
use luge_format::image;
use serde::Serialize;
use tempfile::NamedTempFile;

use self::assemble::Assembler;
use self::core::Core;
use self::search::{ImageReader, SearchResult};
use crate::{Error, SCHEMA};

/// What [`recover`] found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Recovered {
    schema: u32,
    /// Threads whose open calls are known.
    pub threads: u64,
    /// Blocks of calls.
    pub event_blocks: u64,
    /// Messages.
    pub messages: u64,
    /// Blocks that the process had and that are damaged or gone, as far as that can be known.
    pub damaged_blocks: u64,
    /// Anything else that the user should know. The trace holds these warnings too.
    pub warnings: Vec<String>,
}

impl Recovered {
    fn warn(&mut self, warning: &str) {
        if !self.warnings.iter().any(|it| it == warning) {
            self.warnings.push(warning.into());
        }
    }
}

impl std::fmt::Display for Recovered {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [threads, blocks, messages] =
            [self.threads, self.event_blocks, self.messages].map(crate::text::count);
        write!(f, "threads {threads}, blocks of calls {blocks}, messages {messages}")
    }
}

fn is_ring_file(start: &[u8]) -> bool {
    // A later version is refused after the search.
    let kind = start.strip_prefix(&MAGIC).and_then(|rest| rest.get(size_of_val(&VERSION)..));
    kind.is_some_and(|kind| kind.starts_with(&(Kind::RingFile as u16).to_le_bytes()))
}

/// Whether a file that starts so is a ring file or a core dump.
pub(crate) fn is_image(start: &[u8]) -> bool {
    is_ring_file(start) || core::is_core(start)
}

pub(crate) struct Image<'a> {
    path: &'a Path,
    start: &'a [u8],
    /// A copy of the file, if that is a pipe.
    copy: Option<NamedTempFile>,
}

impl<'a> Image<'a> {
    /// `start` is what has been read from `file`.
    pub fn of(path: &'a Path, file: &File, start: &'a [u8]) -> Result<Self, Error> {
        let copy = || {
            if file.metadata()?.is_file() {
                return Ok(None);
            }
            let mut copy = NamedTempFile::new()?;
            io::copy(&mut start.chain(file), &mut copy).map(|_| Some(copy))
        };
        let copy = copy().map_err(|cause| Error::Read { path: path.into(), cause })?;
        Ok(Self { path, start, copy })
    }

    fn nothing(&self, has_blocks: bool) -> Error {
        let remedy = match self.start {
            [] => "It is empty; check `ulimit -c`, and that its disk had room",
            start if is_image(start) && has_blocks => {
                "What luge kept there is cut off or damaged; or the process had a ring file, so recover that"
            }
            start if is_ring_file(start) => "It is cut off or damaged",
            start if is_image(start) => {
                "Its process had no channels and no recording, or it is cut off before them. Run it with `LUGE_OPTIONS=mode=flight`"
            }
            start if start.starts_with(&MAGIC) => {
                "It is a trace already, which `luge stacks` and `luge log` read"
            }
            _ => {
                "Give a ring file or a core dump. Unpack one that is compressed, as `coredumpctl dump` does"
            }
        };
        Error::NothingToRecover { path: self.path.into(), remedy }
    }

    pub fn recover(
        &self,
        out: &mut dyn Write,
        advance: &(dyn Fn(usize) + Sync),
    ) -> Result<Recovered, Error> {
        let failed = &|cause| Error::Read { path: self.path.into(), cause };
        let path = self.copy.as_ref().map_or(self.path, NamedTempFile::path);
        let (file, mut reader) =
            (File::open(path).map_err(failed)?, ImageReader::open(path).map_err(failed)?);
        let len = file.metadata().map_err(failed)?.len();
        let SearchResult { candidates, newer_version } =
            search::search(path, len, advance).map_err(failed)?;
        if let Some(version) =
            newer_version.filter(|_| !candidates.iter().any(|it| it.is(Kind::Tally)))
        {
            return Err(Error::NewerFormat { path: self.path.into(), version });
        }
        let is_in_memory = |kind| matches!(kind, Kind::Tally | Kind::Stack | Kind::RingFile);
        if self.start.starts_with(&MAGIC) && !candidates.iter().any(|it| is_in_memory(it.kind)) {
            return Err(self.nothing(false));
        }
        let label = candidates.iter().find(|it| it.is(Kind::RingFile));
        let ring_bytes = label.map(|it| reader.payload(it).map(image::number)).transpose();
        let ring_bytes = ring_bytes.map_err(failed)?.flatten();
        let ring_bytes = ring_bytes.filter(|&bytes| !core::is_core(self.start) && len <= bytes);
        let Core { bytes, fatal_signal } = Core::read(&file).unwrap_or_default();

        let mut result = Recovered { schema: SCHEMA, ..Recovered::default() };
        if let missing @ 1.. = ring_bytes.unwrap_or(bytes).saturating_sub(len) {
            result.warn(&format!("the file lacks its last {}", bytesize::ByteSize(missing)));
        }
        if !is_image(self.start) || (is_ring_file(self.start) && label.is_none()) {
            result.warn("the file's start is damaged, so more may be lost than is counted");
        }
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            result.warn(
                "its process still runs, so this is of no one moment; `luge snapshot` takes one",
            );
        }
        drop(file);
        let has_blocks = candidates
            .iter()
            .any(|it| it.header.source().pid != 0 && it.state == search::State::Sound);
        let is_ring_file = ring_bytes.is_some();
        let assembler = Assembler { reader, out, failed, result, is_ring_file, fatal_signal };
        assembler.run(candidates)?.ok_or_else(|| self.nothing(has_blocks))
    }
}

/// Writes a trace of all that is sound in the ring file or core dump at `path`. It needs no binary.
///
/// [`Trace::open`](crate::Trace::open) does this by itself, unless the file's start is damaged.
///
/// # Errors
/// If the file cannot be read or holds nothing of luge's, or `out` fails.
pub fn recover(path: impl AsRef<Path>, mut out: impl Write) -> Result<Recovered, Error> {
    let (path, mut start) = (path.as_ref(), Vec::new());
    let failed = |cause| Error::Read { path: path.into(), cause };
    let file = File::open(path).map_err(failed)?;
    (&file).take(HEADER_BYTES as u64).read_to_end(&mut start).map_err(failed)?;
    Image::of(path, &file, &start)?.recover(&mut out, &|_| ())
}
