//! Drains one process.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use luge_format::block::{self, HEADER_BYTES, Header, Kind};
use luge_format::checkpoint::Checkpoint;
use luge_format::contexts::{ContextTree, OF_ENDED_THREAD};
use luge_format::process::{self, Status};
use luge_format::{Anchor, Sink, TickRate, Ticks};
use luge_recorder::ring::Ring;
use luge_recorder::thread::shared_pages::layout;
use luge_sys::buffer::MappedBuffer;
use luge_sys::clock;
use luge_sys::memory::Sparse;
use luge_sys::shared_file::FileHandle;

use super::captured_blocks::CapturedBlocks;
use super::channels::Channels;
use super::room::{Capture, Room};
use super::sampler::Sampler;
use crate::output::Output;
use crate::output::arena::{Entry, Gap, PartKind, Table};
use crate::output::byte_queue::{ByteQueue, QUEUE_BYTES};
use crate::recording::overflow::{Overflow, Recorded};
use crate::recording::trees::Rounds;

/// A process whose clocks are this close to the command's is taken to have the same ones.
const SAME_CLOCK_NS: u64 = 1_000_000;

/// The time between two rounds of trees, which is how finely a reader can cut them. It grows with the age of
/// the process.
const TREE_INTERVAL: RangeInclusive<Duration> =
    Duration::from_millis(10)..=Duration::from_millis(200);
const AGE_FOR_EACH_INTERVAL: u32 = 20;
/// Once the trace has a thread, each earlier one needs blocks of its own, even past the size limit. So a tree
/// waits while the last blocks of more threads than this may still be queued.
const MOST_THREADS_AHEAD: u32 = 32;

const UNSHARED: &str = "the process ended without calling `exit`, and some of its threads or channels could \
    not share their memory with `luge record`, so their latest calls or messages are missing. The cause is a \
    limit on the process's memory, or very many threads";
const GAVE_UP: &str = "the process stopped recording before it ended, since `luge record` did not take its data \
    in time, so its later calls are missing. With `--on-full wait` the process waits instead";
const LOST_CHILDREN: &str = "some forked children could not share their memory with `luge record`, and are \
    missing. The cause is a limit on their memory, or very many processes and threads at a time";

/// When the drain began. The rate of the clock is measured from then.
static ORIGIN: LazyLock<Anchor> = LazyLock::new(clock::anchor);

/// Starts measuring the clock's rate, and waits until that span is long against the error of one anchor.
pub fn begin_timing() {
    LazyLock::force(&ORIGIN);
    std::thread::sleep(Duration::from_millis(1));
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The process's first block has not come yet.
    Unknown,
    Recording,
    /// The recording is complete, or the trace has no room for it. Whatever comes is dropped.
    Over,
}

pub struct Process {
    arena: Arc<File>,
    queue: Sparse<ByteQueue>,
    ring: Ring,
    /// What has been read from the queue, and is not yet a whole block.
    unread: Vec<u8>,
    /// The rooms of its threads, by the numbers of their parts.
    rooms: BTreeMap<usize, Room>,
    channels: Channels,
    stage: Stage,
    recorded: Recorded,
    overflow: Overflow,
    captured_blocks: CapturedBlocks,
    tree_rounds: Rounds,
    /// The process's id; zero if it is in another pid namespace.
    pid: u32,
    /// When the process's recording began, by its own clocks, and the last status that it sent.
    start: Anchor,
    last_status: Status,
    /// When the process was found, and last seen alive, by the command's clocks.
    found: Anchor,
    last_alive: Ticks,
    /// The time of the latest round of trees.
    last_round: Ticks,
    buffer: MappedBuffer,
}

impl Process {
    /// The process that has the part of that `number`, with a ring of so many bytes.
    pub fn open(
        arena: &Arc<File>,
        handle: &FileHandle,
        table: &Table,
        number: usize,
        ring_bytes: usize,
    ) -> Option<Self> {
        let bytes = QUEUE_BYTES.checked_add(ring_bytes)?;
        let mut pages = handle.map(table.offset_of(number, bytes)?, bytes).ok()?;
        let (queue, found) =
            (ByteQueue::over(pages.split_off_front(QUEUE_BYTES)?), clock::anchor());
        Some(Self {
            arena: arena.clone(),
            queue,
            ring: Ring::over(pages)?,
            unread: Vec::new(),
            rooms: BTreeMap::new(),
            channels: Channels::default(),
            stage: Stage::Unknown,
            recorded: Recorded::default(),
            overflow: Overflow::default(),
            captured_blocks: CapturedBlocks::default(),
            tree_rounds: Rounds::default(),
            pid: table.entries[number].pid.load(Acquire) as u32,
            start: Anchor::default(),
            last_status: Status::default(),
            found,
            last_alive: Ticks(0),
            last_round: Ticks(0),
            buffer: MappedBuffer::new(),
        })
    }

    /// Takes note of a part that belongs to the process, unless it is known. Fails if it cannot be mapped.
    pub fn add_part(
        &mut self,
        handle: &FileHandle,
        table: &Table,
        number: usize,
        kind: PartKind,
        sampler: &Sampler,
    ) -> Option<()> {
        let bytes = table.entries[number].bytes.load(Acquire) as usize;
        let offset = table.offset_of(number, bytes)?;
        match kind {
            PartKind::Thread if bytes != layout::BYTES => return None,
            PartKind::Thread if !self.rooms.contains_key(&number) => {
                let pages = Arc::new(handle.map(offset, bytes).ok()?);
                sampler.add(&pages);
                self.rooms.insert(number, Room::new(self.arena.clone(), offset, pages));
            }
            PartKind::Journal => self.channels.set_journal(&self.arena, offset, bytes),
            PartKind::Channel => self.channels.add(number, || handle.map(offset, bytes).ok())?,
            PartKind::Thread | PartKind::Process => {}
        }
        Some(())
    }

    pub fn remove_part(&mut self, number: usize) {
        self.rooms.remove(&number);
    }

    pub fn note_alive(&mut self) {
        self.last_alive = clock::now();
    }

    /// Whether its threads are filling the ring, and will not wake the command again.
    pub fn has_backlog(&self) -> bool {
        self.ring.backlog() > self.ring.wake_at()
    }

    /// Writes the blocks that the process has queued.
    pub fn write_waiting(&mut self, out: &mut Output) {
        let mut unread = std::mem::take(&mut self.unread);
        self.queue[0].read(&mut unread);
        let mut used = 0;
        for (header, block) in block::split(&unread) {
            used += block.len();
            self.take_queued(out, &header, block);
        }
        unread.drain(..used);
        // What no block starts with would only pile up.
        if unread.len() >= HEADER_BYTES && Header::parse(&unread).is_none() {
            unread.clear();
        }
        self.unread = unread;
        if self.stage == Stage::Unknown {
            return;
        }
        self.ring.drain(&mut |block| {
            if let Some(header) = Header::parse(block).filter(|_| self.stage == Stage::Recording) {
                self.recorded.note_thread(header.source().thread);
                self.captured_blocks.write_whole(out, block);
            }
        });
        if self.stage == Stage::Recording {
            self.overflow.notice(out, self.recorded);
        }
    }

    /// Whether the process has said that its recording is complete, and the rest is yet to be written.
    pub fn has_stopped(&self) -> bool {
        self.stage == Stage::Recording && self.last_status.complete
    }

    /// Writes the rest of a process that [has stopped](Self::has_stopped). All its parts must have been added.
    pub fn finish_if_stopped(&mut self, out: &mut Output) {
        if self.has_stopped() {
            self.finish(out, self.last_status);
        }
    }

    /// Writes a `block` from the queue, unless it is a status, which has to wait for the captures. Returns
    /// `None` if the block is not written.
    fn take_queued(&mut self, out: &mut Output, header: &Header, block: &[u8]) -> Option<()> {
        let payload = &block[HEADER_BYTES..];
        if self.stage == Stage::Unknown && header.kind() == Some(Kind::Process) {
            self.start = process::Process::decode(payload)?.calibration[1];
            self.recorded.source = header.source();
            self.stage = if out.has_room_for_process() { Stage::Recording } else { Stage::Over };
        }
        if self.stage != Stage::Recording {
            return None;
        }
        match header.kind() {
            Some(Kind::Status) => {
                self.last_status = Status::decode(payload)?;
                return None;
            }
            Some(Kind::Checkpoint) if out.is_full() => {
                let ended = Checkpoint::decode(payload).filter(|checkpoint| checkpoint.exited);
                let is_summed = ended.is_some_and(|Checkpoint { mishaps, counts, .. }| {
                    let thread = header.source().thread;
                    self.overflow.add_if_unlisted(thread, |sums| sums.add_foreign(mishaps, counts))
                });
                if is_summed {
                    return None;
                }
            }
            Some(Kind::Contexts) if out.is_full() && header.sequence() == OF_ENDED_THREAD => {
                let ContextTree { summary, contexts } = ContextTree::decode(payload)?;
                let (thread, contexts) = (header.source().thread, &mut contexts.into_iter());
                if self.overflow.add_tree_if_unlisted(thread, |sum| sum.add(summary, contexts)) {
                    return None;
                }
            }
            _ => {}
        }
        if !out.is_full()
            && matches!(header.kind(), Some(Kind::Checkpoint | Kind::Contexts | Kind::Events))
        {
            self.recorded.note_thread(header.source().thread);
        }
        self.captured_blocks.write_whole(out, block);
        // The rest of a long queue must be summed up as soon as the stream is full.
        self.overflow.notice(out, self.recorded);
        Some(())
    }

    /// Writes the messages that are new.
    pub fn write_messages(&mut self, out: &mut Output) {
        if self.stage == Stage::Recording {
            self.channels.write(out, false);
        }
    }

    /// Asks each thread that has had events for a checkpoint.
    pub fn begin_round(&mut self) {
        if self.stage == Stage::Recording {
            for room in self.rooms.values_mut() {
                room.request(self.recorded.source).inspect(|&it| self.recorded.note_thread(it));
            }
            self.overflow.list_threads(self.recorded);
        }
    }

    /// Writes the trees that have changed, if it is time for that.
    pub fn write_trees_if_due(&mut self, out: &mut Output) {
        if self.stage == Stage::Recording && self.tree_rounds.is_due() {
            self.write_trees(out, clock::now(), false);
        }
    }

    /// Writes each thread's tree as it is `now`, if that has changed or this `is_last`.
    fn write_trees(&mut self, out: &mut Output, now: Ticks, is_last: bool) {
        // A reader takes the tree with the latest time, so the last must not seem earlier than another.
        let now = now.max(self.last_round);
        self.last_round = now;
        let (mut block, mut bytes) = (Vec::new(), 0);
        for room in self.rooms.values_mut() {
            block.clear();
            if !is_last {
                let most = self.recorded.last_thread.saturating_add(MOST_THREADS_AHEAD);
                if room.thread_number(self.recorded.source) > Some(most) {
                    continue;
                }
                room.read_cpu_clock(self.pid, self.recorded.source);
            }
            if let Some(thread) = room.write_tree(&mut block, self.recorded.source, now, is_last) {
                self.recorded.note_thread(thread);
                out.write(Ok(&block));
                bytes += block.len();
            }
        }
        let wait = clock::since(self.found.monotonic_ns) / AGE_FOR_EACH_INTERVAL;
        let wait = wait.clamp(*TREE_INTERVAL.start(), *TREE_INTERVAL.end());
        self.tree_rounds.end(out, self.recorded.source, now, bytes, wait);
    }

    /// Captures the threads that have not answered, and brings the messages and the clock up to date. If the
    /// trace is `about_to_be_read`, the trees are written whether or not they are due.
    pub fn end_round(&mut self, out: &mut Output, about_to_be_read: bool) {
        if self.stage != Stage::Recording {
            return;
        }
        for room in self.rooms.values_mut() {
            if let Some(capture) = room.capture_if_idle(self.recorded.source) {
                self.captured_blocks.write_unfinished(out, &capture.block);
                out.write(Ok(&capture.checkpoint));
            }
        }
        if about_to_be_read || (out.is_full() && self.tree_rounds.is_due()) {
            self.write_trees(out, clock::now(), false);
        }
        self.channels.write(out, false);
        self.overflow.write_checkpoint(out, self.recorded);
        self.write_status(
            out,
            Status { anchor: self.anchor_at(self.last_alive), ..self.last_status },
        );
    }

    /// Writes the rest of a process that has ended, and has that `entry`.
    pub fn finish_after_death(&mut self, out: &mut Output, entry: &Entry) {
        self.write_waiting(out);
        self.finish_if_stopped(out);
        if self.stage != Stage::Recording {
            return;
        }
        let mut complete = true;
        for (gap, warning) in [(Gap::Unshared, UNSHARED), (Gap::GaveUp, GAVE_UP)] {
            if entry.has_gap(gap) {
                self.write_block(out, Kind::Warning, &|out| out.put(warning.as_bytes()));
                complete = false;
            }
        }
        self.finish(out, Status { anchor: Anchor::default(), complete, ..self.last_status });
    }

    /// Writes what each thread holds, and then `status`. If that has no anchor, the recording ends at the
    /// last moment at which the process is known to have lived.
    fn finish(&mut self, out: &mut Output, mut status: Status) {
        let mut end = self.last_alive.max(self.start.ticks).max(self.last_round);
        for room in self.rooms.values() {
            let Some(Capture { block, stand_in, checkpoint, latest }) =
                room.capture(self.recorded.source, status.anchor.ticks.max(self.last_alive))
            else {
                continue;
            };
            self.captured_blocks.write_whole(out, &block);
            if out.is_full() {
                out.write_all(Ok(&stand_in));
            }
            out.write(Ok(&checkpoint));
            end = end.max(latest);
        }
        self.channels.write(out, true);
        if status.anchor == Anchor::default() {
            end = end.max(self.channels.latest_time());
            status.anchor = self.anchor_at(end);
        }
        self.write_trees(out, status.anchor.ticks, true);
        self.overflow.write_checkpoint(out, self.recorded);
        self.overflow.write_last_warnings(out, self.recorded, self.channels.left_out());
        self.write_status(out, status);
        self.stage = Stage::Over;
    }

    /// That moment by the process's clocks, which a time namespace may have set apart from the command's.
    fn anchor_at(&self, ticks: Ticks) -> Anchor {
        let ticks = ticks.max(self.start.ticks);
        let (origin, now) = (*ORIGIN, clock::anchor());
        let Some(rate) = TickRate::between(origin, now) else { return self.start };
        let own_clock_at = |at: Ticks, reading: fn(&Anchor) -> u64| {
            let nearest = if at < self.found.ticks { self.found } else { now };
            reading(&nearest).wrapping_sub(rate.ns(nearest.ticks.since(at)))
        };
        let convert = |reading: fn(&Anchor) -> u64| {
            let offset = reading(&self.start).wrapping_sub(own_clock_at(self.start.ticks, reading));
            let is_same = offset.cast_signed().unsigned_abs() < SAME_CLOCK_NS;
            own_clock_at(ticks, reading).wrapping_add(if is_same { 0 } else { offset })
        };
        Anchor {
            ticks,
            monotonic_ns: convert(|it| it.monotonic_ns),
            wall_ns: convert(|it| it.wall_ns),
        }
    }

    fn write_status(&mut self, out: &mut Output, status: Status) {
        self.write_block(out, Kind::Status, &|out| status.encode(out));
    }

    pub fn warn_of_lost_children(&mut self, out: &mut Output) {
        self.write_block(out, Kind::Warning, &|out| out.put(LOST_CHILDREN.as_bytes()));
    }

    fn write_block(&mut self, out: &mut Output, kind: Kind, fill: &dyn Fn(&mut MappedBuffer)) {
        let source = self.recorded.source;
        out.write_block(&mut self.buffer, Header::new(kind, source, 0, Ticks(0)), fill);
    }
}
