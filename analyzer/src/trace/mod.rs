//! A trace's index: its processes, threads and functions, and where their events lie in its files.

mod black_box;
mod blocks;
mod call_filter;
mod clock;
mod definitions;
mod health;
mod merged;
mod names;
mod namesakes;
mod process;
mod select;
mod skipped;
mod store;
pub(crate) mod stored_sources;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use black_box::{BlackBox, Channel, MessageBlock};
pub(crate) use blocks::{Block, BlockLocation, BlockReader, TraceFile, encode_block};
pub(crate) use call_filter::CallFilter;
pub use clock::Clock;
pub(crate) use health::coarse_clock_note;
pub use health::{Health, Shed};
pub(crate) use names::{Names, Symbol};
pub(crate) use process::{
    FunctionIds, Incident, LastCheckpoint, LastTree, Process, SelectedProcess, Thread,
};
pub(crate) use select::some_of;
pub use select::{By, Selection};
pub use skipped::SkippedFunction;
pub(crate) use store::{Progress, Store};
pub(crate) use stored_sources::StoredSources;

/// One or more trace files, read as one, or a [selection](Trace::select) from them. Functions of
/// the same name and source file are one function. A clone is cheap.
#[derive(Clone)]
pub struct Trace {
    store: Arc<Store>,
    names: Arc<Names>,
    /// The index of each selected process, and the indexes of its selected threads.
    indexes: Vec<(usize, Vec<usize>)>,
    pub(crate) filter: CallFilter,
    /// Blocks that lie wholly outside this time are not read; see [`Trace::near`].
    pub(crate) read_ns: Option<Range<u64>>,
    health: Health,
}

impl Trace {
    /// The trace of all that `store` holds.
    pub(crate) fn whole(store: Store, names: Names) -> Self {
        let indexes = store.processes.iter().map(|it| (0..it.threads.len()).collect());
        let indexes = indexes.enumerate().collect();
        Self::new(Arc::new(store), Arc::new(names), indexes, CallFilter::default())
    }

    fn new(
        store: Arc<Store>,
        names: Arc<Names>,
        indexes: Vec<(usize, Vec<usize>)>,
        filter: CallFilter,
    ) -> Self {
        let mut trace =
            Self { store, names, indexes, filter, read_ns: None, health: Health::default() };
        trace.health = Health::of(&trace.processes(), &trace.store, &trace.names);
        trace
    }

    /// How long the trace is, and how whole.
    pub fn health(&self) -> &Health {
        &self.health
    }

    /// What the trace's reader should know, in words: what was lost, damaged or cut off.
    pub fn warnings(&self) -> &[String] {
        &self.health.warnings
    }

    /// This trace, of which only the blocks around `time_ns` are read. That suits a view which needs nothing else,
    /// not even the end of a call that goes on.
    pub(crate) fn near(&self, time_ns: Range<u64>) -> Self {
        Self { read_ns: Some(time_ns), ..self.clone() }
    }

    pub(crate) fn names(&self) -> &Names {
        &self.names
    }

    pub(crate) fn block_reader(&self) -> BlockReader<'_> {
        BlockReader::new(&self.store.files)
    }

    pub(crate) fn processes(&self) -> Vec<SelectedProcess<'_>> {
        let selected = |(process, threads): &(usize, Vec<usize>)| {
            let process = &self.store.processes[*process];
            SelectedProcess {
                process,
                threads: threads.iter().map(|&at| &process.threads[at]).collect(),
            }
        };
        self.indexes.iter().map(selected).collect()
    }

    /// Each selected thread that has stored calls, with its process.
    pub(crate) fn threads(&self) -> impl Iterator<Item = (&Process, &Thread)> {
        self.all_threads().filter(|(_, thread)| !thread.blocks.is_empty())
    }

    /// Each selected thread, even one that has only totals or messages.
    pub(crate) fn all_threads(&self) -> impl Iterator<Item = (&Process, &Thread)> {
        let selected_processes = self.processes().into_iter();
        selected_processes
            .flat_map(|it| it.threads.into_iter().map(move |thread| (it.process, thread)))
    }

    /// When the first recording began, since the Unix epoch; zero if none says.
    pub(crate) fn start_wall_ns(&self) -> u64 {
        self.store.processes.iter().map(Process::start_wall_ns).find(|&it| it != 0).unwrap_or(0)
    }

    /// The time since the Unix epoch of the moment `ns` after the trace began, if the trace says.
    pub(crate) fn wall_ns(&self, ns: u64) -> Option<u64> {
        Some(self.start_wall_ns()).filter(|&start| start != 0)?.checked_add(ns)
    }

    /// The greatest minimum duration of the selected recordings.
    pub(crate) fn min_duration_ns(&self) -> u64 {
        self.processes().iter().map(|it| it.process.described.min_duration_ns).max().unwrap_or(0)
    }

    pub(crate) fn tell_progress(&self, done: u64, all: u64) {
        self.store.progress.iter().for_each(|progress| progress(done, all));
    }
}
