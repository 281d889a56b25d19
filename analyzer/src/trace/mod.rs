//! Trace files, indexed: their processes, threads and functions, and where their events lie.

mod black_box;
mod definitions;
mod files;
mod health;
mod index;
mod merged;
mod names;
mod namesakes;
mod open;
mod process;
mod scan;
mod select;
mod skipped;
mod xray;

use std::path::Path;
use std::sync::Arc;

pub(crate) use black_box::{BlackBox, Channel, MessageBlock};
pub(crate) use files::BlockReader;
pub use health::{Health, Shed};
pub(crate) use names::{Names, Symbol};
pub use open::OpenOptions;
pub(crate) use process::{BlockPlace, LastCheckpoint, Process, Thread};
pub use select::{By, Selection};
pub(crate) use select::{CallFilter, some_of};
pub use skipped::SkippedFunction;
pub(crate) use xray::is_xray_log;

use crate::Error;
use crate::sources::StoredSources;

/// One or more trace files, read as one, or a [selection](Trace::select) from them. Functions of
/// the same name and source file are one function. A clone is cheap.
#[derive(Clone)]
pub struct Trace {
    store: Arc<Store>,
    names: Arc<Names>,
    /// The place of each selected process, and those of its selected threads.
    places: Vec<(usize, Vec<usize>)>,
    pub(crate) filter: CallFilter,
    health: Health,
}

/// All that the files hold.
struct Store {
    files: Vec<files::TraceFile>,
    sources: StoredSources,
    /// In order of starting.
    processes: Vec<Process>,
    damaged_blocks: u64,
    /// How many recordings lack their first block.
    headless: u64,
    progress: Option<open::Progress>,
}

/// A selected process, and its selected threads.
pub(crate) struct Part<'a> {
    pub process: &'a Process,
    pub threads: Vec<&'a Thread>,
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

    fn new(
        store: Arc<Store>,
        names: Arc<Names>,
        places: Vec<(usize, Vec<usize>)>,
        filter: CallFilter,
    ) -> Self {
        let mut trace = Self { store, names, places, filter, health: Health::default() };
        trace.health = Health::of(&trace);
        trace
    }

    /// How long it is, and how whole.
    pub fn health(&self) -> &Health {
        &self.health
    }

    /// What its reader should know, in words: what was lost, damaged or cut off.
    pub fn warnings(&self) -> &[String] {
        &self.health.warnings
    }

    pub(crate) fn names(&self) -> &Names {
        &self.names
    }

    pub(crate) fn parts(&self) -> Vec<Part<'_>> {
        let part = |(process, threads): &(usize, Vec<usize>)| {
            let process = &self.store.processes[*process];
            Part { process, threads: threads.iter().map(|&at| &process.threads[at]).collect() }
        };
        self.places.iter().map(part).collect()
    }

    /// Each selected thread that has stored calls, with its process.
    pub(crate) fn threads(&self) -> impl Iterator<Item = (&Process, &Thread)> {
        self.all_threads().filter(|(_, thread)| !thread.blocks.is_empty())
    }

    /// Also those that have only totals or messages.
    pub(crate) fn all_threads(&self) -> impl Iterator<Item = (&Process, &Thread)> {
        let parts = self.parts().into_iter();
        parts.flat_map(|it| it.threads.into_iter().map(move |thread| (it.process, thread)))
    }

    /// When the first recording began, since the Unix epoch; zero if none says.
    pub(crate) fn start_wall_ns(&self) -> u64 {
        self.store.processes.iter().map(Process::start_wall_ns).find(|&it| it != 0).unwrap_or(0)
    }

    /// The greatest minimum duration of its recordings.
    pub(crate) fn min_duration_ns(&self) -> u64 {
        self.parts().iter().map(|it| it.process.described.min_duration_ns).max().unwrap_or(0)
    }

    pub(crate) fn tell_progress(&self, done: u64, all: u64) {
        self.store.progress.iter().for_each(|progress| progress(done, all));
    }
}
