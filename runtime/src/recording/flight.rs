//! A recording that keeps only its latest blocks, for snapshots.

use luge_format::block::{Header, Kind};
use luge_format::checkpoint::Checkpoint;
use luge_format::process::Status;
use luge_format::{Sink, Ticks};
use luge_recorder::ring::BLOCK_BYTES;
use luge_recorder::switches::SwitchLog;
use luge_recorder::thread::Thread;
use luge_sys::buffer::{MappedBuffer, MappedList};
use luge_sys::clock;
use luge_sys::wait::CpuYielder;

use super::catalog::Announced;
use super::collector::{Collector, Round, STRAGGLER_TIMEOUT, STRAGGLER_WARNING};
use super::message_store::{self, Sent};
use super::ring_file;
use super::trees::TreeSum;
use crate::output::Output;

pub struct Flight {
    pub collector: Collector,
    /// The last blocks of the threads that have ended, until there are enough to fill a slot.
    packed: MappedBuffer,
    /// The trees of those threads.
    retired_trees: TreeSum,
}

/// A thread's checkpoint in a snapshot. The checkpoint counts the thread's blocks before this `sequence`
/// number.
#[derive(Clone, Copy)]
struct Covered {
    thread: u32,
    sequence: u64,
}

impl Flight {
    pub fn new(collector: Collector) -> Self {
        Self { collector, packed: MappedBuffer::new(), retired_trees: TreeSum::default() }
    }

    /// Starts over in a forked child, leaking what a thread of the parent may have been changing.
    pub fn begin_in_child(&mut self) {
        self.collector.begin_in_child();
        std::mem::forget(std::mem::take(&mut self.packed));
        std::mem::forget(std::mem::take(&mut self.retired_trees));
    }

    /// Keeps what a thread that has ended still holds.
    pub fn retire(&mut self, thread: &Thread) {
        self.retired_trees.add(thread.tree().summary(), &mut thread.tree().contexts());
        thread.copy_block(&mut self.collector.buffer);
        self.pack();
        self.collector.copy_switches(thread, SwitchLog::is_open);
        self.pack();
    }

    /// Adds the block in the collector's buffer, which fits a slot, to those of the threads that have ended.
    fn pack(&mut self) {
        let Collector { buffer, session, .. } = &mut self.collector;
        let block = buffer.bytes().unwrap_or_default();
        if self.packed.written().len() + block.len() > BLOCK_BYTES {
            session.overwrite_oldest(self.packed.written());
            self.packed.clear();
        }
        session.ring.put_spare(self.packed.written().len(), block);
        self.packed.put(block);
    }

    /// Writes what there is of the threads that have ended, outside the ring.
    pub fn write_retired(&mut self, out: &mut Output) {
        out.write(self.packed.bytes());
        let Collector { buffer, session, retired, .. } = &mut self.collector;
        let header = Header::new(Kind::Checkpoint, session.source(), 0, Ticks(0));
        out.write_block(buffer, header, &|out| {
            Checkpoint::encode_head(out, true, retired.mishaps(), retired.counts());
        });
        self.retired_trees.write(out, buffer, session.source());
    }

    /// Writes a whole trace, less the blocks that were filled before `since`, and with these `warnings`.
    pub fn snapshot(&mut self, out: &mut Output, since: Ticks, warnings: &[&str]) {
        let collector = &mut self.collector;
        let last_thread = collector.session.last_thread_number();
        collector.announced = Announced::default();
        collector.announce_one(out);
        // The list goes from the highest thread down. Threads come nearly in this order, so little moves.
        let (anchor, mut covered) = (clock::anchor(), MappedList::<Covered>::new());
        let round = collector.round(out, STRAGGLER_TIMEOUT, &mut |checkpoint| {
            let thread = checkpoint.source().thread;
            let place = covered.partition_point(|it| it.thread > thread);
            covered.push(Covered { thread, sequence: checkpoint.sequence() });
            if let Some(later @ [_, ..]) = covered.get_mut(place..) {
                later.rotate_right(1);
            }
        });
        collector.write_switches(out, SwitchLog::is_open);
        collector.write_waiting(out);
        message_store::export(&mut Sent::default(), out);

        // Threads have gone on since. What their checkpoints do not count is left out.
        let is_counted = |header: &Header| {
            let thread = header.source().thread;
            match covered.binary_search_by(|it| thread.cmp(&it.thread)) {
                Ok(place) => header.sequence() < covered[place].sequence,
                Err(_) => thread <= last_thread,
            }
        };
        let (ring, buffer) = (&collector.session.ring, &mut collector.buffer);
        let mut yielder = CpuYielder::start();
        for slot in ring.newest_first().filter(|&slot| ring.written_at(slot) >= since) {
            yielder.yield_if_due();
            buffer.clear();
            ring.copy(slot, buffer);
            // A slot holds one block, or several of threads that have ended.
            if Header::parse(buffer.written()).is_some_and(|header| is_counted(&header)) {
                out.write(buffer.bytes());
            }
        }
        self.write_retired(out);
        let stragglers = (round == Round::Partial).then_some(STRAGGLER_WARNING);
        let loss = ring_file::check().then_some(ring_file::LOSS_WARNING);
        for warning in warnings.iter().copied().chain(stragglers).chain(loss) {
            self.collector.write_warning(out, warning);
        }
        let status = Status { anchor, complete: true, window_start: since, ..Status::default() };
        self.collector.write_status(out, status);
    }
}
