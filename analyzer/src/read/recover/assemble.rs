//! Makes a trace of the blocks that belong to the dead process.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use luge_format::block::{HEADER_BYTES, Header, Kind, Source};
use luge_format::image::{StackLabel, tally};
use luge_format::message::{Messages, Writer};
use luge_format::process::{Process, Status};
use luge_format::{Anchor, Sink, TickRate, Ticks};

use super::Recovered;
use super::damage::{self, CountKey};
use super::search::{Candidate, ImageReader, State};
use super::stack;
use crate::Error;
use crate::cursor::RecordCursor;
use crate::trace::{BlackBox, encode_block};

pub struct Assembler<'a> {
    pub reader: ImageReader,
    pub out: &'a mut dyn Write,
    pub failed: &'a dyn Fn(io::Error) -> Error,
    pub result: Recovered,
    pub is_ring_file: bool,
    /// The thread that took a fatal signal, and the name of that signal.
    pub fatal_signal: Option<(u32, &'a str)>,
}

/// What is known once the blocks have been copied.
#[derive(Default)]
struct Copied {
    processes: BTreeMap<u64, (Source, Process)>,
    /// The statuses of the recordings that were stopped.
    statuses: BTreeMap<u64, Status>,
    boxes: BTreeMap<u64, Source>,
    described_boxes: BTreeSet<u64>,
    /// The latest block of each thread of each recording.
    last_blocks: BTreeMap<(u64, u32), Candidate>,
    last_writer: Writer,
    time: Ticks,
}

fn expected_counts(
    reader: &mut ImageReader,
    all: &[Candidate],
) -> io::Result<BTreeMap<CountKey, u32>> {
    let mut expected_counts = BTreeMap::new();
    for block in all.iter().filter(|it| it.is(Kind::Tally)) {
        let word = reader.read(block.end(), 8)?.first_chunk().copied();
        let Some(count) = word.and_then(|word| tally::read(u64::from_le_bytes(word))) else {
            continue;
        };
        let (source, kind) = (block.header.source(), block.header.sequence());
        // Threads are taken off before they go, and all else is added after it has come.
        let counted = CountKey { owner: source.recording, channel: source.thread, kind };
        let known = expected_counts.entry(counted).or_insert(count);
        *known = if kind == Kind::Stack as u64 { count.min(*known) } else { count.max(*known) };
    }
    Ok(expected_counts)
}

impl Assembler<'_> {
    /// Leaves out the blocks of a parent, of earlier recordings, and of traces that it only read.
    fn own(
        &self,
        mut all: Vec<Candidate>,
        expected_counts: &BTreeMap<CountKey, u32>,
    ) -> Vec<Candidate> {
        let is_count_of_box = |it: &CountKey| it.kind == Kind::Messages as u64;
        let is_counted =
            [false, true].map(|it| expected_counts.keys().any(|key| is_count_of_box(key) == it));
        let mut own: BTreeSet<_> = expected_counts.keys().map(|it| it.owner).collect();
        for it in all.iter().filter(|it| it.state == State::Sound) {
            let is_of_box = BlackBox::has(it.kind);
            let shows_owner = is_of_box || self.is_ring_file || it.kind == Kind::Stack;
            if shows_owner && !is_counted[usize::from(is_of_box)] && it.kind != Kind::RingFile {
                own.insert(it.header.source().recording);
            }
        }
        all.retain(|it| own.contains(&it.header.source().recording));
        all
    }

    fn write(&mut self, header: Header, fill: impl FnOnce(&mut Vec<u8>)) -> Result<(), Error> {
        Ok(self.out.write_all(&encode_block(header, fill))?)
    }

    fn copy(&mut self, own: &[Candidate]) -> Result<Copied, Error> {
        use Kind::*;
        let mut blocks: Vec<_> = own.iter().filter(|it| it.state == State::Sound).collect();
        // The first of each is the longest.
        let order = |it: &Candidate| {
            let source = it.header.source();
            let content = matches!(it.kind, Functions | Partial | Warning | Channel | Sources);
            let content = content.then(|| it.header.bytes().last_chunk::<4>().copied());
            (it.kind as u16, source.recording, source.thread, it.header.sequence(), content)
        };
        blocks.sort_by_key(|it| (order(it), std::cmp::Reverse(it.header.payload_bytes())));
        blocks.dedup_by_key(|it| order(it));
        let mut copied = Copied::default();
        for candidate @ Candidate { header, kind, .. } in blocks {
            let Some(block) = self.reader.block(candidate).map_err(self.failed)? else { continue };
            let (payload, source) = (&block[HEADER_BYTES..], header.source());
            match kind {
                Process => {
                    let process = self::Process::decode(payload);
                    copied.processes.extend(process.map(|it| (source.recording, (source, it))));
                }
                Events => {
                    copied.last_blocks.insert((source.recording, source.thread), *candidate);
                    copied.time = copied.time.max(RecordCursor::after(header.time(), payload).now);
                    self.result.event_blocks += 1;
                }
                Messages => {
                    for message in self::Messages::of_block(payload).into_iter().flat_map(|it| it.1)
                    {
                        copied.time = copied.time.max(message.time);
                        copied.last_writer =
                            std::cmp::max_by_key(copied.last_writer, message.writer, |it| it.ticks);
                        self.result.messages += 1;
                    }
                    copied.boxes.insert(source.recording, Source { thread: 0, ..source });
                }
                BlackBox => {
                    copied.boxes.insert(source.recording, source);
                    copied.described_boxes.insert(source.recording);
                }
                Functions | Partial | Warning | Channel | Statement => {}
                Status if self.is_ring_file => {
                    let status = self::Status::decode(payload).filter(|it| it.complete);
                    copied.statuses.extend(status.map(|it| (source.recording, it)));
                    continue;
                }
                _ => continue,
            }
            self.out.write_all(block)?;
        }
        Ok(copied)
    }

    /// Returns how many threads each recording has.
    fn add_stacks(
        &mut self,
        own: &[Candidate],
        copied: &mut Copied,
    ) -> Result<BTreeMap<u64, u64>, Error> {
        let (mut counts, mut done) = (BTreeMap::new(), BTreeSet::new());
        let current = |label: &Candidate| {
            let offset = label.offset + StackLabel::BLOCK_OFFSET as u64;
            let block = own[own.binary_search_by_key(&offset, |it| it.offset).ok()?];
            (block.header.source() == label.header.source()).then_some(block.state)
        };
        let mut labels: Vec<_> = own.iter().filter(|it| it.is(Kind::Stack)).collect();
        labels.sort_by_key(|label| current(label).is_none());
        for label in labels {
            let source = label.header.source();
            let thread = (source.recording, source.thread);
            if done.contains(&thread) {
                continue;
            }
            let last = copied.last_blocks.get(&thread);
            let stack = stack::rebuild(&mut self.reader, label, current(label), last);
            let Some(stack) = stack.map_err(self.failed)? else { continue };
            self.out.write_all(&stack.blocks)?;
            done.insert(thread);
            *counts.entry(source.recording).or_default() += 1;
            copied.time = copied.time.max(stack.time);
            self.result.threads += 1;
            self.result.damaged_blocks += u64::from(stack.is_damaged);
            if stack.is_too_deep {
                let tid = source.tid;
                self.result.warn(&format!("thread {tid} was deeper than a ring file holds, so its innermost calls are missing"));
            }
            if stack.has_unchecked_values {
                self.result.warn("the arguments of the innermost open calls have no checksum");
            }
        }
        Ok(counts)
    }

    /// Ends each recording at the last moment of which anything is known.
    fn add_statuses(&mut self, copied: &Copied) -> Result<(), Error> {
        for (id, (source, process)) in &copied.processes {
            let [first, start] = process.calibration;
            let Some(rough) = TickRate::between(first, start) else { continue };
            let rate = copied.last_writer.rate.filter(|it| it.agrees_with(rough));
            let rate = rate.filter(|_| copied.last_writer.ticks > start.ticks).unwrap_or(rough);
            let ticks = copied.time.max(start.ticks);
            let [monotonic_ns, wall_ns] = [first.monotonic_ns, first.wall_ns]
                .map(|ns| ns.saturating_add(rate.ns(ticks.since(first.ticks))));
            let died =
                Status { anchor: Anchor { ticks, monotonic_ns, wall_ns }, ..Status::default() };
            let status = Status { is_recovered: true, ..*copied.statuses.get(id).unwrap_or(&died) };
            self.write(Header::new(Kind::Status, *source, 0, Ticks(0)), |out| status.encode(out))?;
        }
        Ok(())
    }

    /// Returns `None` if the process left nothing.
    pub fn run(mut self, all: Vec<Candidate>) -> Result<Option<Recovered>, Error> {
        let mut expected_counts = expected_counts(&mut self.reader, &all).map_err(self.failed)?;
        // A core dump leaves out what is in a file, and has only the process's note of that.
        let used_ring_file = !self.is_ring_file
            && all.iter().any(|it| it.is(Kind::RingFile))
            && !all
                .iter()
                .any(|it| it.is(Kind::Tally) && it.header.sequence() == Kind::Events as u64);
        let own = self.own(all, &expected_counts);
        let mut copied = self.copy(&own)?;
        let stacks = self.add_stacks(&own, &mut copied)?;
        self.add_statuses(&copied)?;
        let recordings = copied.processes.values().map(|it| it.0);
        let Some(source) = recordings.chain(copied.boxes.values().copied()).next() else {
            return Ok(None);
        };

        if used_ring_file && self.result.messages == 0 {
            self.result.warn("the process kept a ring file, whose pages a core dump leaves out; recover that file");
            expected_counts.clear();
        }
        let boxes =
            copied.processes.values().map(|it| it.1.black_box).chain(copied.boxes.keys().copied());
        let boxes: BTreeSet<_> = boxes.filter(|&id| id != 0).collect();
        let recordings: BTreeSet<_> = copied.last_blocks.keys().map(|it| it.0).collect();
        self.result.damaged_blocks += damage::count(&own, &expected_counts, &stacks)
            + boxes.difference(&copied.described_boxes).count() as u64
            + recordings.iter().filter(|id| !copied.processes.contains_key(id)).count() as u64;

        let Recovered { damaged_blocks, warnings, .. } = self.result.clone();
        let header = |kind| Header::new(kind, source, 0, Ticks(0));
        if damaged_blocks > 0 {
            self.write(header(Kind::Damage), |out| out.put_number(damaged_blocks))?;
        }
        for warning in warnings {
            self.write(header(Kind::Warning), |out| out.put(warning.as_bytes()))?;
        }
        if let Some((tid, signal)) = self.fatal_signal {
            let header = Header::new(Kind::Incident, Source { tid, ..source }, 0, copied.time);
            self.write(header, |out| out.put(signal.as_bytes()))?;
        }
        self.out.flush()?;
        Ok(Some(self.result))
    }
}
