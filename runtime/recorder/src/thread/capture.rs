//! A *capture* is a thread's state as blocks: the event block so far, a checkpoint, and perhaps its tree.

use core::sync::atomic::Ordering::Relaxed;

use luge_format::block::{Header, Kind};
use luge_format::checkpoint::Checkpoint;
use luge_format::{Sink, Ticks, record};
use luge_sys::buffer::MappedBuffer;
use luge_sys::clock;

use super::records::RecordWriter;
use super::state::{Thread, frames_above};
use super::tree_capture::{CpuReading, Moment};

struct BufferWriter<'a> {
    out: &'a mut MappedBuffer,
    last_time: u64,
}

impl RecordWriter for BufferWriter<'_> {
    fn put(&mut self, word: u64) {
        self.out.put(&word.to_le_bytes());
    }

    fn last_time(&mut self) -> &mut u64 {
        &mut self.last_time
    }
}

impl Thread {
    /// Replaces what `out` holds with a capture. If the thread runs meanwhile, the result is garbage of
    /// bounded size, which the handshake then discards.
    pub fn capture(&self, out: &mut MappedBuffer, has_exited: bool) {
        self.copy_block(out);
        let has_block = !out.written().is_empty();
        self.append_checkpoint(out, has_exited, has_block);
        if self.captures_tree.load(Relaxed) {
            self.append_tree(out, clock::now(), self.read_cpu_clock());
        }
    }

    /// Reads the thread's CPU clock, unless the thread has ended.
    pub fn read_cpu_clock(&self) -> Option<CpuReading> {
        // The time comes first, so that a wait of the caller's is not taken for the thread's.
        let at = clock::now();
        Some(CpuReading::exact(at, clock::cpu_ns_of_thread(self.membership.tid.load(Relaxed))?))
    }

    /// Reads the thread's CPU clock for the end of its recording, unless that has been done.
    pub fn take_last_reading(&self) {
        if self.tree().last_reading().is_none()
            && let Some(reading) = self.read_cpu_clock()
        {
            self.tree_head.last_reading.set(reading);
        }
    }

    /// Appends the thread's tree as it is `now`, given a `reading` from [`Thread::read_cpu_clock`].
    pub fn append_tree(&self, out: &mut MappedBuffer, now: Ticks, reading: Option<CpuReading>) {
        let has_ended = reading.is_none() && self.membership.is_exiting.load(Relaxed);
        let moment = if has_ended { Moment::Ended(now) } else { Moment::Running(now, reading) };
        self.tree().write(out, self.source(), moment);
    }

    /// Appends the checkpoint of the thread's block. Unless the thread `has_block`, it has no open calls to
    /// tell of either.
    pub(crate) fn append_checkpoint(
        &self,
        out: &mut MappedBuffer,
        has_exited: bool,
        has_block: bool,
    ) {
        self.restore_totals();
        let last_time = if has_block { self.block.last.get() } else { self.started.get() };
        let (sequence, totals) = (self.sequence.get(), self.totals());
        Header::new(Kind::Checkpoint, self.source(), sequence, Ticks(last_time)).write(
            out,
            |out| {
                Checkpoint::encode_head(out, has_exited, totals.mishaps(), totals.counts());
                if !has_block {
                    return;
                }
                let mut tail = BufferWriter { out, last_time };
                for offset in frames_above(self.written.get(), self.innermost()) {
                    tail.put_entry(self, offset);
                }
                for offset in frames_above(self.innermost(), self.innermost_frame()) {
                    let now = if has_exited { self.tree().last_event() } else { clock::now() };
                    tail.put_all(record::late_entry(self.key(offset), now));
                }
            },
        );
    }

    /// Replaces what `out` holds with the event block so far, or with nothing if the block has been lost.
    pub fn copy_block(&self, out: &mut MappedBuffer) {
        out.clear();
        if self.has_lost_file() {
            return;
        }
        let payload = self.block.payload.iter().take(self.block.payload_words());
        for word in self.block.header.iter().chain([&self.block.commit]).chain(payload) {
            out.put(&word.get().to_le_bytes());
        }
        // The file may have been truncated during the copy.
        if self.has_lost_file() {
            out.clear();
        }
    }

    /// Replaces what `out` holds with a stand-in for the thread's block, which only lists the stored calls
    /// that are still open. This is for the end of a stream that is full, when the thread records no more.
    pub fn list_open_calls(&self, out: &mut MappedBuffer) {
        out.clear();
        if self.has_lost_file() || self.top.get() == 0 {
            return;
        }
        let last_time = self.block.last.get();
        let header =
            Header::new(Kind::Events, self.source(), self.sequence.get(), Ticks(last_time));
        let innermost = self.written.get().min(self.innermost());
        header.write(out, |out| BufferWriter { out, last_time }.put_opening(self, innermost));
    }
}
