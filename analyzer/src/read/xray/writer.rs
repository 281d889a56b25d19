//! Writes XRay's events as luge's blocks, in which every exit matches the innermost call.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, BufWriter, Write};

use luge_format::block::{Header, Kind, Source};
use luge_format::checkpoint::{Checkpoint, Mishap, Mishaps};
use luge_format::function::{Function, MAX_IDS};
use luge_format::process::{Process, Status};
use luge_format::record::{self, ENTER, EXIT, ID_SHIFT, Slot, Type};
use luge_format::{Anchor, Sink, Ticks};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::map::{is_in_library, placeholder};
use super::{Event, InstrumentationMap, ThreadId};
use crate::text;
use luge_format::stack::MAX_OPEN_CALLS;

const BLOCK_BYTES: usize = 32 << 10;
/// All threads' unwritten records together stay under this.
const PENDING_BYTES: usize = 8 << 20;
/// How far down the stack an exit looks for its entry.
const SEARCHED_CALLS: usize = 256;
const SECOND_NS: u64 = 1_000_000_000;

#[derive(Default)]
struct Thread {
    source: Source,
    /// The keys of its open calls.
    stack: Vec<u32>,
    /// How many more are open.
    too_deep: u64,
    /// The ids that it has called.
    entered: FxHashSet<u32>,
    /// Of the call that began last, while that takes arguments.
    next_argument: Option<u8>,
    records: Vec<u8>,
    sequence: u64,
    /// When it began, when its unwritten records begin, and when they end.
    first: Ticks,
    written: Ticks,
    last: Ticks,
    mishaps: Mishaps,
}

pub struct TraceWriter<'a> {
    out: BufWriter<&'a File>,
    ticks_per_second: u64,
    /// Luge's id for each of XRay's, which may be too large.
    ids: FxHashMap<u32, u32>,
    /// Each process's recording.
    recordings: FxHashMap<u32, u64>,
    threads: Vec<Thread>,
    places: FxHashMap<ThreadId, usize>,
    /// The thread of the last event, and its place.
    current: Option<(ThreadId, usize)>,
    /// The threads that may have unwritten records, and how many bytes those were at most.
    pending: (Vec<usize>, usize),
}

fn write_block(
    out: &mut impl Write,
    header: Header,
    fill: impl FnOnce(&mut Vec<u8>),
) -> io::Result<()> {
    let mut block = Vec::new();
    header.write(&mut block, fill);
    out.write_all(&block)
}

impl Thread {
    fn put(&mut self, words: impl IntoIterator<Item = u64>) {
        words.into_iter().for_each(|word| self.records.put(&word.to_le_bytes()));
    }

    fn put_event(&mut self, tag: u64, key: u32, time: Ticks) {
        self.mishaps.0[Mishap::ClockStep as usize] += u64::from(time < self.last);
        let delta = u32::try_from(time.since(self.last).0).unwrap_or_else(|_| {
            self.put(record::time(time));
            0
        });
        self.last = self.last.max(time);
        self.put([record::event(tag, key, delta)]);
    }

    fn enter(&mut self, key: u32, time: Ticks) {
        if self.stack.len() >= MAX_OPEN_CALLS {
            self.too_deep += 1;
            self.mishaps.0[Mishap::TooDeep as usize] += 2;
        } else {
            self.stack.push(key);
            self.entered.insert(key >> ID_SHIFT);
            self.put_event(ENTER, key, time);
            self.next_argument = Some(0);
        }
    }

    fn exit(&mut self, key: u32, time: Ticks) {
        if let Some(fewer) = self.too_deep.checked_sub(1) {
            self.too_deep = fewer;
            return;
        }
        let Some(left) = self.stack.iter().rev().take(SEARCHED_CALLS).position(|&it| it == key)
        else {
            self.mishaps.0[Mishap::UnmatchedExit as usize] += 1;
            return;
        };
        self.mishaps.0[Mishap::Abandoned as usize] += left as u64;
        for _ in 0..left {
            let abandoned = self.stack.pop().map(record::abandon);
            self.put(abandoned);
        }
        self.stack.pop();
        self.put_event(EXIT, key, time);
    }

    /// No block of these is ever lost, so none needs to list the calls that are open.
    fn flush(&mut self, out: &mut impl Write) -> io::Result<()> {
        if self.records.is_empty() {
            return Ok(());
        }
        self.sequence += 1;
        let header = Header::new(Kind::Events, self.source, self.sequence, self.written);
        let records = std::mem::take(&mut self.records);
        self.written = self.last;
        write_block(out, header, |out| out.put(&records))
    }
}

impl<'a> TraceWriter<'a> {
    pub fn new(out: BufWriter<&'a File>, ticks_per_second: u64) -> Self {
        let (ids, recordings, threads, places, current, pending) = Default::default();
        Self { out, ticks_per_second, ids, recordings, threads, places, current, pending }
    }

    /// The anchors need a moment that lies a second before any event.
    fn time(&self, ticks: u64) -> Ticks {
        Ticks(ticks.saturating_add(self.ticks_per_second))
    }

    fn place(&mut self, (pid, tid): ThreadId, time: Ticks) -> usize {
        *self.places.entry((pid, tid)).or_insert_with(|| {
            let recording =
                *self.recordings.entry(pid).or_insert(FxBuildHasher.hash_one((pid, time)));
            let source = Source { recording, pid, thread: self.threads.len() as u32 + 1, tid };
            self.threads.push(Thread {
                source,
                first: time,
                written: time,
                last: time,
                ..Thread::default()
            });
            self.threads.len() - 1
        })
    }

    #[inline]
    pub(super) fn add(&mut self, of: ThreadId, event: Event) -> io::Result<()> {
        let place = match (self.current, event) {
            (Some((current, place)), _) if current == of => place,
            (_, Event::Enter { ticks, .. } | Event::Exit { ticks, .. }) => {
                self.place(of, self.time(ticks))
            }
            _ => match self.places.get(&of) {
                Some(&place) => place,
                None => return Ok(()),
            },
        };
        self.current = Some((of, place));
        let (before, argument) =
            (self.threads[place].records.len(), self.threads[place].next_argument.take());
        match event {
            Event::Enter { id, ticks } | Event::Exit { id, ticks } => {
                // Any beyond the last that there is room for have no name.
                let next = (self.ids.len() + 1 < MAX_IDS).then_some(self.ids.len() as u32 + 1);
                let known = self.ids.get(&id).copied();
                let id = known
                    .or_else(|| next.inspect(|&next| _ = self.ids.insert(id, next)))
                    .unwrap_or(0);
                let record =
                    if matches!(event, Event::Enter { .. }) { Thread::enter } else { Thread::exit };
                let time = self.time(ticks);
                record(&mut self.threads[place], id << ID_SHIFT, time);
            }
            Event::Argument(value) => {
                if let Some(index) = argument {
                    let head = record::value(
                        Slot { is_result: false, index },
                        Type::Unsigned as u8,
                        8,
                        false,
                    );
                    self.threads[place].put([head, value]);
                }
            }
        }
        let thread = &mut self.threads[place];
        self.pending.0.extend((before == 0 && !thread.records.is_empty()).then_some(place));
        self.pending.1 += thread.records.len() - before;
        // An argument stays in the block of its entry.
        if thread.records.len() >= BLOCK_BYTES && thread.next_argument.is_none()
            || thread.records.len() >= 2 * BLOCK_BYTES
        {
            thread.flush(&mut self.out)?;
        }
        if self.pending.1 >= PENDING_BYTES {
            for place in std::mem::take(&mut self.pending).0 {
                self.threads[place].flush(&mut self.out)?;
            }
        }
        Ok(())
    }

    /// Writes the rest of the events, and all that describes them. `name` is the log's.
    pub fn finish(mut self, map: Option<&InstrumentationMap>, name: &str) -> io::Result<()> {
        let mut threads = std::mem::take(&mut self.threads);
        threads.sort_by_key(|thread| thread.source.pid);
        let first = threads.iter().map(|thread| thread.first).min().unwrap_or_default();
        let xray_ids: FxHashMap<_, _> =
            self.ids.iter().map(|(&theirs, &ours)| (ours, theirs)).collect();
        for threads in threads.chunk_by_mut(|a, b| a.source.pid == b.source.pid) {
            for thread in threads.iter_mut() {
                thread.flush(&mut self.out)?;
                // It comes before every event block, so it counts none of their calls.
                let header = Header::new(Kind::Checkpoint, thread.source, 0, Ticks(0));
                write_block(&mut self.out, header, |out| {
                    Checkpoint::encode_head(out, false, thread.mishaps, std::iter::empty());
                })?;
            }
            self.describe_process(threads, first, name)?;
            self.name_functions(threads, &xray_ids, map)?;
        }
        self.out.flush()
    }

    fn write_for(
        &mut self,
        threads: &[Thread],
        kind: Kind,
        fill: impl FnOnce(&mut Vec<u8>),
    ) -> io::Result<()> {
        let source = Source { thread: 0, tid: 0, ..threads[0].source };
        write_block(&mut self.out, Header::new(kind, source, 0, Ticks(0)), fill)
    }

    fn describe_process(&mut self, threads: &[Thread], first: Ticks, name: &str) -> io::Result<()> {
        let (origin, rate) = (first.0 - self.ticks_per_second, u128::from(self.ticks_per_second));
        let anchor = |ticks: Ticks| {
            let monotonic_ns = u128::from(ticks.0 - origin) * u128::from(SECOND_NS) / rate;
            Anchor { ticks, monotonic_ns: monotonic_ns as u64, wall_ns: 0 }
        };
        let calibration = [anchor(Ticks(origin)), anchor(first)];
        let process = Process { calibration, command: vec![name.into()], ..Process::default() };
        let last = threads.iter().map(|thread| thread.last).max().unwrap_or(first);
        let status = Status { anchor: anchor(last), complete: true, ..Status::default() };
        self.write_for(threads, Kind::Status, |out| status.encode(out))?;
        self.write_for(threads, Kind::Process, |out| process.encode(out))?;
        match threads.iter().map(|thread| thread.mishaps.of(Mishap::UnmatchedExit)).sum() {
            0 => Ok(()),
            exits => self.write_for(threads, Kind::Warning, |out| {
                let exits = text::count(exits);
                out.put(
                    format!("calls left out, as their entries are not in XRay's log: {exits}")
                        .as_bytes(),
                );
            }),
        }
    }

    fn name_functions(
        &mut self,
        threads: &[Thread],
        xray_ids: &FxHashMap<u32, u32>,
        map: Option<&InstrumentationMap>,
    ) -> io::Result<()> {
        let mut ids: Vec<_> = threads.iter().flat_map(|thread| &thread.entered).copied().collect();
        ids.sort_unstable();
        ids.dedup();
        let (mut is_unnamed, mut in_libraries) = (false, 0);
        for ids in ids.chunks(64) {
            self.write_for(threads, Kind::Functions, |out| {
                for (&id, &theirs) in ids.iter().filter_map(|id| Some((id, xray_ids.get(id)?))) {
                    let name = map.and_then(|map| map.name(theirs)).map(luge_format::printable);
                    is_unnamed |= name.is_none() && !is_in_library(theirs);
                    in_libraries += u64::from(is_in_library(theirs));
                    let (name, end) =
                        (name.unwrap_or_else(|| placeholder(theirs)), Function::FIELD_END as char);
                    let detail = format!("{end}{name:.50000}{end}arg0");
                    Function { detail: detail.as_bytes(), ..Function::default() }.encode(id, out);
                }
            })?;
        }
        if in_libraries > 0 {
            let warning = format!(
                "functions of shared libraries built with `-fxray-shared`, which cannot be named: {}. \
                 XRay's log does not say which library has which number. Link them into the program, or \
                 record with `luge record`",
                text::count(in_libraries)
            );
            self.write_for(threads, Kind::Warning, |out| out.put(warning.as_bytes()))?;
        }
        let warning = match map {
            _ if !is_unnamed => return Ok(()),
            Some(_) => {
                "XRay's log has functions that the binary lacks, so it may be another program's, with wrong names"
            }
            None => "XRay's log has no names; give its program as `--instr-map BINARY`",
        };
        self.write_for(threads, Kind::Warning, |out| out.put(warning.as_bytes()))
    }
}
