//! Captures a thread from outside, by its shared room.
//!
//! Reading a hole through a mapping would fill it. So the room is read through its file, except for the tree,
//! which has no holes.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use luge_format::block::{self, HEADER_BYTES, Header, Kind, Source};
use luge_format::checkpoint::{Checkpoint, Counts, Mishaps};
use luge_format::function::MAX_IDS;
use luge_format::image::{Frame, Reached};
use luge_format::stack::MAX_OPEN_CALLS;
use luge_format::{Sink, Ticks, record};
use luge_recorder::ring::BLOCK_BYTES;
use luge_recorder::thread::shared_pages::{layout, tree_in};
use luge_recorder::thread::{CpuReading, Moment};
use luge_recorder::value::MAX_CALL_WORDS;
use luge_sys::clock;
use luge_sys::memory::Mapping;

use super::life;

/// The most open calls that a stand-in for a block lists, innermost kept.
const LISTED_CALLS: usize = 256;

pub struct Room {
    arena: Arc<File>,
    offset: usize,
    pages: Arc<Mapping>,
    /// The latest reading of the CPU clock of a thread that has had no event for a while.
    cpu_reading: Option<CpuReading>,
    /// Whether the thread has been asked for a checkpoint in this round.
    is_requested: bool,
}

/// A thread's state as blocks.
pub struct Capture {
    /// The event block so far. It is empty if the thread was between two blocks.
    pub block: Vec<u8>,
    /// A block that only lists the calls which that one leaves open, for a stream that has no room for it.
    pub stand_in: Vec<u8>,
    pub checkpoint: Vec<u8>,
    /// The time of the thread's latest event that is known.
    pub latest: Ticks,
}

fn put_words(out: &mut Vec<u8>, words: impl IntoIterator<Item = u64>) {
    words.into_iter().for_each(|word| out.put(&word.to_le_bytes()));
}

impl Room {
    pub fn new(arena: Arc<File>, offset: usize, pages: Arc<Mapping>) -> Self {
        Self { arena, offset, pages, cpu_reading: None, is_requested: false }
    }

    fn read(&self, offset: usize, len: usize) -> Option<Vec<u8>> {
        // A system call does not order the kernel's accesses with those of the call before.
        fence(SeqCst);
        let mut bytes = vec![0; len];
        self.arena.read_exact_at(&mut bytes, (self.offset + offset) as u64).ok()?;
        Some(bytes)
    }

    fn read_words(&self, offset: usize, count: usize) -> Option<Vec<u64>> {
        Some(
            self.read(offset, 8 * count)?
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u64::from_le_bytes)
                .collect(),
        )
    }

    fn word(&self, offset: usize) -> Option<u64> {
        self.read_words(offset, 1)?.pop()
    }

    fn set_word(&self, offset: usize, value: u64) {
        fence(SeqCst);
        let _ = self.arena.write_all_at(&value.to_le_bytes(), (self.offset + offset) as u64);
    }

    /// The room's thread, if there is one that is part of the recording of that `process`.
    fn source(&self, process: Source) -> Option<Source> {
        let label = Header::parse(&self.read(layout::LABEL, HEADER_BYTES)?)?;
        Some(label.source()).filter(|source| source.recording == process.recording)
    }

    /// Whether the thread has had no event since it was sent that `request`.
    fn is_idle_since(&self, request: u64) -> bool {
        // A thread that was catching up as the request came has set its epoch, and has not seen it.
        self.word(layout::REQUEST) == Some(request) && self.word(layout::EPOCH) == Some(0)
    }

    /// Asks the thread for a checkpoint, unless the trace has its latest. Returns its number if it was asked.
    pub fn request(&mut self, process: Source) -> Option<u32> {
        if self.is_idle_since(layout::CHECKPOINT_MADE) {
            return None;
        }
        let thread = self.source(process)?.thread;
        self.set_word(layout::REQUEST, layout::CHECKPOINT_WANTED);
        self.set_word(layout::EPOCH, 0);
        self.is_requested = true;
        Some(thread)
    }

    /// Captures a thread that has been asked for a checkpoint, and has had no event since.
    pub fn capture_if_idle(&mut self, process: Source) -> Option<Capture> {
        let is_idle = || self.is_idle_since(layout::CHECKPOINT_WANTED);
        let capture =
            (self.is_requested && is_idle()).then(|| self.capture(process, clock::now())).flatten();
        let capture = capture.filter(|_| is_idle());
        if capture.is_some() {
            self.set_word(layout::REQUEST, layout::CHECKPOINT_MADE);
        }
        self.is_requested = false;
        capture
    }

    /// Reads the CPU clock of a thread of `pid` that has had no event for a while, as the thread itself reads
    /// it only at events. A thread that goes on waiting is looked at ever less often.
    pub fn read_cpu_clock(&mut self, pid: u32, process: Source) {
        const QUIET_FOR_EACH_INTERVAL: u64 = 8;
        let Some(tree) = tree_in(&self.pages) else { return };
        let (now, last_event) = (clock::now(), tree.last_event());
        let earlier = self.cpu_reading.filter(|reading| reading.at >= last_event);
        let is_due = earlier.is_none_or(|reading| {
            reading.is_running
                || now.since(reading.at).0 >= now.since(last_event).0 / QUIET_FOR_EACH_INTERVAL
        });
        if is_due && let Some(source) = self.source(process) {
            self.cpu_reading = life::read_cpu_clock(pid, source.tid).or(earlier);
        }
    }

    /// The thread's number in `process`, if the room has a thread.
    pub fn thread_number(&self, process: Source) -> Option<u32> {
        self.source(process).map(|source| source.thread)
    }

    /// Appends the thread's tree as it is `now`, if that has changed or this `is_last`. Returns the thread's
    /// number if it did.
    pub fn write_tree(
        &self,
        out: &mut Vec<u8>,
        process: Source,
        now: Ticks,
        is_last: bool,
    ) -> Option<u32> {
        let tree = tree_in(&self.pages)?;
        let reading = tree.last_reading().or(self.cpu_reading);
        let source = (tree.take_news(reading) || is_last).then(|| self.source(process))??;
        tree.write(out, source, Moment::Running(now, reading));
        // The room may have gone to another thread meanwhile.
        (self.source(process) == Some(source)).then_some(source.thread)
    }

    /// Captures a thread that is not running `now`. It may have been stopped between any two instructions, so only
    /// what is sealed by a checksum says which calls are open.
    pub fn capture(&self, process: Source, now: Ticks) -> Option<Capture> {
        let (source, bytes) = (self.source(process)?, self.read(layout::BLOCK, BLOCK_BYTES)?);
        let whole = block::split(&bytes).next();
        let whole = whole.filter(|(header, block)| header.verifies(&block[HEADER_BYTES..]));
        let frames = self.frames()?;
        let (sequence, reached) = match whole {
            Some((header, block)) => {
                (header.sequence(), Reached::by(&header, &block[HEADER_BYTES..]))
            }
            // The thread has just handed its last block over. The stored calls lie in that.
            None => (self.word(layout::SEQUENCE)?, self.reached_between_blocks()?),
        };
        let (stored, unstored) = frames.split_at(reached.depth.min(frames.len()));
        let (mut tail, mut latest) = (Vec::new(), reached.time);
        let mut values_start = stored.last().map_or(0, |frame| frame.values_end);
        // A frame that began before the block's last record is of a call whose exit is that record.
        for frame in unstored.iter().take_while(|frame| frame.start >= reached.time) {
            put_words(&mut tail, record::time(frame.start));
            put_words(&mut tail, [record::event(record::ENTER, frame.key, 0)]);
            tail.extend(self.values(values_start, frame.values_end).unwrap_or_default());
            (values_start, latest) = (frame.values_end, frame.start);
        }
        latest = latest.max(tree_in(&self.pages)?.last_event());
        for key in self.counted_calls()? {
            put_words(&mut tail, record::late_entry(key, now.max(latest)));
        }
        let (mishaps, counts) = self.totals()?;
        let (mut checkpoint, mut stand_in) = (Vec::new(), Vec::new());
        Header::new(Kind::Checkpoint, source, sequence, reached.time).write(
            &mut checkpoint,
            |out| {
                Checkpoint::encode_head(out, false, mishaps, counts.into_iter());
                out.put(&tail);
            },
        );
        if !frames.is_empty() {
            Header::new(Kind::Events, source, sequence, reached.time).write(&mut stand_in, |out| {
                let (unlisted, listed) = stored.split_at(stored.len().saturating_sub(LISTED_CALLS));
                put_words(out, record::thread(thread_name(&bytes), unlisted.len() as u32));
                listed
                    .iter()
                    .for_each(|frame| put_words(out, record::open(frame.key, frame.start)));
            });
        }
        let block = whole.map_or(Vec::new(), |(_, block)| block.to_vec());
        // The room may have gone to another thread meanwhile.
        (self.source(process) == Some(source)).then_some(Capture {
            block,
            stand_in,
            checkpoint,
            latest,
        })
    }

    fn reached_between_blocks(&self) -> Option<Reached> {
        let depth = self.word(layout::WRITTEN)? as usize / Frame::BYTES;
        Some(Reached { depth, time: Ticks(self.word(layout::LAST_TIME)?) })
    }

    /// The open calls, outermost first.
    fn frames(&self) -> Option<Vec<Frame>> {
        let depth = (self.word(layout::TOP)? as usize / Frame::BYTES).min(MAX_OPEN_CALLS);
        let bytes = self.read(layout::FRAMES + Frame::BYTES, depth * Frame::BYTES)?;
        Some(bytes.chunks_exact(Frame::BYTES).map_while(Frame::decode).collect())
    }

    /// The keys of the counted calls that are open inside those, outermost first.
    fn counted_calls(&self) -> Option<Vec<u32>> {
        let most = MAX_OPEN_CALLS * Frame::BYTES;
        let top = (self.word(layout::TOP)? as usize).min(most);
        let len = (self.word(layout::COUNTED)? as usize).min(most - top);
        let bytes = self.read(layout::FRAMES + top + Frame::BYTES, len)?;
        Some(bytes.chunks_exact(Frame::BYTES).map_while(Frame::key_in).collect())
    }

    /// The records in those words of the values.
    fn values(&self, start: u32, end: u32) -> Option<Vec<u8>> {
        let words = (end.checked_sub(start)? as usize).min(MAX_CALL_WORDS);
        let offset = layout::VALUES + 8 * start as usize;
        self.read(offset, 8 * words).filter(|_| offset + 8 * words <= layout::FRAMES)
    }

    fn totals(&self) -> Option<(Mishaps, Vec<(u32, Counts)>)> {
        let mut words = self.read_words(layout::MISHAPS, Mishaps::KINDS + 1)?;
        let ids = (words.pop()? as usize).min(MAX_IDS);
        let counters = self.read_words(layout::MISHAPS - ids * layout::COUNTER_BYTES, ids * 4)?;
        let mut counts = Vec::new();
        for (id, &[short, long, total, own]) in (0..).zip(counters.as_chunks().0.iter().rev()) {
            if short | long | total != 0 {
                counts.push((id, Counts { short, long, total: Ticks(total), own: Ticks(own) }));
            }
        }
        Some((Mishaps(words.try_into().ok()?), counts))
    }
}

/// The name in the first record of an event `block`, which is the same in each block of a thread.
fn thread_name(block: &[u8]) -> [u64; 2] {
    let mut name = [0; 16];
    if let Some(record::Record::Thread { name: found, .. }) =
        record::Records::new(&block[HEADER_BYTES..]).next()
    {
        name.iter_mut().zip(found).for_each(|(to, &byte)| *to = byte);
    }
    let name = u128::from_le_bytes(name);
    [name as u64, (name >> 64) as u64]
}
