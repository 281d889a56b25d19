//! Opening traces as the flags say, with a progress bar.

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use luge_analyzer::{Error, OpenOptions, Report, Trace};

use crate::cli::Reading;

/// Work that is done sooner shows no progress.
const QUIET: Duration = Duration::from_millis(400);
/// Room for a byte order mark and some white space.
const SNIFFED_BYTES: u64 = 32;

fn progress_bar() -> impl Fn(u64, u64) + Send + Sync {
    let (began, shown) = (Instant::now(), Mutex::new(None::<ProgressBar>));
    move |done, all| {
        let mut shown = shown.lock().unwrap_or_else(PoisonError::into_inner);
        if done == all {
            shown.take().inspect(|bar| bar.finish_and_clear());
        } else if began.elapsed() > QUIET {
            let style = || ProgressStyle::with_template("luge: reading {wide_bar} {percent:>3}%");
            let new = || {
                ProgressBar::new(all).with_style(style().unwrap_or(ProgressStyle::default_bar()))
            };
            shown.get_or_insert_with(new).set_position(done);
        }
    }
}

pub fn source(path: &Path) -> &Path {
    if path == Path::new("-") { Path::new("/dev/stdin") } else { path }
}

pub fn use_threads(count: impl Into<usize>) {
    // This fails only if the pool was made for an earlier trace.
    let _ = rayon::ThreadPoolBuilder::new().num_threads(count.into()).build_global();
}

/// Whether the output has the files and lines of functions. Finding them may mean reading a large program.
#[derive(Clone, Copy, PartialEq)]
pub enum Sources {
    Shown,
    Unused,
}

impl Sources {
    /// Tables have no room for files and lines.
    pub fn only_in_json(is_json: bool) -> Self {
        if is_json { Self::Shown } else { Self::Unused }
    }
}

pub fn open(
    files: &[impl AsRef<Path>],
    reading: &Reading,
    sources: Sources,
) -> Result<Trace, Error> {
    reading.jobs.into_iter().for_each(use_threads);
    let mut options = reading.instr_map.iter().fold(OpenOptions::default(), OpenOptions::instr_map);
    options = reading.symbols.iter().fold(options, OpenOptions::symbols);
    if reading.merge_generics {
        options = options.merge_generics();
    }
    if sources == Sources::Unused {
        options = options.without_sources();
    }
    if std::io::stderr().is_terminal() {
        options = options.progress(progress_bar());
    }
    options.open(files.iter().map(|it| source(it.as_ref())))?.select(&reading.selection())
}

/// The report that `path` holds, or that of the trace there.
pub fn report(path: &Path, reading: &Reading, sources: Sources) -> Result<Report, Error> {
    let read = || {
        let (mut file, mut bytes) = (std::fs::File::open(source(path))?, Vec::new());
        (&file).take(SNIFFED_BYTES).read_to_end(&mut bytes)?;
        if encoding_rs::UTF_8.decode(&bytes).0.trim_start().starts_with('{') {
            return file.read_to_end(&mut bytes).map(|_| InputKind::Report(bytes));
        } else if file.metadata()?.is_file() {
            return Ok(InputKind::Trace);
        }
        let mut copy = tempfile::NamedTempFile::new()?;
        std::io::copy(&mut bytes.chain(file), &mut copy).map(|_| InputKind::Piped(copy))
    };
    match read() {
        Ok(InputKind::Report(bytes)) => {
            let report = Report::from_json(&bytes, path, &reading.selection())?;
            if reading.merge_generics { report.with_merged_names(path) } else { Ok(report) }
        }
        Ok(InputKind::Piped(copy)) => Report::of(&open(&[copy], reading, sources)?),
        // Opening the file as a trace says what is wrong.
        Ok(InputKind::Trace) | Err(_) => {
            Report::of(&open(&[PathBuf::from(path)], reading, sources)?)
        }
    }
}

enum InputKind {
    Report(Vec<u8>),
    Trace,
    /// A trace that cannot be read from its start again.
    Piped(tempfile::NamedTempFile),
}
