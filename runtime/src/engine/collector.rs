//! Gathers a recording's blocks from its threads and its ring into an [`Output`].

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use luge_format::block::{self, Header, Kind};
use luge_format::checkpoint::{Checkpoint, ENDED, Mishap};
use luge_format::process::Status;
use luge_format::{Anchor, Budget, Sink, Ticks};
use luge_patcher::barrier;

use super::arch::cpu;
use super::black_box::{self, Sent};
use super::catalog::Announced;
use super::evidence::truncation;
use super::os::list::MappedList;
use super::os::memory::Scratch;
use super::os::switches::SwitchLog;
use super::os::{self, Courtesy, Pause};
use super::output::Output;
use super::overflow::Overflow;
use super::session::{self, SHARED, Session};
use super::skipped;
use super::thread::handshake::Progress;
use super::thread::registry::{Registry, UNBUFFERED_EVENTS};
use super::thread::{BLOCK_BYTES, Sums, Thread};
use crate::Summary;

/// How long a snapshot or a stop waits for a thread to leave the recorder. One that takes longer
/// is stopped in a debugger, or left through `longjmp` from a signal handler.
pub const STRAGGLER_PATIENCE: Duration = Duration::from_secs(2);
pub const STRAGGLER_WARNING: &str = "a thread stayed inside the recorder for seconds, so its latest \
    calls are missing. It may be stopped, or a signal handler may have jumped out of it";

pub struct Collector {
    pub session: Arc<Session>,
    scratch: Scratch,
    /// The totals of the threads that have ended.
    retired: Sums,
    /// A flight recorder's last blocks of those threads, until there are enough to fill a slot.
    packed: Scratch,
    announced: Announced,
    /// How much of the black box a stream has.
    sent: Sent,
    overflow: Overflow,
    /// Whether a stream says that the ring file has been truncated.
    has_told_truncation: bool,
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

impl Collector {
    pub fn new(session: Arc<Session>) -> io::Result<Self> {
        let (scratch, packed) = (Scratch::new(), Scratch::new());
        Ok(Self {
            session,
            scratch,
            packed,
            retired: Sums::new()?,
            announced: Announced::default(),
            sent: Sent::default(),
            overflow: Overflow::default(),
            has_told_truncation: false,
        })
    }

    /// Starts over in a forked child, leaking what the parent's writer may have been changing.
    pub fn begin_in_child(&mut self) {
        std::mem::forget(std::mem::take(&mut self.scratch));
        std::mem::forget(std::mem::take(&mut self.sent));
        std::mem::forget(std::mem::take(&mut self.overflow));
        std::mem::forget(std::mem::take(&mut self.packed));
        self.retired.clear();
        self.announced = Announced::default();
    }

    pub fn has_announced(&self) -> bool {
        self.announced.process
    }

    /// Writes the next block of the catalog that `out` lacks. Returns whether there was one.
    pub fn announce_one(&mut self, out: &mut Output) -> bool {
        if !self.announced.process {
            out.check_room_for_process();
        }
        self.scratch.clear();
        let (session, scratch) = (&self.session, &mut self.scratch);
        let had = session.catalog.lock().announce(&mut self.announced, session.source(), scratch);
        if had {
            out.write(scratch.bytes());
        }
        had
    }

    /// Writes the names and full blocks that are waiting.
    pub fn pump(&mut self, out: &mut Output) {
        while self.announce_one(out) {}
        if !self.session.is_stream() {
            return;
        }
        self.session.ring.drain(|blocks| {
            if self.session.file.is_none() {
                return out.write(Ok(blocks));
            }
            // The kernel would fail a write from the pages of a ring file that has been truncated.
            self.scratch.clear();
            self.scratch.put(blocks);
            if Header::parse(self.scratch.written()).is_some() {
                out.write(self.scratch.bytes());
            }
        });
        self.overflow.notice(out, &self.session);
        if truncation::is_lost() && !std::mem::replace(&mut self.has_told_truncation, true) {
            self.write_warning(out, truncation::WARNING);
        }
    }

    /// Writes the messages that a stream lacks.
    pub fn write_messages(&mut self, out: &mut Output) {
        black_box::service().inspect(|it| it.export(&mut self.sent, out));
    }

    /// Brings a stream's counts up to date.
    pub fn checkpoint(
        &mut self,
        threads: &Registry,
        out: &mut Output,
        patience: Duration,
    ) -> Round {
        let round = self.round(threads, out, patience, |_| ());
        if self.overflow.write_checkpoint(out, &self.session) && round == Round::Quiet {
            return Round::Whole;
        }
        round
    }

    /// Writes what a full stream ends with: the calls that are open, and its last warnings.
    pub fn end_full_stream(&mut self, threads: &Registry, out: &mut Output) {
        for thread in threads.iter() {
            if out.is_full() && self.is_member(thread) && !thread.handshake.is_busy() {
                thread.list_open_calls(&mut self.scratch);
                out.write_all(self.scratch.bytes());
            }
        }
        self.overflow.write_last_warnings(out, &self.session, self.sent.left_out);
    }

    fn is_member(&self, thread: &Thread) -> bool {
        thread.is_of(self.session.source().recording)
    }

    /// Writes a capture of each thread, and tells `covered` of each checkpoint.
    pub fn round(
        &mut self,
        threads: &Registry,
        out: &mut Output,
        patience: Duration,
        mut covered: impl FnMut(Header),
    ) -> Round {
        let afresh = !self.session.is_stream();
        let members = threads.iter().filter(|thread| self.is_member(thread));
        if members.filter(|thread| thread.handshake.request(afresh)).count() == 0 {
            return Round::Quiet;
        }
        SHARED.bump_epoch();
        // Should the barrier have been forbidden since the start, time does its work.
        if barrier::sync().is_err() {
            std::thread::sleep(Duration::from_millis(1));
        }
        let (mut waited, mut pause) = (Duration::ZERO, Pause::new());
        loop {
            // A thread may be busy because it waits for room.
            self.pump(out);
            let mut is_whole = true;
            for thread in threads.iter() {
                is_whole &= self.collect(thread, out, &mut covered);
            }
            if is_whole || waited > patience {
                return if is_whole { Round::Whole } else { Round::Partial };
            }
            let began = Instant::now();
            pause.wait();
            waited += began.elapsed();
        }
    }

    /// Writes the capture that `thread` owes, if any. Returns `false` if it is still owed.
    fn collect(&mut self, thread: &Thread, out: &mut Output, covered: impl FnMut(Header)) -> bool {
        let write = |capture: &mut Scratch| {
            let headers = block::split(capture.written()).map(|(header, _)| header);
            headers.filter(|header| header.kind() == Some(Kind::Checkpoint)).for_each(covered);
            out.write(capture.bytes());
        };
        if self.is_member(thread) {
            match thread.handshake.collect(|| thread.capture(&mut self.scratch, false)) {
                Progress::Nothing => {}
                Progress::Pending => return false,
                Progress::Copied => write(&mut self.scratch),
                Progress::Captured => write(&mut thread.captured.lock()),
            }
        }
        true
    }

    /// Puts a block of the switches of `thread` in the scratch, or leaves that empty. A stream gets
    /// each only once.
    fn copy_switches(&mut self, thread: &Thread) {
        for _ in 0..3 {
            self.scratch.clear();
            let (anchor, mut is_sound) = (cpu::anchor(), false);
            Header::new(Kind::Switches, thread.source(), 0, anchor.ticks).write(
                &mut self.scratch,
                |out| {
                    is_sound = thread.switches.encode(out, anchor, self.session.is_stream());
                },
            );
            if is_sound {
                return;
            }
        }
        self.scratch.clear();
    }

    /// Writes the switches of each thread whose log is `wanted`.
    pub fn write_switches(
        &mut self,
        threads: &Registry,
        out: &mut Output,
        wanted: fn(&SwitchLog) -> bool,
    ) {
        for thread in threads.iter() {
            if self.is_member(thread) && wanted(&thread.switches) {
                self.copy_switches(thread);
                out.write(self.scratch.bytes());
            }
        }
    }

    /// Takes over what a thread that has ended still holds. `stream` is absent in flight mode.
    pub fn retire(&mut self, thread: &Thread, stream: Option<&mut Output>) {
        if !self.is_member(thread) {
            return;
        }
        thread.restore_totals();
        self.retired.add(&thread.totals);
        if self.session.budget() != Budget::UNLIMITED {
            thread.take_last_paces(&mut |id, pace| self.session.ledger.add_ended_calls(id, pace));
        }
        if let Some(out) = stream {
            self.collect(thread, out, |_| ());
            if thread.switches.is_open() {
                self.copy_switches(thread);
                out.write(self.scratch.bytes());
            }
            // The thread's block has been written already if it has had no event since.
            let has_new_events = thread.handshake.request(false);
            thread.capture(&mut self.scratch, true);
            self.overflow.write_last_capture(out, thread, &mut self.scratch, has_new_events);
            return thread.unlabel(&self.session);
        }
        self.scratch.clear();
        thread.copy_block(&mut self.scratch);
        self.pack();
        if thread.switches.is_open() {
            self.copy_switches(thread);
            self.pack();
        }
        thread.unlabel(&self.session);
    }

    /// Adds the block in the scratch, which fits a slot, to those of the threads that have ended.
    fn pack(&mut self) {
        let block = self.scratch.bytes().unwrap_or_default();
        if self.packed.written().len() + block.len() > BLOCK_BYTES {
            self.session.ring.overwrite(self.packed.written(), &self.session.keeping);
            self.packed.clear();
        }
        // SAFETY: a session has one collector.
        #[allow(unsafe_code)]
        unsafe {
            self.session.ring.put_spare(self.packed.written().len(), block)
        };
        self.packed.put(block);
    }

    fn write_block(&mut self, out: &mut Output, kind: Kind, fill: &dyn Fn(&mut Scratch)) {
        out.write_block(
            &mut self.scratch,
            Header::new(kind, self.session.source(), 0, Ticks(0)),
            fill,
        );
    }

    /// Writes what a flight recorder has of the threads that have ended, outside its ring.
    pub fn write_retired(&mut self, out: &mut Output) {
        out.write(self.packed.bytes());
        let header = Header::new(Kind::Checkpoint, self.session.source(), 0, Ticks(0));
        out.write_block(&mut self.scratch, header, &|out| {
            Checkpoint::encode_head(out, true, self.retired.mishaps(), self.retired.counts());
        });
    }

    pub fn write_warning(&mut self, out: &mut Output, warning: &str) {
        self.write_block(out, Kind::Warning, &|out| out.put(warning.as_bytes()));
    }

    /// Writes the list of skipped functions, unless `out` has it as it is.
    fn write_skipped(&mut self, out: &mut Output) {
        let count = skipped::count();
        if std::mem::replace(&mut self.announced.skipped, count) != count {
            self.write_block(out, Kind::Skipped, &|out| {
                skipped::all().for_each(|it| it.encode(out))
            });
        }
    }

    pub fn write_status(&mut self, out: &mut Output, anchor: Anchor, complete: bool) {
        self.write_with_losses(out, Status { anchor, complete, ..Status::default() });
    }

    /// Writes `status`, with the skipped functions and the count of events that had no buffer.
    fn write_with_losses(&mut self, out: &mut Output, status: Status) {
        self.write_skipped(out);
        let status = Status { unbuffered_events: UNBUFFERED_EVENTS.load(Relaxed), ..status };
        self.write_block(out, Kind::Status, &|out| status.encode(out));
    }

    /// Adds up the session's progress. Threads run on meanwhile, so it is of no one instant.
    pub fn note_progress(&self, threads: &Registry) {
        let mut progress = session::Progress {
            anchor: cpu::anchor(),
            lost_events: UNBUFFERED_EVENTS.load(Relaxed),
            measured_ns: self.session.ledger.total_ns(self.session.rate),
            processor_ns: os::clock_ns(libc::CLOCK_PROCESS_CPUTIME_ID),
            ..Default::default()
        };
        let members = threads.iter().filter(|thread| self.is_member(thread));
        // Held throughout, because dropping a clone could free memory.
        let catalog = self.session.catalog.lock();
        for totals in members.map(|thread| &thread.totals).chain([&*self.retired]) {
            for (id, function) in catalog.functions.traced() {
                let counts = totals.counter(id).get();
                if let calls @ 1.. = counts.short + counts.long {
                    progress.calls += calls;
                    progress.calls_with_values += if function.has_values() { calls } else { 0 };
                }
            }
            progress.lost_events += totals.mishaps().lost_events();
        }
        progress.lost_events += self.overflow.events_left_out;
        *self.session.progress.lock() = progress;
    }

    /// Writes a whole trace of what a flight recorder holds, less the blocks filled before `since`.
    pub fn snapshot(&mut self, threads: &Registry, out: &mut Output, since: Ticks, notes: &[&str]) {
        let last_thread = self.session.last_thread_number();
        self.announced = Announced::default();
        self.announce_one(out);
        let (anchor, mut covered) = (cpu::anchor(), MappedList::new());
        let round = self.round(threads, out, STRAGGLER_PATIENCE, |checkpoint| {
            let thread = checkpoint.source().thread;
            // Threads come nearly in this order, so little moves.
            let place = covered.partition_point(|&(it, _)| it > thread);
            covered.push((thread, checkpoint.sequence()));
            if let Some(later @ [_, ..]) = covered.get_mut(place..) {
                later.rotate_right(1);
            }
        });
        self.write_switches(threads, out, SwitchLog::is_open);
        self.pump(out);
        black_box::service().inspect(|it| it.export(&mut Sent::default(), out));

        // Threads have gone on since. Leave out what their checkpoints do not count.
        let is_counted = |header: &Header| {
            let thread = header.source().thread;
            match covered.binary_search_by(|(it, _)| thread.cmp(it)) {
                Ok(at) => header.sequence() < covered[at].1,
                Err(_) => thread <= last_thread,
            }
        };
        let mut courtesy = Courtesy::new();
        for slot in
            self.session.ring.newest_first().filter(|&it| self.session.ring.written_at(it) >= since)
        {
            courtesy.give_way();
            self.scratch.clear();
            self.session.ring.copy(slot, &mut self.scratch);
            // A slot holds one block, or several of threads that have ended.
            if Header::parse(self.scratch.written()).is_some_and(|it| is_counted(&it)) {
                out.write(self.scratch.bytes());
            }
        }
        self.write_retired(out);
        for warning in
            notes.iter().copied().chain((round == Round::Partial).then_some(STRAGGLER_WARNING))
        {
            self.write_warning(out, warning);
        }
        if truncation::check() {
            self.write_warning(out, truncation::WARNING);
        }
        let status = Status { anchor, complete: true, window_start: since, ..Status::default() };
        self.write_with_losses(out, status);
    }

    /// Adds up a recording that stopped at `end`. The collector is of no use afterwards.
    pub fn summarise(&mut self, threads: &Registry, end: Anchor) -> Summary {
        for thread in threads.iter().filter(|thread| self.is_member(thread)) {
            self.retired.add(&thread.totals);
        }
        let (started, functions, warnings) = {
            let catalog = self.session.catalog.lock();
            (catalog.process.calibration[1], catalog.functions.clone(), catalog.warnings.clone())
        };
        let calls = functions.traced().map(|(id, function)| {
            let counts = self.retired.counter(id + if function.is_async { ENDED } else { 0 }).get();
            counts.short + counts.long
        });
        let mishaps = self.retired.mishaps();
        let mut warnings = warnings.to_vec();
        warnings.extend(skipped::warnings(&functions));
        if mishaps.of(Mishap::ClockStep) > 0 {
            warnings
                .push("the clock stepped back or jumped, so some calls' times are wrong".into());
        }
        if mishaps.of(Mishap::Abandoned) > 0 {
            warnings.push(
                "calls were left by a `longjmp` or a switch of stacks, and are not counted".into(),
            );
        }
        if mishaps.of(Mishap::Guessed) > 0 {
            warnings.push(
                "calls were left by unwinding or a `longjmp`, and their ends are guessed".into(),
            );
        }
        warnings.extend(truncation::check().then(|| truncation::WARNING.into()));
        warnings.extend(self.overflow.warning());
        Summary {
            shed: functions.shed_names(),
            duration: Duration::from_nanos(end.monotonic_ns.saturating_sub(started.monotonic_ns)),
            functions: functions.count(),
            calls: calls.sum(),
            lost_events: mishaps.lost_events()
                + self.overflow.events_left_out
                + UNBUFFERED_EVENTS.load(Relaxed),
            warnings,
        }
    }
}
