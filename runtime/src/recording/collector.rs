//! Gathers a recording's blocks from its threads and its ring. Streams and flight recorders share this code.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use luge_format::block::{self, Header, Kind};
use luge_format::checkpoint::{ENDED, Mishap};
use luge_format::process::Status;
use luge_format::{Anchor, Sink, Ticks};
use luge_recorder::session::UNBUFFERED_EVENTS;
use luge_recorder::shared;
use luge_recorder::switches::SwitchLog;
use luge_recorder::thread::handshake::Progress;
use luge_recorder::thread::registry::Registry;
use luge_recorder::thread::{Sums, Thread};
use luge_sys::buffer::MappedBuffer;
use luge_sys::{Errno, barrier, clock, wait};

use super::catalog::{self, Announced, Catalog};
use super::feature::{self, SharedSession};
use super::ring_file;
use crate::output::Output;
use crate::sites::{partial, skipped};
use crate::summary::Summary;

/// How long a snapshot or a stop waits for a thread to leave the recorder. A thread that takes longer is
/// stopped in a debugger, or left through `longjmp` from a signal handler.
pub const STRAGGLER_TIMEOUT: Duration = Duration::from_secs(2);
pub const STRAGGLER_WARNING: &str = "a thread stayed inside the recorder for seconds, so its latest \
    calls are missing. It may be stopped, or a signal handler may have jumped out of it";

/// What a summary says of each kind of mishap that makes some number wrong.
const MISHAP_WARNINGS: [(Mishap, &str); 3] = [
    (Mishap::ClockStep, "the clock stepped back or jumped, so some calls' times are wrong"),
    (
        Mishap::Abandoned,
        "calls were left by a `longjmp` or a switch of stacks, and are not counted",
    ),
    (Mishap::Guessed, "calls were left by unwinding or a `longjmp`, and their ends are guessed"),
];

pub struct Collector {
    pub session: SharedSession,
    /// Room for the blocks that are on their way out.
    pub buffer: MappedBuffer,
    /// The totals of the threads that have ended.
    pub retired: Sums,
    /// How many more calls those threads counted without the clock.
    retired_counted_calls: u64,
    pub announced: Announced,
}

/// How a round of captures went.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Round {
    /// No thread had anything new.
    Quiet,
    Whole,
    /// Some thread was still busy at the deadline.
    Partial,
}

/// How much a recording had counted when that was last added up.
#[derive(Clone, Copy, Default)]
pub struct Counted {
    pub anchor: Anchor,
    /// Calls and polls.
    pub calls: u64,
    pub calls_with_values: u64,
    /// How many of the calls did not read the clock.
    pub counted_calls: u64,
    /// The total of the session's ledger.
    pub measured_ns: u64,
    /// The CPU time of the whole process.
    pub processor_ns: u64,
    pub lost_events: u64,
}

impl Collector {
    pub fn new(session: SharedSession) -> Result<Self, Errno> {
        let (buffer, announced) = Default::default();
        Ok(Self { session, buffer, retired: Sums::new()?, retired_counted_calls: 0, announced })
    }

    /// Starts over in a forked child, leaking what the parent's writer may have been changing.
    pub fn begin_in_child(&mut self) {
        std::mem::forget(std::mem::take(&mut self.buffer));
        self.retired.clear();
        self.retired_counted_calls = 0;
        self.announced = Announced::default();
    }

    /// Writes the next block of the catalog that `out` lacks. Returns whether there was one.
    pub fn announce_one(&mut self, out: &mut Output) -> bool {
        if !self.announced.process {
            out.check_room_for_process();
        }
        self.buffer.clear();
        let source = self.session.source();
        let announce =
            |it: &mut Catalog| it.announce(&mut self.announced, source, &mut self.buffer);
        let had_one = catalog::with(announce) == Some(true);
        if had_one {
            out.write(self.buffer.bytes());
        }
        had_one
    }

    /// Writes the names that `out` lacks, and the full blocks of a stream that nobody else drains.
    pub fn write_waiting(&mut self, out: &mut Output) {
        while self.announce_one(out) {}
        if !self.session.is_stream() || self.session.settings.is_drained {
            return;
        }
        self.session.ring.drain(&mut |blocks| {
            if !ring_file::is_open() {
                return out.write(Ok(blocks));
            }
            // The kernel would fail a write from the pages of a ring file that has been truncated.
            self.buffer.clear();
            self.buffer.put(blocks);
            if Header::parse(self.buffer.written()).is_some() {
                out.write(self.buffer.bytes());
            }
        });
    }

    /// Writes a capture of each thread, and calls `covered` with the header of each checkpoint.
    pub fn round(
        &mut self,
        out: &mut Output,
        timeout: Duration,
        covered: &mut dyn FnMut(Header),
    ) -> Round {
        let (threads, afresh) = (Registry::lock(), !self.session.is_stream());
        let members = threads.iter().filter(|thread| thread.is_in(&self.session));
        if members.filter(|thread| thread.handshake.request(afresh)).count() == 0 {
            return Round::Quiet;
        }
        shared::bump_epoch();
        // If the barrier has been forbidden since the start, a short sleep stands in for it.
        if barrier::sync().is_err() {
            std::thread::sleep(Duration::from_millis(1));
        }
        let is_whole = wait::wait_until(timeout, &mut || {
            // A thread may be busy because it waits for room.
            self.write_waiting(out);
            threads.iter().filter(|thread| !self.collect(thread, out, covered)).count() == 0
        });
        if is_whole { Round::Whole } else { Round::Partial }
    }

    /// Writes the capture that `thread` owes, if any. Returns `false` if it is still owed.
    pub fn collect(
        &mut self,
        thread: &Thread,
        out: &mut Output,
        covered: &mut dyn FnMut(Header),
    ) -> bool {
        let mut write = |capture: &mut MappedBuffer| {
            for (header, _) in block::split(capture.written()) {
                if header.kind() == Some(Kind::Checkpoint) {
                    covered(header);
                }
            }
            out.write(capture.bytes());
        };
        if thread.is_in(&self.session) {
            match thread.handshake.collect(|| thread.capture(&mut self.buffer, false)) {
                Progress::Nothing => {}
                Progress::Pending => return false,
                Progress::Copied => write(&mut self.buffer),
                Progress::Captured => write(&mut thread.captured.lock()),
            }
        }
        true
    }

    /// Puts a block of the switches of `thread` in the buffer, if its log is `wanted`, and otherwise leaves
    /// the buffer empty. A stream gets each switch only once.
    pub fn copy_switches(&mut self, thread: &Thread, wanted: fn(&SwitchLog) -> bool) {
        /// The kernel may overwrite the records during a try.
        const TRIES: usize = 3;
        self.buffer.clear();
        if !self.session.settings.logs_switches || !thread.is_in(&self.session) {
            return;
        }
        let Some(mut log) = thread.switches.try_lock().filter(|log| wanted(log)) else { return };
        for _ in 0..TRIES {
            let (anchor, mut is_sound) = (clock::anchor(), false);
            let header = Header::new(Kind::Switches, thread.source(), 0, anchor.ticks);
            let is_stream = self.session.is_stream();
            header.write(&mut self.buffer, |out| is_sound = log.encode(out, anchor, is_stream));
            if is_sound {
                return;
            }
            self.buffer.clear();
        }
    }

    /// Writes the switches of each thread whose log is `wanted`.
    pub fn write_switches(&mut self, out: &mut Output, wanted: fn(&SwitchLog) -> bool) {
        for thread in Registry::lock().iter() {
            self.copy_switches(thread, wanted);
            out.write(self.buffer.bytes());
        }
    }

    /// Takes over the totals of a `thread` that has ended.
    pub fn add_retired(&mut self, thread: &Thread) {
        thread.restore_totals();
        self.retired.add(thread.totals());
        self.retired_counted_calls += thread.finished_counted_calls();
        feature::all().for_each(|feature| feature.on_thread_ended(&self.session, thread));
    }

    /// Writes a block that belongs to no one thread.
    pub fn write_block(&mut self, out: &mut Output, kind: Kind, fill: &dyn Fn(&mut MappedBuffer)) {
        let header = Header::new(kind, self.session.source(), 0, Ticks(0));
        out.write_block(&mut self.buffer, header, fill);
    }

    pub fn write_warning(&mut self, out: &mut Output, warning: &str) {
        self.write_block(out, Kind::Warning, &|out| out.put(warning.as_bytes()));
    }

    /// Writes `status`, with the skipped functions and the count of events that had no buffer.
    pub fn write_status(&mut self, out: &mut Output, status: Status) {
        let skipped = skipped::count();
        if std::mem::replace(&mut self.announced.skipped, skipped) != skipped {
            let encode_all = |out: &mut MappedBuffer| skipped::all().for_each(|it| it.encode(out));
            self.write_block(out, Kind::Skipped, &encode_all);
        }
        let status = Status { unbuffered_events: UNBUFFERED_EVENTS.load(Relaxed), ..status };
        self.write_block(out, Kind::Status, &|out| status.encode(out));
    }

    /// Adds up what has been counted. Threads run on meanwhile, so the sums are not of one instant.
    pub fn count(&self) -> Counted {
        let mut counted = Counted {
            anchor: clock::anchor(),
            lost_events: UNBUFFERED_EVENTS.load(Relaxed),
            measured_ns: self.session.ledger.total_ns(self.session.settings.rate),
            processor_ns: clock::process_cpu_ns(),
            ..Counted::default()
        };
        let threads = Registry::lock();
        let members = || threads.iter().filter(|thread| thread.is_in(&self.session));
        let of_members: u64 = members().map(Thread::finished_counted_calls).sum();
        counted.counted_calls = self.retired_counted_calls + of_members;
        counted.calls = counted.counted_calls;
        // The lock is held throughout, because dropping a clone of the functions could free memory.
        catalog::with(|catalog| {
            for totals in members().map(Thread::totals).chain([&*self.retired]) {
                for (id, function) in catalog.functions.traced() {
                    let counts = totals.counts_of(id);
                    if let calls @ 1.. = counts.short + counts.long {
                        counted.calls += calls;
                        counted.calls_with_values += if function.has_values() { calls } else { 0 };
                    }
                }
                counted.lost_events += totals.mishaps().lost_events();
            }
        });
        counted
    }

    /// Adds up a recording with this `catalog`, which stopped at `end`.
    pub fn summarise(self, catalog: &Catalog, end: Anchor) -> Summary {
        let (functions, mut calls) = (&catalog.functions, self.retired_counted_calls);
        for thread in Registry::lock().iter().filter(|thread| thread.is_in(&self.session)) {
            self.retired.add(thread.totals());
            calls += thread.finished_counted_calls();
        }
        for (id, function) in functions.traced() {
            let counts = self.retired.counts_of(id + if function.is_async { ENDED } else { 0 });
            calls += counts.short + counts.long;
        }
        let (mishaps, mut warnings) = (self.retired.mishaps(), catalog.warnings.to_vec());
        warnings.extend(skipped::warnings(functions));
        for (mishap, warning) in MISHAP_WARNINGS {
            warnings.extend((mishaps.of(mishap) > 0).then(|| warning.into()));
        }
        warnings.extend(ring_file::check().then(|| ring_file::LOSS_WARNING.into()));
        let began_ns = catalog.process.calibration[1].monotonic_ns;
        Summary {
            shed: functions.names(&|id| partial::of(id).is_some_and(|it| it.shed_at.is_some())),
            duration: Duration::from_nanos(end.monotonic_ns.saturating_sub(began_ns)),
            functions: functions.count(),
            calls,
            lost_events: mishaps.lost_events() + UNBUFFERED_EVENTS.load(Relaxed),
            warnings,
        }
    }
}
