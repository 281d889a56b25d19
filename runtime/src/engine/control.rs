//! The process's one recording: who has it, and how it is saved and stopped.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use luge_format::block::{Header, Kind, Source};
use luge_format::control::Status;
use luge_format::function::Origin;
use luge_format::import::Import;
use luge_format::options::Options;
use luge_format::{Budget, TickRate, Ticks, process};
use luge_patcher::{Object, barrier};

use super::arch::{claim, cpu};
use super::arming::Turn;
use super::black_box::{self, Sent};
use super::catalog::Functions;
use super::desk::DESK;
use super::evidence::{self, crash, dump};
use super::imports::Asked;
use super::os::OwnCode;
use super::os::memory::Scratch;
use super::output::{Output, Patience, Target};
use super::query::plan;
use super::selection::{Chosen, Selection, Wish};
use super::session::{SHARED, Session};
use super::skipped;
use super::thread::mapping;
use super::trigger::{Folders, Triggers, alarm};
use super::watch;
use super::writer::Writer;
use crate::{Error, ErrorKind, Summary};

pub const NO_SLEDS: &str = "the program has no sleds; put `#[luge::instrument_sled]` on the \
                            functions to trace, build it with `luge build`, or name an import";
const LATE_LIBRARIES: &str = "libraries were loaded during the recording. Their calls of imports, and \
                              any sleds that the compiler gave them, are traced only from the next start";

#[derive(Default)]
pub struct Control {
    pub selection: Selection,
    pub running: Option<Running>,
    pub last_id: u64,
    /// How many objects had been loaded when sleds were last looked for.
    pub loads: u64,
    /// How many handlers are installed.
    pub handlers: usize,
    pub queries: Vec<Arc<super::query::Live>>,
}

pub struct Running {
    pub id: u64,
    pub session: Arc<Session>,
    pub wish: Wish,
    /// How many objects had been loaded when their sites were last looked for.
    pub loads: u64,
    /// The functions that its filter takes, whether or not the budget has shed them.
    pub patched: Functions,
    /// Whether it has a [`watch`] thread.
    pub is_watched: bool,
    pub triggers: Option<Triggers>,
    pub writer: Option<Writer>,
    /// Whether `LUGE_OPTIONS` started it.
    pub is_from_environment: bool,
    /// Where a flight recorder is saved when it stops.
    pub save_to: Option<PathBuf>,
}

impl Running {
    /// A warning, if a library that would not announce itself may have sites that it wants.
    pub fn late_libraries(&self) -> Option<&'static str> {
        let may_miss = self.patched.traced().any(|(_, it)| it.origin != Origin::Attribute);
        // A thread that a `fork` left behind may hold the loader's list for good.
        (may_miss && !self.session.began_in_child() && luge_patcher::loads() != self.loads)
            .then_some(LATE_LIBRARIES)
    }

    /// Whether it is a flight recorder that a forked child has only for its crash dump or its triggers.
    pub fn is_inherited_flight(&self) -> bool {
        self.session.began_in_child() && !self.session.is_stream()
    }

    pub fn set_budget(&mut self, budget: Budget) -> Result<(), Error> {
        if !self.is_watched && (budget != Budget::UNLIMITED || self.triggers.is_some()) {
            watch::spawn(self.session.clone()).map_err(|it| lacking("a thread", it))?;
            self.is_watched = true;
        }
        self.session.set_budget(budget);
        watch::BELL.ring();
        Ok(())
    }
}

pub fn lacking(what: &str, cause: std::io::Error) -> Error {
    let remedy = "Raise the process's limits, or choose a smaller buffer";
    Error::new(ErrorKind::Io, format!("cannot get {what} to record with: {cause}. {remedy}"))
}

/// No traced call ever takes this lock, so its holder may allocate and be traced.
pub static CONTROL: LazyLock<Mutex<Control>> = LazyLock::new(Mutex::default);
/// Set in a child that was forked while another thread held the lock.
pub static IS_LOST_IN_FORK: AtomicBool = AtomicBool::new(false);

pub fn lock() -> Result<MutexGuard<'static, Control>, Error> {
    if IS_LOST_IN_FORK.load(Relaxed) {
        let cause = "this process was forked while its parent started, saved or stopped a \
                     recording, so it cannot record until it calls `exec`";
        return Err(Error::new(ErrorKind::Stopped, cause));
    }
    Ok(CONTROL.lock().unwrap_or_else(PoisonError::into_inner))
}

/// The lock, unless another thread has it.
pub fn try_lock() -> Option<MutexGuard<'static, Control>> {
    match CONTROL.try_lock() {
        Ok(control) => Some(control),
        Err(TryLockError::Poisoned(control)) => Some(control.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// Locks, with every loaded object's sleds known, and its slots for `imports`.
pub fn lock_with_objects(imports: &[Import]) -> Result<MutexGuard<'static, Control>, Error> {
    lock_with(&Asked::new(imports))
}

fn lock_with(imports: &Asked) -> Result<MutexGuard<'static, Control>, Error> {
    // These take the loader's lock, under which a library's constructor takes ours.
    luge_patcher::pin_object_at((on_object_loaded as *const ()).addr());
    let (loads, objects, imported) = (luge_patcher::loads(), Object::with_sleds(), imports.find());
    let mut control = lock()?;
    control.selection.adopt(objects, imports, imported);
    control.loads = loads;
    Ok(control)
}

/// Refuses a glob that matches no function, and a choice of none unless there is a black box.
pub fn require_matches(chosen: &Chosen) -> Result<(), Error> {
    let cause = match chosen.misses.first() {
        None if black_box::service().is_some() => return Ok(()),
        _ if chosen.available == 0 => NO_SLEDS,
        Some((_, miss)) => miss,
        None if chosen.functions.count() == 0 => {
            chosen.warnings.first().map_or("the `skip` globs leave no function to trace", |it| it)
        }
        None => return Ok(()),
    };
    Err(Error::new(ErrorKind::NothingToTrace, cause))
}

pub fn start(options: &Options, stream: Option<&Path>, allow_empty: bool) -> Result<u64, Error> {
    let (id, _) = launch(
        lock_with_objects(&options.imports)?,
        options,
        stream.map(Target::File),
        Folders::default(),
        &|chosen| {
            let hint = "If plugins will bring the functions, call `allow_empty`";
            let accepted = if allow_empty { Ok(()) } else { require_matches(chosen) };
            accepted.map_err(|error| Error::new(error.kind(), format!("{error}. {hint}")))
        },
    )?;
    Ok(id)
}

/// Starts a recording under `control`, and lets go of that.
pub fn launch(
    mut control: MutexGuard<Control>,
    options: &Options,
    stream: Option<Target>,
    folders: Folders,
    accept: &dyn Fn(&Chosen) -> Result<(), Error>,
) -> Result<(u64, Chosen), Error> {
    let started = control.start(options, stream, folders, accept)?;
    drop(control);
    // A library that was loaded meanwhile found no claim to announce itself to.
    on_object_loaded();
    Ok(started)
}

pub fn snapshot(id: u64, path: &Path) -> Result<(), Error> {
    let _own = OwnCode::new();
    lock()?.snapshot(Some(id), Target::File(path), Duration::MAX)
}

pub fn dump(path: &Path) -> Result<(), Error> {
    let _own = OwnCode::new();
    lock()?.dump(Target::File(path), Duration::MAX)
}

/// A panic is dropping the recording with this `id`.
pub fn on_unwind(id: u64) {
    let _own = OwnCode::new();
    if crash::is_armed() && lock().is_ok_and(|control| control.is_running(id)) {
        evidence::on_unwind();
    }
}

/// Writes what the black box has that is not yet `sent`, and a status block to end it.
pub fn write_messages(sent: &mut Sent, out: &mut Output) -> Result<(), Error> {
    black_box::require()?.export(sent, out);
    let status = process::Status { anchor: cpu::anchor(), complete: true, ..Default::default() };
    let source =
        Source { recording: black_box::id(), pid: std::process::id(), ..Source::default() };
    out.write_block(&mut Scratch::new(), Header::new(Kind::Status, source, 0, Ticks(0)), &|out| {
        status.encode(out)
    });
    out.result()
}

fn save(target: Target, since: Ticks, notes: &[&str]) -> Result<(), Error> {
    let mut out = Output::open(target, false, Patience::Limited)?;
    write_snapshot(&mut out, since, notes);
    out.result()
}

/// It does not allocate.
pub fn write_snapshot(out: &mut Output, since: Ticks, notes: &[&str]) {
    let desk = &mut *DESK.lock();
    desk.sweep();
    if let Some(collector) = &mut desk.collector {
        collector.snapshot(&desk.threads, out, since, notes);
    }
    // Threads that exited meanwhile found the desk taken.
    desk.sweep();
}

pub fn stop(id: u64) -> Result<Summary, Error> {
    let _own = OwnCode::new();
    let mut control = lock()?;
    control.find(Some(id))?;
    super::thread::end_unwound_calls(&|id| control.selection.is_import(id));
    control.finish()
}

pub fn stopped() -> Error {
    Error::new(
        ErrorKind::Stopped,
        "no recording is on: it has ended, or is the parent process's. Start one first",
    )
}

/// Called by the constructor of each object with sleds that is loaded while this copy records.
pub extern "C" fn on_object_loaded() {
    let _own = OwnCode::new();
    let imports = lock().ok().and_then(|it| Some(it.running.as_ref()?.wish.imports.clone()));
    if let Ok(mut control) = lock_with(&imports.unwrap_or_default()) {
        control.trace_new_objects();
        let loads = control.loads;
        control.running.iter_mut().for_each(|running| running.loads = loads);
    }
    super::query::on_object_loaded();
}

impl Control {
    fn find(&self, id: Option<u64>) -> Result<&Running, Error> {
        let is_it = |running: &&Running| {
            let is_handle_valid = |id| id == running.id && !running.is_inherited_flight();
            id.is_none_or(is_handle_valid) && running.session.is_of_this_process()
        };
        self.running.as_ref().filter(is_it).ok_or_else(stopped)
    }

    pub fn is_running(&self, id: u64) -> bool {
        self.find(Some(id)).is_ok()
    }

    /// Saves about the `last` part of the flight recorder with this `id`, or of whichever is on.
    pub fn snapshot(&self, id: Option<u64>, target: Target, last: Duration) -> Result<(), Error> {
        let running @ Running { session, .. } = self.find(id)?;
        if session.is_stream() {
            let cause = "the recording is a stream; only a flight recorder has snapshots";
            return Err(Error::new(ErrorKind::InvalidOption, cause));
        }
        skipped::search_now(skipped::search_recorded);
        let (first, now) = (session.catalog.lock().process.calibration[0], cpu::anchor());
        let last_ns = luge_format::saturating_ns(last);
        save(
            target,
            TickRate::between(first, now).map_or(Ticks(0), |it| now.ticks.since(it.ticks(last_ns))),
            running.late_libraries().as_slice(),
        )
    }

    /// The same for whichever is on, or else the black box alone.
    pub fn dump(&self, target: Target, last: Duration) -> Result<(), Error> {
        if black_box::service().is_none() || self.find(None).is_ok_and(|it| !it.session.is_stream())
        {
            return self.snapshot(None, target, last);
        }
        write_messages(&mut Sent::default(), &mut Output::open(target, false, Patience::Limited)?)
    }

    pub fn status(&self) -> Status {
        let Ok(Running { id, session, patched, triggers, .. }) = self.find(None) else {
            return Status::default();
        };
        // If a stream's writer is at the desk, it does this as it goes.
        DESK.try_lock().inspect(|desk| desk.note_progress());
        let ([first, start], progress) =
            (session.catalog.lock().process.calibration, *session.progress.lock());
        let now = cpu::anchor();
        let ns = |ticks| TickRate::between(first, now).map_or(0, |rate| rate.ns(ticks));
        let history = now.ticks.since(session.ring.whole_since().max(start.ticks));
        let shed = patched.traced().filter(|&(id, _)| plan::is_shed(id));
        let shed: Vec<_> = shed.map(|(_, function)| function.name()).collect();
        Status {
            recording: *id,
            is_flight: !session.is_stream(),
            functions: if SHARED.is_active() { patched.count() - shed.len() } else { 0 } as u64,
            elapsed_ns: progress.anchor.monotonic_ns.saturating_sub(start.monotonic_ns),
            calls: progress.calls,
            calls_with_values: progress.calls_with_values,
            measured_ns: progress.measured_ns,
            processor_ns: progress.processor_ns,
            lost_events: progress.lost_events,
            history_ns: if session.is_stream() { 0 } else { ns(history) },
            cost_of_1000_ns: session.cost_of_1000_ns(),
            budget_millionths: session.budget().millionths(),
            shed,
            snapshots: triggers.as_ref().map_or(0, |it| it.taken),
            snapshot_failure: triggers
                .iter()
                .filter_map(Triggers::failure)
                .map(|error| error.to_string())
                .collect(),
        }
    }

    /// Ends the recording and completes its file.
    pub fn finish(&mut self) -> Result<Summary, Error> {
        if self.running.is_some() {
            crash::disarm();
        }
        self.finish_but_for_crashes()
    }

    /// The same, but a crash is still dumped.
    pub fn finish_but_for_crashes(&mut self) -> Result<Summary, Error> {
        self.answer_alarm();
        let running = self.running.take().ok_or_else(stopped)?;
        let note = running.late_libraries();
        let Running { session, writer, save_to, triggers, .. } = running;
        alarm::disarm();
        skipped::search_now(skipped::search_recorded);
        // The budget sheds nothing of a session that is over, but may be in the middle of it.
        let turn = Turn::wait();
        session.end();
        drop(turn);
        SHARED.deactivate();
        dump::wait_while_frozen();
        let is_synced = barrier::sync().is_ok();
        let end = cpu::anchor();
        // First, so that a thread which leaves the recorder stays out of it.
        let unpatched = self.switch_off();
        writer.into_iter().for_each(Writer::join);

        let mut desk = DESK.lock();
        let is_left = desk.wait_for_threads() && is_synced;
        if !is_left {
            // A thread may yet resume inside it.
            session.abandon();
            std::mem::forget(session.clone());
        }
        desk.finish_stream(end, note);
        drop(desk);
        let saved =
            save_to.map_or(Ok(()), |path| save(Target::File(&path), Ticks(0), note.as_slice()));

        let desk = &mut *DESK.lock();
        let mut summary = desk.collector.take().map(|mut it| it.summarise(&desk.threads, end));
        summary.iter_mut().for_each(|it| it.warnings.extend(note.map(String::from)));
        let written = desk.stream.take().map_or(saved, |out| out.result());
        desk.sweep();
        desk.threads.close_switches();
        mapping::free_spares();
        if is_left {
            session.close_file(&desk.threads, end);
        }
        let triggered = triggers.and_then(|triggers| triggers.failure()).map_or(Ok(()), Err);
        written.and(triggered).and(unpatched).and(summary.ok_or_else(stopped))
    }

    pub fn switch_off(&mut self) -> Result<(), Error> {
        let result = self.selection.switch_off();
        if result.is_ok() && self.queries.is_empty() {
            SHARED.set_has_plans(false);
        }
        if self.handlers == 0 && self.queries.is_empty() {
            claim::release();
        }
        result
    }
}
