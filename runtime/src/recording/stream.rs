//! A recording whose blocks go to a file as they fill.

use std::time::Duration;

use luge_format::process::Status;
use luge_format::{Anchor, Sink, Ticks};
use luge_recorder::switches::SwitchLog;
use luge_recorder::thread::registry::Registry;
use luge_recorder::thread::{Moment, Thread};
use luge_sys::clock;

use super::collector::{Collector, Round, STRAGGLER_TIMEOUT, STRAGGLER_WARNING};
use super::message_store::{self, Sent};
use super::overflow::{Overflow, Recorded};
use super::ring_file;
use super::trees::Rounds;
use crate::output::Output;

pub struct Stream {
    pub collector: Collector,
    pub out: Output,
    pub overflow: Overflow,
    pub tree_rounds: Rounds,
    /// How much of the black box the file has.
    sent: Sent,
    /// Whether the file says that the ring file has been truncated.
    has_told_truncation: bool,
}

impl Stream {
    pub fn new(collector: Collector, out: Output) -> Self {
        let (overflow, tree_rounds, sent) = Default::default();
        Self { collector, out, overflow, tree_rounds, sent, has_told_truncation: false }
    }

    /// Starts over in a forked child, leaking what the parent's writer may have been changing.
    pub fn begin_in_child(&mut self) {
        self.collector.begin_in_child();
        std::mem::forget((std::mem::take(&mut self.sent), std::mem::take(&mut self.overflow)));
        self.out.set_in_background(false);
    }

    /// Writes the names and full blocks that are waiting.
    pub fn write_waiting(&mut self) {
        self.collector.write_waiting(&mut self.out);
        self.overflow.notice(&mut self.out, Recorded::of(&self.collector.session));
        if ring_file::is_lost() && !std::mem::replace(&mut self.has_told_truncation, true) {
            self.collector.write_warning(&mut self.out, ring_file::LOSS_WARNING);
        }
    }

    /// Writes the messages that the file lacks.
    pub fn write_messages(&mut self) {
        message_store::export(&mut self.sent, &mut self.out);
    }

    /// Brings the file's counts up to date.
    pub fn checkpoint(&mut self, timeout: Duration) -> Round {
        let round = self.collector.round(&mut self.out, timeout, &mut |_| ());
        let has_written =
            self.overflow.write_checkpoint(&mut self.out, Recorded::of(&self.collector.session));
        if has_written && round == Round::Quiet { Round::Whole } else { round }
    }

    /// Writes each thread's tree as it is `now`, if that has changed or this `is_last`.
    pub fn write_trees(&mut self, now: Ticks, is_last: bool) {
        let (Collector { session, buffer, .. }, mut bytes) = (&mut self.collector, 0);
        for thread in Registry::lock().iter().filter(|thread| thread.is_in(session)) {
            let reading = thread.tree().last_reading().or_else(|| thread.read_cpu_clock());
            if thread.tree().take_news(reading) || is_last {
                buffer.clear();
                thread.append_tree(buffer, now, reading);
                bytes += buffer.written().len();
                self.out.write(buffer.bytes());
            }
        }
        self.tree_rounds.end(&mut self.out, session.source(), now, bytes, Duration::ZERO);
    }

    pub fn write_status(&mut self, anchor: Anchor, complete: bool) {
        self.collector
            .write_status(&mut self.out, Status { anchor, complete, ..Status::default() });
    }

    /// Writes what a thread that has ended still holds.
    pub fn retire(&mut self, thread: &Thread) {
        let Self { collector, out, overflow, .. } = self;
        collector.collect(thread, out, &mut |_| ());
        collector.copy_switches(thread, SwitchLog::is_open);
        out.write(collector.buffer.bytes());
        // The thread's block has been written already if it has had no event since.
        let has_new_events = thread.handshake.request(false);
        thread.capture(&mut collector.buffer, true);
        thread.tree().write(&mut collector.buffer, thread.source(), Moment::Ended(clock::now()));
        overflow.write_last_capture(out, thread, &mut collector.buffer, has_new_events);
    }

    /// Whether this is a forked child that has made no traced call and logged nothing, and so is no part of
    /// the trace.
    pub fn is_unused(&self) -> bool {
        !self.collector.announced.process
            && self.collector.session.last_thread_number() == 0
            && message_store::get().is_none_or(|store| store.is_empty())
    }

    /// Writes the rest of a stream that stopped at `end`. The threads that have ended have been retired.
    pub fn finish(&mut self, end: Anchor, warning: Option<&str>) {
        // The first round may only get captures that threads made before the end.
        self.checkpoint(Duration::ZERO);
        let has_stragglers = self.checkpoint(STRAGGLER_TIMEOUT) == Round::Partial;
        for warning in has_stragglers.then_some(STRAGGLER_WARNING).into_iter().chain(warning) {
            self.collector.write_warning(&mut self.out, warning);
        }
        self.write_trees(end.ticks, true);
        self.collector.write_switches(&mut self.out, SwitchLog::is_open);
        self.write_messages();
        let Self { collector, out, overflow, sent, .. } = self;
        // A full stream has had no room for the blocks that list the open calls.
        for thread in Registry::lock().iter() {
            if out.is_full() && thread.is_in(&collector.session) && !thread.handshake.is_busy() {
                thread.list_open_calls(&mut collector.buffer);
                out.write_all(collector.buffer.bytes());
            }
        }
        overflow.write_last_warnings(out, Recorded::of(&collector.session), sent.left_out);
        self.write_status(end, true);
    }
}
