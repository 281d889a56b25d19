//! Sorts blocks by recording and thread as they are found, and then resolves them.

use std::collections::BTreeMap;

use luge_format::block::{Header, Kind};
use luge_format::checkpoint::{Checkpoint, Mishap};
use luge_format::function::{Function, Partial};
use luge_format::process::{self, Status};
use luge_format::record::{Record, Records};
use luge_format::{TickRate, Ticks};
use rustc_hash::FxHashMap;

use super::names::Ids;
use super::process::BlockPlace;
use super::scan::Block;
use super::{LastCheckpoint, Names, Process, Thread};

#[derive(Default)]
pub struct Index {
    recordings: BTreeMap<u64, Recording>,
    names: Names,
}

#[derive(Default)]
struct Recording {
    pid: u32,
    process: Option<process::Process>,
    symbols: FxHashMap<u32, u32>,
    warnings: Vec<String>,
    partial: FxHashMap<u32, Option<Ticks>>,
    threads: BTreeMap<u32, Thread>,
    /// Each snapshot counts from the start of the recording, so only the latest one's counts hold.
    earlier: Counted,
    current: Counted,
}

/// The counts of one stream or snapshot.
#[derive(Default)]
struct Counted {
    status: Option<Status>,
    checkpoints: BTreeMap<u32, LastCheckpoint>,
}

impl Recording {
    fn keep_latest(&mut self) {
        let reach = |it: &Counted| {
            (it.status.map(|it| (it.complete, it.anchor.ticks)), it.checkpoints.len())
        };
        let current = std::mem::take(&mut self.current);
        if reach(&current) >= reach(&self.earlier) {
            self.earlier = current;
        }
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
    /// Takes in a block of file number `file`; `None` if it cannot be decoded.
    pub fn add(&mut self, file: u32, Block { header, payload, len, offset }: Block) -> Option<()> {
        // A later release may add kinds that this one can do without.
        let Some(kind) = header.kind() else { return Some(()) };
        let recording = self.recordings.entry(header.source().recording).or_default();
        let (sequence, time) = (header.sequence(), header.time());
        match kind {
            Kind::Process => {
                (recording.process, recording.pid) =
                    (Some(process::Process::decode(payload)?), header.source().pid);
                recording.keep_latest();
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
                thread.blocks.push(BlockPlace {
                    file,
                    offset,
                    len: len as u32,
                    lists_all,
                    sequence,
                    time,
                });
            }
            Kind::Checkpoint => {
                let new = LastCheckpoint { sequence, time, state: Checkpoint::decode(payload)? };
                recording.thread(&header);
                let (checkpoints, thread) =
                    (&mut recording.current.checkpoints, header.source().thread);
                if checkpoints.get(&thread).is_none_or(|old| old.sequence <= sequence) {
                    checkpoints.insert(thread, new);
                }
            }
            Kind::Status => recording.current.status = Some(Status::decode(payload)?),
            Kind::Partial => {
                for Partial { id, shed_at } in Partial::decode_all(payload)? {
                    let known = recording.partial.entry(id).or_default();
                    *known = known.or(shed_at);
                }
            }
            Kind::Warning => recording.warnings.push(String::from_utf8_lossy(payload).into()),
            _ => {}
        }
        Some(())
    }

    /// The names, the processes in order of starting, and how many recordings lack their first block.
    pub fn resolve(self) -> (Names, Vec<Process>, u64) {
        let found = self.recordings.len();
        let mut processes: Vec<_> = self.recordings.into_iter().filter_map(resolve).collect();
        processes.sort_by_key(|process| (process.start_wall_ns(), process.pid));
        // XRay's logs have no date, and start with the first that has.
        let start_ns =
            processes.iter().map(Process::start_wall_ns).find(|&it| it != 0).unwrap_or(0);
        for process in &mut processes {
            process.offset_ns = process.start_wall_ns().saturating_sub(start_ns);
        }
        let headless = found - processes.len();
        (self.names, processes, headless as u64)
    }
}

fn resolve((id, mut recording): (u64, Recording)) -> Option<Process> {
    recording.keep_latest();
    let Recording {
        pid, process, symbols, warnings, partial, threads, earlier: mut counted, ..
    } = recording;
    let described = process?;
    let [first, start] = described.calibration;
    let rough = TickRate::between(first, start)?;
    // The longer span is more exact, unless one of the clocks jumped or slept during it.
    let exact = counted.status.and_then(|status| TickRate::between(first, status.anchor));
    let rate = exact.filter(|exact| exact.agrees_with(rough)).unwrap_or(rough);

    let mut end = counted.status.map_or(Ticks(0), |status| status.anchor.ticks).max(start.ticks);
    let mut resolved = Vec::new();
    for (number, mut thread) in threads {
        // A block may have been copied while it was still growing.
        thread.blocks.sort_by_key(|block| (block.sequence, std::cmp::Reverse(block.len)));
        thread.blocks.dedup_by_key(|block| block.sequence);
        thread.checkpoint = counted.checkpoints.remove(&number);
        let times = thread.blocks.iter().map(|block| block.time);
        end = times.chain(thread.checkpoint.iter().map(|it| it.time)).fold(end, Ticks::max);
        resolved.push(thread);
    }
    let steps = resolved
        .iter()
        .flat_map(|it| &it.checkpoint)
        .map(|it| it.state.mishaps.of(Mishap::ClockStep));
    let has_drifted = counted.status.is_some() && exact != Some(rate);
    let mut longest = Ticks(u64::MAX);
    if let Some(status) = counted.status.filter(|_| has_drifted || steps.max() > Some(0)) {
        longest = rate.ticks(status.anchor.monotonic_ns.saturating_sub(start.monotonic_ns));
        end = end.min(Ticks(start.ticks.0.saturating_add(longest.0)));
    }
    let status = counted.status.unwrap_or_default();
    Some(Process {
        recording: id,
        pid,
        warnings,
        described,
        rate,
        end,
        longest,
        has_drifted,
        status,
        ids: Ids::new(symbols),
        partial,
        threads: resolved,
        offset_ns: 0,
    })
}
