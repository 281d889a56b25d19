//! Trace files, indexed: their processes, threads and functions, and where their events lie.

mod health;
mod index;
mod scan;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

pub use health::{Health, Shed};
use luge_format::checkpoint::Checkpoint;
use luge_format::process::{self, Status};
use luge_format::record::{Record, Records};
use luge_format::{TickRate, Ticks};
use rustc_hash::FxHashMap;

use crate::Error;

/// One or more trace files, read as one. Functions of the same name are one function.
pub struct Trace {
    files: Vec<(PathBuf, Mutex<File>)>,
    pub(crate) names: Names,
    pub(crate) processes: Vec<Process>,
    health: Health,
}

pub(crate) struct Names {
    pub functions: Vec<String>,
    by_name: FxHashMap<String, usize>,
    symbols: Vec<Symbol>,
}

/// A function as one program described it.
pub(crate) struct Symbol {
    /// Its place in [`Names::functions`].
    pub function: usize,
    pub is_async: bool,
    pub arguments: Vec<String>,
    pub results: Vec<String>,
}

pub(crate) struct Process {
    pub pid: u32,
    pub described: process::Process,
    pub rate: TickRate,
    /// The last moment that it is known to have been recording.
    pub end: Ticks,
    /// If its counter was unsteady, how long it ran by the system's clock. Else there is no limit.
    pub longest: Ticks,
    /// Whether its counter and the system's clock disagree about how long it ran.
    pub has_drifted: bool,
    pub status: Status,
    /// The place in [`Names::symbols`] of each id.
    symbols: Vec<Option<u32>>,
    /// The ids that were traced for only a part of the recording, and when the budget shed each.
    pub partial: FxHashMap<u32, Option<Ticks>>,
    pub threads: Vec<Thread>,
    /// How long after the first recording it started.
    offset_ns: u64,
}

#[derive(Default)]
pub(crate) struct Thread {
    pub tid: u32,
    pub name: String,
    /// In order, perhaps with gaps.
    pub blocks: Vec<BlockPlace>,
    pub checkpoint: Option<LastCheckpoint>,
}

pub(crate) struct LastCheckpoint {
    pub sequence: u64,
    pub time: Ticks,
    pub state: Checkpoint,
}

pub(crate) struct BlockPlace {
    file: usize,
    offset: u64,
    len: usize,
    pub sequence: u64,
    pub time: Ticks,
}

impl LastCheckpoint {
    /// No call that was open at the checkpoint began later than this.
    pub fn last_entry(&self) -> Ticks {
        Records::new(&self.state.tail).fold(self.time, |now, record| match record {
            Record::Enter { delta, .. } => Ticks(now.0.wrapping_add(delta.into())),
            Record::Time(time) => time,
            _ => now,
        })
    }
}

impl Default for Names {
    fn default() -> Self {
        let mut names =
            Self { functions: Vec::new(), by_name: FxHashMap::default(), symbols: Vec::new() };
        for name in ["[name lost]", "[outer calls]", "[deeper calls]"] {
            let function = names.intern(name.into());
            names.symbols.push(Symbol {
                function,
                is_async: false,
                arguments: Vec::new(),
                results: Vec::new(),
            });
        }
        names
    }
}

impl Names {
    /// Stands for a function whose block of names was damaged.
    pub const UNKNOWN: usize = 0;
    /// Stands for the calls outside those that a block lists, when the block before is missing.
    pub const OUTER: usize = 1;
    /// Stands for the calls beyond the greatest depth of a tree.
    pub const DEEPER: usize = 2;

    fn intern(&mut self, name: String) -> usize {
        *self.by_name.entry(name).or_insert_with_key(|name| {
            self.functions.push(name.clone());
            self.functions.len() - 1
        })
    }

    #[inline]
    pub fn symbol(&self, process: &Process, id: u32) -> &Symbol {
        let known = process.symbols.get(id as usize).copied().flatten();
        &self.symbols[known.map_or(Self::UNKNOWN, |symbol| symbol as usize)]
    }

    pub fn outer(&self) -> &Symbol {
        &self.symbols[Self::OUTER]
    }

    /// The names of the functions that were traced.
    pub fn traced(&self) -> impl Iterator<Item = &str> {
        self.functions[Self::DEEPER + 1..].iter().map(String::as_str)
    }
}

impl Process {
    /// A moment as time since the trace began.
    pub fn time_ns(&self, time: Ticks) -> u64 {
        let since_start = time.since(self.described.calibration[1].ticks).min(self.longest);
        self.offset_ns.saturating_add(self.rate.ns(since_start))
    }

    /// Whether `id` is that of a function, and not unknown or a further id of an async one.
    pub fn names_id(&self, id: u32) -> bool {
        self.symbols.get(id as usize).is_some_and(Option::is_some)
    }

    /// The program's file name.
    pub fn program(&self) -> &str {
        self.described.command.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
    }
}

/// Passes on what it reads, and keeps a copy, as a pipe cannot be read twice.
struct Spool<'a>(File, &'a mut File);

impl Read for Spool<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(buffer)?;
        io::Write::write_all(self.1, &buffer[..len]).map(|()| len)
    }
}

/// What to do about a file that starts with these bytes and holds no block.
fn remedy(start: &[u8]) -> &'static str {
    let letters: Vec<_> = start.iter().copied().filter(|&byte| byte != 0).collect();
    if luge_format::block::MAGIC.starts_with(start) || start.starts_with(&luge_format::block::MAGIC)
    {
        "It starts like one, but is cut off or damaged within its first block; record it again"
    } else if memchr::memmem::find(&letters, b"LUGE").is_some() {
        "It was one, but has been saved or sent as text; copy it again as binary"
    } else if start.starts_with(b"\x7fELF") {
        "It is a program; trace it with `luge record -- PROGRAM`"
    } else {
        "Make one with `luge record -- PROGRAM`; unpack it first if it is compressed"
    }
}

impl Trace {
    /// Reads through each file once, checking every block.
    ///
    /// # Errors
    /// If a file cannot be read, is not a trace, or is of a newer format.
    pub fn open(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, Error> {
        let (mut index, mut files, mut damaged) = (index::Index::default(), Vec::new(), 0);
        for path in paths {
            let path = path.as_ref().to_owned();
            let add = |block: scan::Block| index.add(files.len(), block).is_some();
            let read = || {
                let file = File::open(&path)?;
                if file.metadata()?.is_file() {
                    return Ok((scan::scan(&file, add)?, file));
                }
                let mut copy = tempfile::tempfile()?;
                Ok((scan::scan(Spool(file, &mut copy), add)?, copy))
            };
            let (findings, file) =
                read().map_err(|cause| Error::Read { path: path.clone(), cause })?;
            match findings.newer_version {
                Some(version) => return Err(Error::NewerFormat { path, version }),
                None if findings.start.is_empty() => return Err(Error::Empty { path }),
                None if findings.blocks == 0 => {
                    return Err(Error::NotATrace { path, remedy: remedy(&findings.start) });
                }
                None => damaged += findings.damaged,
            }
            files.push((path, Mutex::new(file)));
        }

        let (mut processes, headless) = index.resolve();
        let start_ns = processes.first().ok_or(Error::NoProcess)?.described.calibration[1].wall_ns;
        for process in &mut processes {
            process.offset_ns = process.described.calibration[1].wall_ns - start_ns;
        }
        let health = Health::of(&processes, &index.names, damaged, headless, index.warnings);
        Ok(Self { files, names: index.names, processes, health })
    }

    /// How long it is, and how whole.
    pub fn health(&self) -> &Health {
        &self.health
    }

    /// What its reader should know, in words: what was lost, damaged or cut off.
    pub fn warnings(&self) -> &[String] {
        &self.health.warnings
    }

    /// The greatest minimum duration of its recordings.
    pub(crate) fn min_duration_ns(&self) -> u64 {
        self.processes.iter().map(|it| it.described.min_duration_ns).max().unwrap_or(0)
    }

    pub(crate) fn read(&self, block: &BlockPlace, payload: &mut Vec<u8>) -> Result<(), Error> {
        let (path, file) = &self.files[block.file];
        let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
        payload.resize(block.len, 0);
        let read = file.seek(SeekFrom::Start(block.offset)).and_then(|_| file.read_exact(payload));
        read.map_err(|cause| Error::Read { path: path.clone(), cause })
    }
}
