//! Sorts blocks by recording and thread as they are found, and then resolves them.

use std::collections::BTreeMap;
use std::sync::Arc;

use luge_format::block::{Header, Kind};
use luge_format::checkpoint::{Checkpoint, Mishap};
use luge_format::contexts::{ContextTree, OF_ENDED_THREAD};
use luge_format::function::{Function, Partial};
use luge_format::process::{self, Status};
use luge_format::record::{Record, Records};
use luge_format::skipped::Skipped;
use luge_format::sled::WAKES_ID;
use luge_format::switches::Switches;
use luge_format::{Anchor, TickRate, Ticks, image};
use rustc_hash::FxHashMap;

use crate::trace::{
    BlackBox, Block, BlockLocation, FunctionIds, Incident, LastCheckpoint, LastTree, Names,
    Process, Store, StoredSources, Thread,
};

#[derive(Default)]
pub struct Index {
    recordings: BTreeMap<u64, FoundRecording>,
    boxes: BTreeMap<u64, BlackBox>,
    pub names: Names,
    pub sources: StoredSources,
    /// What the writers of the files found damaged, by whose data it was.
    damaged_blocks: BTreeMap<(u64, u32), u64>,
    /// Whether a file had blocks that only a ring file or a core dump has.
    pub has_met_image: bool,
}

#[derive(Default)]
struct FoundRecording {
    pid: u32,
    process: Option<process::Process>,
    symbols: FxHashMap<u32, u32>,
    warnings: Vec<String>,
    incidents: Vec<Incident>,
    partial: FxHashMap<u32, Option<Ticks>>,
    skipped: BTreeMap<u32, Skipped>,
    /// The earliest window start among the recording's statuses.
    window_start: Option<Ticks>,
    threads: BTreeMap<u32, Thread>,
    /// Each snapshot counts from the start of the recording, so only the latest one's counts hold.
    earlier: LatestCounts,
    current: LatestCounts,
}

/// The counts of one stream or snapshot.
#[derive(Default)]
struct LatestCounts {
    status: Option<Status>,
    checkpoints: BTreeMap<u32, LastCheckpoint>,
    trees: BTreeMap<u32, FoundTrees>,
    rounds: Vec<Ticks>,
}

/// The trees of one thread.
struct FoundTrees {
    blocks: Vec<BlockLocation>,
    last: LastTree,
}

impl LatestCounts {
    fn add_tree(&mut self, thread: u32, location: BlockLocation, tree: &ContextTree) {
        let counted = tree.contexts.iter().map(|context| context.counted);
        let new = LastTree {
            time: location.time,
            has_ended: location.sequence == OF_ENDED_THREAD,
            summary: tree.summary,
            counted_calls: counted.fold(0, u64::saturating_add),
        };
        let found =
            self.trees.entry(thread).or_insert(FoundTrees { blocks: Vec::new(), last: new });
        // A drain may copy a thread's tree once more, just after the thread has ended.
        if (new.has_ended, new.time) >= (found.last.has_ended, found.last.time) {
            found.last = new;
        }
        found.blocks.push(location);
    }
}

impl FoundRecording {
    fn keep_latest(&mut self) {
        let reach = |it: &LatestCounts| {
            (it.status.map(|it| (it.complete, it.anchor.ticks)), it.checkpoints.len())
        };
        let current = std::mem::take(&mut self.current);
        if reach(&current) >= reach(&self.earlier) {
            self.earlier = current;
        }
    }

    /// Makes this stand for a black box that no recording has, from when that was made.
    fn of_messages_alone(mut self, id: u64, black_box: &BlackBox) -> Option<Self> {
        let first = black_box.writers.map(|[first, _]| first);
        let first =
            first.map(|it| Anchor { ticks: it.ticks, monotonic_ns: 0, wall_ns: it.wall_ns });
        let Anchor { ticks, wall_ns, .. } = black_box.origin.or(first)?;
        let status = self.current.status.or(self.earlier.status);
        let measured =
            black_box.origin.zip(status).and_then(|it| TickRate::between(it.0, it.1.anchor));
        // With no message there is no time to tell.
        let rate = measured.or(black_box.rate()).or(TickRate::from_bits(1 << 32))?;
        let earlier = Ticks(ticks.0.saturating_sub(u32::MAX.into()));
        let anchor =
            |ticks: Ticks| Anchor { ticks, monotonic_ns: rate.ns(ticks.since(earlier)), wall_ns };
        let times = [status.map(|it| it.anchor.ticks), black_box.last_message(), Some(ticks)];
        let times = times.into_iter().flatten().chain(self.incidents.iter().map(|it| it.time));
        let status = Status { anchor: anchor(times.max()?), complete: true, ..Status::default() };
        (self.pid, self.current.status) = (black_box.pid, Some(status));
        self.process = Some(process::Process {
            calibration: [anchor(earlier), anchor(ticks)],
            host: black_box.host.clone(),
            command: vec![black_box.program.clone()],
            black_box: id,
            ..process::Process::default()
        });
        Some(self)
    }

    fn thread(&mut self, header: &Header) -> &mut Thread {
        let source = header.source();
        self.threads.entry(source.thread).or_insert_with(|| Thread {
            number: source.thread,
            tid: source.tid,
            ..Thread::default()
        })
    }
}

impl Index {
    pub fn new() -> Self {
        Self { names: Names::new(), ..Self::default() }
    }

    /// Takes in a block of file number `file`; `None` if it cannot be decoded.
    pub fn add(&mut self, file: u32, block: Block) -> Option<()> {
        let Block { header, payload, .. } = block;
        // A later release may add kinds that this one can do without.
        let Some(kind) = header.kind() else { return Some(()) };
        let source = header.source();
        if BlackBox::has(kind) {
            let black_box = self.boxes.entry(source.recording).or_default();
            return black_box.add(file, block);
        } else if kind == Kind::Damage {
            let known = self.damaged_blocks.entry((source.recording, source.thread)).or_default();
            *known = image::number(payload)?.max(*known);
            return Some(());
        } else if kind == Kind::Sources {
            self.sources.add(file, payload);
            return Some(());
        }
        let recording = self.recordings.entry(source.recording).or_default();
        let (sequence, time) = (header.sequence(), header.time());
        match kind {
            Kind::Process => {
                let mut described = process::Process::decode(payload)?;
                // Snapshots of one recording may be read in any order.
                described.has_waits &= recording.process.as_ref().is_none_or(|it| it.has_waits);
                (recording.process, recording.pid) = (Some(described), source.pid);
                if sequence != process::CORRECTION {
                    recording.keep_latest();
                }
            }
            Kind::Functions => {
                for (id, function) in Function::decode_all(payload)? {
                    recording.symbols.insert(id, self.names.add(&function));
                }
            }
            Kind::Events => {
                let thread = recording.thread(&header);
                let mut lists_all = false;
                if let Some(Record::Thread { name, unlisted_calls }) = Records::new(payload).next()
                {
                    lists_all = unlisted_calls == 0;
                    if thread.name.is_empty() {
                        thread.name = String::from_utf8_lossy(name).into();
                    }
                }
                thread.blocks.push(BlockLocation { lists_all, ..block.location(file) });
            }
            Kind::Checkpoint => {
                let new = LastCheckpoint { sequence, time, state: Checkpoint::decode(payload)? };
                recording.thread(&header);
                let checkpoints = &mut recording.current.checkpoints;
                if checkpoints.get(&source.thread).is_none_or(|old| old.sequence <= sequence) {
                    checkpoints.insert(source.thread, new);
                }
            }
            Kind::Contexts if payload.is_empty() => recording.current.rounds.push(time),
            Kind::Contexts => {
                let tree = ContextTree::decode(payload)?;
                recording.thread(&header);
                recording.current.add_tree(source.thread, block.location(file), &tree);
            }
            Kind::Switches => {
                let (lost, thread) = (Switches::decode(payload)?.lost, recording.thread(&header));
                thread.lost_switches = thread.lost_switches.saturating_add(lost);
                thread.switches.push(block.location(file));
            }
            Kind::Status => {
                let status = Status::decode(payload)?;
                let earliest = recording.window_start.get_or_insert(status.window_start);
                *earliest = status.window_start.min(*earliest);
                recording.current.status = Some(status);
            }
            Kind::Partial => {
                for Partial { id, shed_at } in Partial::decode_all(payload)? {
                    let known = recording.partial.entry(id).or_default();
                    *known = known.or(shed_at);
                }
            }
            Kind::Skipped => {
                let all = Skipped::decode_all(payload)?;
                recording.skipped.extend(all.into_iter().map(|skipped| (skipped.id, skipped)));
            }
            Kind::Warning => recording.warnings.push(String::from_utf8_lossy(payload).into()),
            Kind::Incident => {
                let text = String::from_utf8_lossy(payload).into();
                recording.incidents.push(Incident { time, tid: source.tid, text });
            }
            _ => self.has_met_image = true,
        }
        Some(())
    }

    /// Returns all that was found, in a store that has no files yet.
    pub fn resolve(mut self) -> (Store, Names) {
        let mut unlinked = Vec::new();
        for (&id, black_box) in &mut self.boxes {
            black_box.resolve();
            let mut own = self.recordings.remove(&id).unwrap_or_default();
            let mut all = self.recordings.values_mut();
            match all.find(|it| it.process.as_ref().is_some_and(|it| it.black_box == id)) {
                Some(linked) => linked.incidents.append(&mut own.incidents),
                None => unlinked.extend(own.of_messages_alone(id, black_box).map(|it| (id, it))),
            }
        }
        self.recordings.extend(unlinked);
        let found = self.recordings.len();
        let mut processes: Vec<_> = self.recordings.into_iter().filter_map(resolve).collect();
        for (id, black_box) in self.boxes {
            share(black_box, processes.iter_mut().filter(|it| it.described.black_box == id));
        }
        processes.sort_by_key(|process| (process.start_wall_ns(), process.pid));
        // XRay's logs have no date, and start with the first that has.
        let start_ns =
            processes.iter().map(Process::start_wall_ns).find(|&it| it != 0).unwrap_or(0);
        for process in &mut processes {
            process.offset_ns = process.start_wall_ns().saturating_sub(start_ns);
        }
        let recordings_without_start = (found - processes.len()) as u64;
        let damaged_blocks = self.damaged_blocks.into_values().fold(0, u64::saturating_add);
        let store = Store { sources: self.sources, processes, damaged_blocks, ..Store::default() };
        (Store { recordings_without_start, ..store }, self.names)
    }
}

/// Gives each message to the last of its process's recordings that began before it, or to the first.
fn share<'a>(black_box: BlackBox, processes: impl Iterator<Item = &'a mut Process>) {
    let (black_box, mut processes) = (Arc::new(black_box), Vec::from_iter(processes));
    processes.sort_by_key(|it| it.start());
    let mut end = Ticks(u64::MAX);
    for (index, process) in processes.into_iter().enumerate().rev() {
        let start = if index == 0 { Ticks(0) } else { process.start() };
        process.message_window = start..std::mem::replace(&mut end, start);
        process.black_box = Some(black_box.clone());
        let mut others = black_box.threads.clone();
        for thread in process.threads.iter_mut().rev() {
            let name = others.remove(&thread.tid);
            thread.has_messages = name.is_some();
            if thread.name.is_empty() {
                thread.name = name.unwrap_or_default();
            }
        }
        for ((tid, name), number) in others.into_iter().zip((1..=u32::MAX).rev()) {
            let thread = Thread { number, tid, name, has_messages: true, ..Thread::default() };
            process.threads.push(thread);
        }
    }
}

fn resolve((id, mut recording): (u64, FoundRecording)) -> Option<Process> {
    recording.keep_latest();
    let (mut incidents, mut counted) = (recording.incidents, recording.earlier);
    incidents.sort();
    incidents.dedup();
    let described = recording.process?;
    let [first, start] = described.calibration;
    let rough = TickRate::between(first, start)?;
    // The longer interval is more exact, unless one of the clocks jumped or slept during it.
    let exact = counted.status.and_then(|status| TickRate::between(first, status.anchor));
    let rate = exact.filter(|exact| exact.agrees_with(rough)).unwrap_or(rough);

    let mut end = counted.status.map_or(Ticks(0), |status| status.anchor.ticks).max(start.ticks);
    let mut resolved = Vec::new();
    for (number, mut thread) in recording.threads {
        // A block may have been copied while it was still growing.
        thread.blocks.sort_by_key(|block| (block.sequence, std::cmp::Reverse(block.len)));
        thread.blocks.dedup_by_key(|block| block.sequence);
        thread.switches.sort_by_key(|block| block.time);
        thread.checkpoint = counted.checkpoints.remove(&number);
        if let Some(FoundTrees { mut blocks, last }) = counted.trees.remove(&number) {
            blocks.retain(|block| block.time <= last.time);
            blocks.sort_by_key(|block| (block.time, block.sequence));
            (thread.trees, thread.last_tree) = (blocks, Some(last));
        }
        let times = thread.blocks.iter().map(|block| block.time);
        end = times.chain(thread.checkpoint.iter().map(|it| it.time)).fold(end, Ticks::max);
        resolved.push(thread);
    }
    let has_stepped = resolved.iter().any(|thread| thread.mishaps().of(Mishap::ClockStep) > 0);
    let has_drifted = counted.status.is_some() && exact != Some(rate);
    let mut longest = Ticks(u64::MAX);
    if let Some(status) = counted.status.filter(|_| has_drifted || has_stepped) {
        longest = rate.ticks(status.anchor.monotonic_ns.saturating_sub(start.monotonic_ns));
        end = end.min(Ticks(start.ticks.0.saturating_add(longest.0)));
    }
    let status = counted.status.unwrap_or_default();
    counted.rounds.sort();
    let any_tree = resolved.iter().find_map(|thread| thread.last_tree);
    Some(Process {
        recording: id,
        pid: recording.pid,
        warnings: recording.warnings,
        described,
        rate,
        end,
        longest,
        has_drifted,
        status,
        window_start: recording.window_start.filter(|&it| it > start.ticks).unwrap_or_default(),
        ids: FunctionIds::new(recording.symbols),
        wakes_shed_at: recording.partial.remove(&WAKES_ID).flatten(),
        partial: recording.partial,
        skipped: recording.skipped.into_values().collect(),
        threads: resolved,
        rounds: counted.rounds,
        calibration: any_tree.map(|tree| tree.summary.calibration).unwrap_or_default(),
        offset_ns: 0,
        black_box: None,
        message_window: Ticks(0)..Ticks(0),
        incidents,
    })
}
