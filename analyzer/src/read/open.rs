//! From paths to a [`Trace`].

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use luge_format::block::MAGIC;

use super::index::Index;
use super::recover::{self, Image};
use super::scan::{self, ScanResult};
use super::xray::{self, InstrumentationMap};
use crate::binary::symbols::{Symbols, identity_of};
use crate::trace::{Block, Progress, TraceFile};
use crate::{Error, Trace};

/// How to open a [`Trace`].
#[derive(Clone, Default)]
#[must_use]
pub struct OpenOptions {
    instr_map: Option<PathBuf>,
    symbols: Vec<PathBuf>,
    merges_generics: bool,
    is_without_sources: bool,
    progress: Option<Progress>,
}

/// What to do about a file that starts with these bytes and holds no block.
fn remedy(start: &[u8]) -> &'static str {
    let letters: Vec<_> = start.iter().copied().filter(|&byte| byte != 0).collect();
    if MAGIC.starts_with(start) || start.starts_with(&MAGIC) {
        "It starts like one, but is cut off or damaged within its first block; record it again"
    } else if memchr::memmem::find(&letters, b"LUGE").is_some() {
        "It was one, but has been saved or sent as text; copy it again as binary"
    } else if start.starts_with(b"\x7fELF") {
        "It is a program; trace it with `luge record -- PROGRAM`"
    } else if start.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) {
        "Make one with `luge record -- PROGRAM`. This is text, which only `luge diff` reads, and only just as `luge report --json` printed it"
    } else {
        "Make one with `luge record -- PROGRAM`; unpack it first if it is compressed. For a damaged ring file or core dump, use `luge recover`"
    }
}

/// The state of one call of [`OpenOptions::open`].
struct Opener<'a> {
    map: Option<InstrumentationMap>,
    index: Index,
    files: Vec<TraceFile>,
    /// Is told the number of bytes of each read.
    advance: &'a (dyn Fn(usize) + Sync),
}

impl Opener<'_> {
    /// Indexes one file. Returns what else it held, and any copy that later reads are to use.
    fn read(
        &mut self,
        path: &Path,
        file: &File,
        start: &[u8],
    ) -> io::Result<(ScanResult, Option<File>)> {
        let add = |block: Block| self.index.add(self.files.len() as u32, block).is_some();
        let (metadata, advance, mut stream) = (file.metadata()?, self.advance, start.chain(file));
        let Some(header) = xray::Header::parse(start) else {
            if metadata.is_file() {
                let is_trace = start.starts_with(&MAGIC);
                let checked =
                    scan::check_ahead(path, if is_trace { metadata.len() } else { 0 }, advance);
                let mut source = |offset, buffer: &mut [u8]| {
                    scan::read_at(file, offset, buffer).inspect(|&len| advance(len))
                };
                return Ok((scan::scan(&mut source, &checked, add)?, None));
            }
            // A pipe cannot be read twice.
            let mut copy = tempfile::tempfile()?;
            let mut source = |_, buffer: &mut [u8]| {
                stream.read(buffer).and_then(|len| copy.write_all(&buffer[..len]).map(|()| len))
            };
            return Ok((scan::scan(&mut source, &[], add)?, Some(copy)));
        };
        let (mut log, converted) = (file.try_clone()?, tempfile::tempfile()?);
        if !metadata.is_file() {
            log = tempfile::tempfile()?;
            io::copy(&mut stream, &mut log)?;
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let damaged = xray::convert(&log, header, self.map.as_ref(), &name, &converted, advance)?;
        let scanned =
            scan::scan(&mut |offset, buffer| scan::read_at(&converted, offset, buffer), &[], add)?;
        Ok((ScanResult { damaged, ..scanned }, Some(converted)))
    }

    /// Indexes a ring file or a core dump, by way of a trace that is recovered from it.
    fn read_image(&mut self, image: &Image) -> Result<(ScanResult, Option<File>), Error> {
        let add = |block: Block| self.index.add(self.files.len() as u32, block).is_some();
        let copy = tempfile::tempfile()?;
        image.recover(&mut io::BufWriter::new(&copy), self.advance)?;
        let scanned = scan::scan(&mut |at, buffer| scan::read_at(&copy, at, buffer), &[], add)?;
        Ok((scanned, Some(copy)))
    }

    /// Indexes the file at `path`, and returns how many of its blocks are damaged.
    fn add(&mut self, path: PathBuf) -> Result<u64, Error> {
        let failed = |cause| Error::Read { path: path.clone(), cause };
        let (file, mut start) = (File::open(&path).map_err(failed)?, Vec::new());
        (&file).take(xray::HEADER_BYTES as u64).read_to_end(&mut start).map_err(failed)?;
        let log = xray::Header::parse(&start);
        if let Some(problem) = log.and_then(xray::Header::problem) {
            return Err(Error::XRay { path, problem });
        }
        let (scanned, copy) = if recover::is_image(&start) {
            self.read_image(&Image::of(&path, &file, &start)?)?
        } else {
            self.read(&path, &file, &start).map_err(failed)?
        };
        if self.index.has_met_image {
            let remedy = "It is a damaged ring file or core dump; use `luge recover`";
            return Err(Error::NotATrace { path, remedy });
        }
        match (scanned.newer_version, scanned.blocks) {
            (Some(version), _) => return Err(Error::NewerFormat { path, version }),
            (None, 0) if start.is_empty() => return Err(Error::Empty { path }),
            (None, 0) if log.is_some() => {
                return Err(Error::XRay { path, problem: xray::NO_EVENTS });
            }
            (None, 0) => return Err(Error::NotATrace { path, remedy: remedy(&start) }),
            _ => self.files.push(TraceFile { path, copy: copy.map(Mutex::new) }),
        }
        Ok(scanned.damaged)
    }
}

impl Trace {
    /// Reads through each file once, checking every block. A file is a luge trace, a ring file, a core
    /// dump, or a log of LLVM XRay's. [`OpenOptions`] has more choices.
    ///
    /// # Errors
    /// If a file cannot be read, is not a trace, or is of a newer format.
    pub fn open(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, Error> {
        OpenOptions::default().open(paths)
    }
}

impl OpenOptions {
    /// Takes the names of the functions in XRay's logs from this binary. Without it, they are `#ID`.
    pub fn instr_map(mut self, binary: impl Into<PathBuf>) -> Self {
        self.instr_map = Some(binary.into());
        self
    }

    /// Takes the names of a stripped program's or library's functions from this file: the same build
    /// before it was stripped, or its debug file. Each such file may be given.
    pub fn symbols(mut self, binary: impl Into<PathBuf>) -> Self {
        self.symbols.push(binary.into());
        self
    }

    /// Makes all instances of a generic function one function, whose name has no generic arguments.
    pub fn merge_generics(mut self) -> Self {
        self.merges_generics = true;
        self
    }

    /// Leaves files and lines out of all views. Otherwise, if a trace does not store them, its first view
    /// reads the debug information of the programs that were recorded. That is still read where it must
    /// tell apart functions of one name, in several programs or when generics are merged.
    pub fn without_sources(mut self) -> Self {
        self.is_without_sources = true;
        self
    }

    /// Tells `progress`, from any thread, how many of how many bytes have been read: while the trace
    /// is opened, and again in each pass of each view. The two are equal when a pass ends.
    pub fn progress(mut self, progress: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        self.progress = Some(Arc::new(progress));
        self
    }

    /// Opens the files at `paths` as [`Trace::open`] does, with these options.
    ///
    /// # Errors
    /// As there, or if the binary has no map of XRay's, or symbols are of another build.
    pub fn open(&self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Trace, Error> {
        let paths: Vec<_> = paths.into_iter().map(|it| it.as_ref().to_owned()).collect();
        let all = 1 + paths.iter().flat_map(|it| it.metadata()).map(|it| it.len()).sum::<u64>();
        let tell = |done: u64| self.progress.iter().for_each(|progress| progress(done, all));
        let done = AtomicU64::new(0);
        let mut opener = Opener {
            map: self.instr_map.as_deref().map(InstrumentationMap::of).transpose()?,
            index: Index::new(),
            files: Vec::new(),
            advance: &|bytes| tell(done.fetch_add(bytes as u64, Relaxed).min(all - 1)),
        };
        opener.index.names.is_without_sources = self.is_without_sources;
        opener.index.names.files =
            self.symbols.iter().map(|it| Symbols::of(it)).collect::<Result<_, _>>()?;
        let damaged: Result<u64, _> = paths.into_iter().map(|path| opener.add(path)).sum();
        tell(all);

        let (mut store, mut names) = opener.index.resolve();
        store.damaged_blocks = damaged?.saturating_add(store.damaged_blocks);
        (store.files, store.progress) = (opener.files, self.progress.clone());
        if store.processes.is_empty() {
            return Err(Error::NoProcess);
        }
        let is_used = |file: &&Symbols| {
            let mut objects = store.processes.iter().flat_map(|it| &it.described.objects);
            names.stripped.contains_key(&file.identity)
                || objects.any(|it| identity_of(it) == file.identity)
        };
        if let Some(other) = names.files.iter().find(|it| !is_used(it)) {
            let problem = "is not a build that was recorded; give the one with the same build id, which `readelf -n` shows";
            return Err(Error::Binary { path: other.path.clone(), problem });
        }
        names.separate_namesakes(&store);
        let trace = Trace::whole(store, names);
        Ok(if self.merges_generics { trace.merging_generics() } else { trace })
    }
}
