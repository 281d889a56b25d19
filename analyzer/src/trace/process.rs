//! One recording, and its threads.

use std::ops::Range;
use std::sync::Arc;

use luge_format::checkpoint::{Checkpoint, Mishaps};
use luge_format::contexts::{Calibration, TreeSummary};
use luge_format::process::{self, Status};
use luge_format::{TickRate, Ticks};
use rustc_hash::FxHashMap;

use super::{BlackBox, BlockLocation};

pub(crate) struct Process {
    pub recording: u64,
    pub pid: u32,
    pub described: process::Process,
    pub rate: TickRate,
    /// The last moment that the process is known to have been recording.
    pub end: Ticks,
    /// How long the process ran by the system's clock, if its counter was unsteady. No call is longer.
    pub longest: Ticks,
    /// Whether the counter and the system's clock disagree about how long the process ran.
    pub has_drifted: bool,
    pub status: Status,
    /// If the recording's files are all snapshots of a last part, when the earliest part begins; otherwise
    /// zero.
    pub window_start: Ticks,
    pub ids: FunctionIds,
    /// The ids that were traced for only a part of the recording, and when the budget shed each.
    pub partial: FxHashMap<u32, Option<Ticks>>,
    /// When the budget first stopped the recording of wakes.
    pub wakes_shed_at: Option<Ticks>,
    /// The functions that could not be traced, for all or a part of it.
    pub skipped: Vec<luge_format::skipped::Skipped>,
    pub warnings: Vec<String>,
    pub threads: Vec<Thread>,
    /// The moments at which the trace has the tree of every thread, in order.
    pub rounds: Vec<Ticks>,
    /// What luge's fast paths cost; zero if that is unknown.
    pub calibration: Calibration,
    /// How long after the first recording this one started.
    pub offset_ns: u64,
    /// The process's messages, which all of its recordings share.
    pub black_box: Option<Arc<BlackBox>>,
    /// The messages of this time belong to this recording.
    pub message_window: Range<Ticks>,
    /// In order of time.
    pub incidents: Vec<Incident>,
}

/// A selected process, and its selected threads.
pub(crate) struct SelectedProcess<'a> {
    pub process: &'a Process,
    pub threads: Vec<&'a Thread>,
}

impl SelectedProcess<'_> {
    /// Whether the counts of `thread` are in a selected checkpoint. A flight recorder has one sum for all
    /// the threads that have ended.
    pub fn has_counters(&self, thread: &Thread) -> bool {
        let is_whole = self.threads.len() == self.process.threads.len();
        let has_own = thread.number != 0 && thread.checkpoint.is_some();
        !self.process.status.is_recovered && (is_whole || !self.process.described.flight || has_own)
    }

    /// Whether the calls of `thread` are in a selected tree: its own, or the sum of those that have ended.
    pub fn is_in_trees(&self, thread: &Thread) -> bool {
        let is_summed = self.process.described.flight && self.has_counters(thread);
        !thread.trees.is_empty() || thread.blocks.is_empty() || is_summed
    }
}

/// Maps each function id of one process to the index of its symbol. An unknown id has symbol 0.
pub(crate) struct FunctionIds {
    /// The low ids, as far as a table of them is not much larger than the map.
    low: Vec<u32>,
    all: FxHashMap<u32, u32>,
}

impl FunctionIds {
    pub fn new(all: FxHashMap<u32, u32>) -> Self {
        let len = all.keys().max().map_or(0, |id| id + 1).min(8 * all.len() as u32 + 64);
        Self { low: (0..len).map(|id| all.get(&id).copied().unwrap_or(0)).collect(), all }
    }

    /// Whether `id` is a function's, and not unknown or a further id of an async function.
    pub fn contains(&self, id: u32) -> bool {
        self.all.contains_key(&id)
    }

    #[inline]
    pub fn symbol_index(&self, id: u32) -> usize {
        self.low.get(id as usize).copied().unwrap_or_else(|| self.high(id)) as usize
    }

    #[cold]
    fn high(&self, id: u32) -> u32 {
        self.all.get(&id).copied().unwrap_or(0)
    }
}

/// A crash or a panic.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Incident {
    pub time: Ticks,
    pub tid: u32,
    pub text: String,
}

#[derive(Default)]
pub(crate) struct Thread {
    /// The thread's number in the recording. A flight recorder counts the threads that ended under 0.
    pub number: u32,
    pub tid: u32,
    pub name: String,
    /// In order, perhaps with gaps.
    pub blocks: Vec<BlockLocation>,
    pub checkpoint: Option<LastCheckpoint>,
    /// The blocks of the thread's tree of calling contexts, in order of time.
    pub trees: Vec<BlockLocation>,
    pub last_tree: Option<LastTree>,
    pub has_messages: bool,
    /// In order of time.
    pub switches: Vec<BlockLocation>,
    pub lost_switches: u64,
}

/// What the last of a thread's trees says of the whole thread.
#[derive(Clone, Copy)]
pub(crate) struct LastTree {
    pub time: Ticks,
    pub has_ended: bool,
    pub summary: TreeSummary,
    /// The calls that were counted without the clock.
    pub counted_calls: u64,
}

pub(crate) struct LastCheckpoint {
    pub sequence: u64,
    pub time: Ticks,
    pub state: Checkpoint,
}

impl Thread {
    /// Whether the thread has stored calls, or counts of any.
    pub fn has_calls(&self) -> bool {
        !self.blocks.is_empty() || self.checkpoint.is_some()
    }

    /// The thread's checkpoint, if its tail continues the block that has this `sequence` number.
    pub fn checkpoint_after(&self, sequence: Option<u64>) -> Option<&LastCheckpoint> {
        self.checkpoint.as_ref().filter(|checkpoint| Some(checkpoint.sequence) == sequence)
    }

    /// How many of the thread's timed calls were under the minimum duration.
    pub fn short_calls(&self) -> u64 {
        let counts = self.checkpoint.iter().flat_map(|checkpoint| &checkpoint.state.counts);
        counts
            .filter(|(_, counts)| counts.own > Ticks(0))
            .fold(0, |sum, it| sum.saturating_add(it.1.short))
    }

    /// How many of the thread's calls were counted without the clock.
    pub fn counted_calls(&self) -> u64 {
        self.last_tree.map_or(0, |tree| tree.counted_calls)
    }

    pub fn mishaps(&self) -> Mishaps {
        self.checkpoint.as_ref().map_or_else(Mishaps::default, |it| it.state.mishaps)
    }

    /// How many of the thread's event blocks are not in the trace, as far as that can be known.
    pub fn missing_blocks(&self) -> u64 {
        let last = self.blocks.last().map(|block| block.sequence);
        let known = last.max(self.checkpoint.as_ref().map(|checkpoint| checkpoint.sequence));
        known.unwrap_or(0).saturating_sub(self.blocks.len() as u64)
    }

    /// The places of the blocks that hold all of `time`, the first of which lists all its open calls.
    pub fn blocks_during(&self, time: Range<Ticks>) -> Range<usize> {
        let earlier = self.blocks.partition_point(|block| block.time < time.start);
        let first = self.blocks[..earlier].iter().rposition(|block| block.lists_all);
        let end = self.blocks.partition_point(|block| block.time <= time.end) + 1;
        first.unwrap_or(0)..end.max(earlier).min(self.blocks.len())
    }

    /// The thread's name and id.
    pub fn label(&self) -> String {
        Self::label_of(&self.name, self.tid)
    }

    pub fn label_of(name: &str, tid: u32) -> String {
        format!("{}/{tid}", if name.is_empty() { "thread" } else { name })
    }
}

impl Process {
    pub fn start(&self) -> Ticks {
        self.described.calibration[1].ticks
    }

    /// Whether the process's threads kept trees of all their calls, and the trace has those.
    pub fn has_trees(&self) -> bool {
        !self.status.is_recovered && self.threads.iter().any(|thread| !thread.trees.is_empty())
    }

    /// The longest time between two rounds of trees.
    pub fn longest_round_ns(&self) -> u64 {
        let earlier = std::iter::once(self.start()).chain(self.rounds.iter().copied());
        let lengths = earlier.zip(&self.rounds).map(|(earlier, later)| later.since(earlier));
        self.rate.ns(lengths.max().unwrap_or_default())
    }

    pub fn start_wall_ns(&self) -> u64 {
        self.described.calibration[1].wall_ns
    }

    /// A moment as time since the trace began.
    #[inline]
    pub fn time_ns(&self, time: Ticks) -> u64 {
        self.offset_ns.saturating_add(self.rate.ns(time.since(self.start()).min(self.longest)))
    }

    /// A moment as time since the trace began, which is negative before that.
    pub fn signed_time_ns(&self, time: Ticks) -> i64 {
        let early_ns = self.rate.ns(self.start().since(time));
        let ns = i128::from(self.time_ns(time)) - i128::from(early_ns);
        ns.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// The first moment whose [`time_ns`](Self::time_ns) is at least `ns`.
    pub fn moment(&self, ns: u64) -> Ticks {
        let (mut low, mut high) = (0, u64::MAX);
        while low < high {
            let middle = low.midpoint(high);
            if self.time_ns(Ticks(middle)) < ns { low = middle + 1 } else { high = middle }
        }
        Ticks(low)
    }

    /// The [moments](Self::moment) of a stretch of time.
    pub fn moments(&self, time_ns: &Range<u64>) -> Range<Ticks> {
        self.moment(time_ns.start)..self.moment(time_ns.end)
    }

    /// Whether a checkpoint counts the calls that end in `block`.
    pub fn has_counted(&self, thread: &Thread, block: &BlockLocation) -> bool {
        // A flight recorder counts threads that have ended under no thread of their own.
        !self.status.is_recovered
            && (self.described.flight
                || thread.checkpoint.as_ref().is_some_and(|it| block.sequence <= it.sequence))
    }

    /// The moment from which no thread lacks a block, as a flight recorder overwrites each thread's oldest.
    pub fn whole_since(&self) -> Ticks {
        let mut since = Ticks(0);
        for thread in self.threads.iter().filter(|thread| thread.missing_blocks() > 0) {
            let mut runs = thread.blocks.chunk_by(|a, b| a.sequence.wrapping_add(1) == b.sequence);
            since = since.max(runs.next_back().map_or(Ticks(0), |last| last[0].time));
        }
        since
    }

    /// The program's file name.
    pub fn program(&self) -> &str {
        self.described.command.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
    }

    /// The process's program, id and host.
    pub fn label(&self) -> String {
        let at = if self.described.host.is_empty() { "" } else { "@" };
        format!("{}/{}{at}{}", self.program(), self.pid, self.described.host)
    }
}
