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
use crate::trace::encode_block;
use luge_format::stack::{MAX_OPEN_CALLS, find_entry_by_function};

const BLOCK_BYTES: usize = 32 << 10;
/// All threads' unwritten records together stay under this.
const PENDING_BYTES: usize = 8 << 20;
const SECOND_NS: u64 = 1_000_000_000;

#[derive(Default)]
struct ThreadLog {
    source: Source,
    /// The keys of the thread's open calls.
    stack: Vec<u32>,
    /// How many more are open.
    too_deep: u64,
    /// The ids that the thread has called.
    entered: FxHashSet<u32>,
    /// The index of the last call's next argument, while that call takes any.
    next_argument: Option<u8>,
    records: Vec<u8>,
    sequence: u64,
    /// When the thread began, when its unwritten records begin, and when they end.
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
    threads: Vec<ThreadLog>,
    thread_indexes: FxHashMap<ThreadId, usize>,
    /// The thread of the last event, and its index.
    current: Option<(ThreadId, usize)>,
    /// The threads that may have unwritten records, and how many bytes those were at most.
    pending_threads: Vec<usize>,
    pending_bytes: usize,
}

impl ThreadLog {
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
        let Some(left) = find_entry_by_function(self.stack.iter().rev().copied(), key) else {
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

    /// No converted block is ever lost, so none needs to list the calls that are open.
    fn flush(&mut self, out: &mut impl Write) -> io::Result<()> {
        if self.records.is_empty() {
            return Ok(());
        }
        self.sequence += 1;
        let header = Header::new(Kind::Events, self.source, self.sequence, self.written);
        let records = std::mem::take(&mut self.records);
        self.written = self.last;
        out.write_all(&encode_block(header, |out| out.put(&records)))
    }
}

impl<'a> TraceWriter<'a> {
    pub fn new(out: BufWriter<&'a File>, ticks_per_second: u64) -> Self {
        let (ids, recordings, threads, thread_indexes, current) = Default::default();
        let (pending_threads, pending_bytes) = Default::default();
        Self {
            out,
            ticks_per_second,
            ids,
            recordings,
            threads,
            thread_indexes,
            current,
            pending_threads,
            pending_bytes,
        }
    }

    /// The anchors need a moment that lies a second before any event.
    fn time(&self, ticks: u64) -> Ticks {
        Ticks(ticks.saturating_add(self.ticks_per_second))
    }

    /// The index of a thread, which is added if its first event is at `time`.
    fn thread_index(&mut self, id @ ThreadId { pid, tid }: ThreadId, time: Ticks) -> usize {
        *self.thread_indexes.entry(id).or_insert_with(|| {
            let recording =
                *self.recordings.entry(pid).or_insert(FxBuildHasher.hash_one((pid, time)));
            let source = Source { recording, pid, thread: self.threads.len() as u32 + 1, tid };
            let (first, written, last) = (time, time, time);
            self.threads.push(ThreadLog { source, first, written, last, ..ThreadLog::default() });
            self.threads.len() - 1
        })
    }

    /// The key for one of XRay's ids. The functions for which no id is left share 0, and have no name.
    #[inline]
    fn key(&mut self, xray_id: u32) -> u32 {
        let next = self.ids.len() + 1;
        let id = match self.ids.get(&xray_id) {
            Some(&id) => id,
            None if next < MAX_IDS => *self.ids.entry(xray_id).or_insert(next as u32),
            None => 0,
        };
        id << ID_SHIFT
    }

    #[inline]
    pub(super) fn add(&mut self, of: ThreadId, event: Event) -> io::Result<()> {
        let thread_index = match (self.current, event) {
            (Some((current, thread_index)), _) if current == of => thread_index,
            (_, Event::Enter { ticks, .. } | Event::Exit { ticks, .. }) => {
                self.thread_index(of, self.time(ticks))
            }
            _ => match self.thread_indexes.get(&of) {
                Some(&thread_index) => thread_index,
                None => return Ok(()),
            },
        };
        self.current = Some((of, thread_index));
        let before = self.threads[thread_index].records.len();
        match (event, self.threads[thread_index].next_argument.take()) {
            (Event::Enter { id, ticks }, _) => {
                let (key, time) = (self.key(id), self.time(ticks));
                self.threads[thread_index].enter(key, time);
            }
            (Event::Exit { id, ticks }, _) => {
                let (key, time) = (self.key(id), self.time(ticks));
                self.threads[thread_index].exit(key, time);
            }
            (Event::Argument(value), Some(index)) => {
                let slot = Slot { is_result: false, index };
                self.threads[thread_index]
                    .put([record::value(slot, Type::Unsigned as u8, 8, false), value]);
            }
            (Event::Argument(_), None) => {}
        }
        let thread = &mut self.threads[thread_index];
        if before == 0 && !thread.records.is_empty() {
            self.pending_threads.push(thread_index);
        }
        self.pending_bytes += thread.records.len() - before;
        // An argument stays in the block of its entry.
        if thread.records.len() >= BLOCK_BYTES && thread.next_argument.is_none()
            || thread.records.len() >= 2 * BLOCK_BYTES
        {
            thread.flush(&mut self.out)?;
        }
        if self.pending_bytes >= PENDING_BYTES {
            self.pending_bytes = 0;
            for thread_index in self.pending_threads.drain(..) {
                self.threads[thread_index].flush(&mut self.out)?;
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
                // The checkpoint comes before every event block, so it counts none of their calls.
                let header = Header::new(Kind::Checkpoint, thread.source, 0, Ticks(0));
                self.out.write_all(&encode_block(header, |out| {
                    Checkpoint::encode_head(out, false, thread.mishaps, std::iter::empty());
                }))?;
            }
            self.describe_process(threads, first, name)?;
            self.name_functions(threads, &xray_ids, map)?;
        }
        self.out.flush()
    }

    fn write_for(
        &mut self,
        threads: &[ThreadLog],
        kind: Kind,
        fill: impl FnOnce(&mut Vec<u8>),
    ) -> io::Result<()> {
        let source = Source { thread: 0, tid: 0, ..threads[0].source };
        self.out.write_all(&encode_block(Header::new(kind, source, 0, Ticks(0)), fill))
    }

    fn describe_process(
        &mut self,
        threads: &[ThreadLog],
        first: Ticks,
        name: &str,
    ) -> io::Result<()> {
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
        let exits = threads.iter().map(|thread| thread.mishaps.of(Mishap::UnmatchedExit)).sum();
        if exits > 0 {
            let cause = "calls left out, as their entries are not in XRay's log";
            self.warn(threads, &format!("{cause}: {}", text::count(exits)))?;
        }
        Ok(())
    }

    fn warn(&mut self, threads: &[ThreadLog], warning: &str) -> io::Result<()> {
        self.write_for(threads, Kind::Warning, |out| out.put(warning.as_bytes()))
    }

    fn name_functions(
        &mut self,
        threads: &[ThreadLog],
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
            self.warn(threads, &warning)?;
        }
        let warning = match map {
            _ if !is_unnamed => return Ok(()),
            Some(_) => {
                "XRay's log has functions that the binary lacks, so it may be another program's, with wrong names"
            }
            None => "XRay's log has no names; give its program as `--instr-map BINARY`",
        };
        self.warn(threads, warning)
    }
}
