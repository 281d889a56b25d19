//! The *control lock*, under which sleds are switched on and the recording starts, changes and stops.
//!
//! No traced call ever waits for this lock, so its holder may allocate and be traced.

use std::mem::forget;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use luge_format::notice::Notice;
use luge_format::options::Options;
use luge_recorder::arch;
use luge_sys::OnlyThread;

use super::current::Recording;
use super::feature::Ending;
use super::message_store::{self, Sent};
use super::start::{NO_SLEDS, Request};
use super::{catalog, collection, drained};
use crate::error::{Error, ErrorKind};
use crate::host::notices;
use crate::output::{Output, StallPolicy, Target};
use crate::sites::selection::{Consumer, Matches, Selection};
use crate::summary::Summary;

static CONTROL: LazyLock<Mutex<Control>> = LazyLock::new(Mutex::default);
/// Set in a child that was forked while another thread held the lock.
static IS_LOST_IN_FORK: AtomicBool = AtomicBool::new(false);

pub type ControlGuard = MutexGuard<'static, Control>;

#[derive(Default)]
pub struct Control {
    pub selection: Selection,
    recording: Option<Recording>,
    last_id: u64,
}

pub fn lock() -> Result<ControlGuard, Error> {
    if is_lost_in_fork() {
        let cause = "this process was forked while its parent started, saved or stopped a \
                     recording, so it cannot record until it calls `exec`";
        return Err(Error::new(ErrorKind::Stopped, cause));
    }
    Ok(CONTROL.lock().unwrap_or_else(PoisonError::into_inner))
}

/// The lock, unless another thread has it.
pub fn try_lock() -> Option<ControlGuard> {
    match CONTROL.try_lock() {
        Ok(control) => Some(control),
        Err(TryLockError::Poisoned(control)) => Some(control.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// Stops the recording with this `id`, if that is still on.
pub fn stop(id: u64) -> Result<Summary, Error> {
    let mut control = lock()?;
    control.recording_with_id(id)?;
    control.end_unwound_calls();
    control.stop()
}

pub fn is_lost_in_fork() -> bool {
    IS_LOST_IN_FORK.load(Relaxed)
}

/// Makes the lock, so that a forked child never has to.
pub fn prepare() {
    LazyLock::force(&CONTROL);
}

/// Continues the recording that `was_active` in a forked child, or leaves it to the parent. Returns whether
/// the child continues it. Another thread may have held any lock, so this allocates and frees nothing.
pub fn begin_in_child(only_thread: OnlyThread, was_active: bool) -> bool {
    let mut collection = collection::lock_in_child(only_thread);
    let (mut control, is_patching) = (try_lock(), luge_patcher::is_in_use());
    IS_LOST_IN_FORK.store(is_lost_in_fork() || control.is_none() || is_patching, Relaxed);
    if let Some(control) = &mut control {
        let recording = control.recording.as_mut().filter(|_| was_active && !is_patching);
        if recording.is_some_and(|it| it.continue_in_child(only_thread, &mut collection)) {
            return true;
        }
        // The child's exit must not try to unpatch.
        forget(control.recording.take());
        control.selection.forget_consumer(Consumer::Recording);
        collection.stream().into_iter().for_each(|stream| stream.out.close());
    }
    forget(std::mem::take(&mut *collection));
    catalog::begin_in_child(only_thread, None);
    drained::begin_in_child(only_thread, None);
    false
}

/// Tells whoever set `LUGE_OPTIONS` what the filter took, at the start or when a library has been loaded.
fn report_matches(matches: &Matches, is_first: bool) {
    // A black box is worth recording by itself.
    let extra = u64::from(message_store::get().is_some());
    let available = matches.available as u64 + extra;
    let (functions, misses) = (matches.functions.count() as u64 + extra, matches.misses.clone());
    if !notices::send(&Notice::Started { available, functions, misses }) && is_first {
        match available {
            0 => notices::print(NO_SLEDS),
            _ => matches.misses.iter().for_each(|(_, miss)| notices::print(miss)),
        }
    }
    // `luge record` finds the warnings in the trace.
    if !notices::has_listener() {
        matches.warnings.iter().for_each(|warning| notices::print(warning));
    }
}

impl Control {
    /// The recording that is on in this process.
    pub fn recording(&self) -> Result<&Recording, Error> {
        let recording = self.recording.as_ref();
        recording.filter(|it| it.session().is_of_this_process()).ok_or_else(Error::stopped)
    }

    /// The recording with this `id`, if the handle that has the id still owns it.
    pub fn recording_with_id(&self, id: u64) -> Result<&Recording, Error> {
        let recording = self.recording().ok().filter(|it| it.id() == id);
        recording.filter(|it| !it.is_inherited_flight()).ok_or_else(Error::stopped)
    }

    /// Whether a recording is on that a new one cannot take the place of.
    pub fn is_recording(&self) -> bool {
        self.recording.as_ref().is_some_and(|it| !it.is_inherited_flight())
    }

    /// Stops a flight recorder that a forked child has inherited, so that the child can start its own.
    pub fn stop_inherited(&mut self) {
        if let Some(inherited) = self.recording.take_if(|it| it.is_inherited_flight()) {
            let _ = inherited.stop(&mut self.selection, Ending::Replaced);
        }
    }

    /// Starts a recording, or leaves the program as it was. No recording may be on, and the selection must
    /// have the recording as a consumer already.
    pub fn start(&mut self, request: Request) -> Result<(u64, Matches), Error> {
        self.last_id += 1;
        let used_proc_mem = request.options.proc_mem.then(|| self.selection.use_proc_mem(true));
        match Recording::start(self.last_id, &mut self.selection, request) {
            Ok((recording, matches)) => {
                if recording.is_from_environment() {
                    report_matches(&matches, true);
                }
                self.recording = Some(recording);
                Ok((self.last_id, matches))
            }
            Err(error) => {
                // If this fails too, it is for the same reason, and the sleds left on do nothing.
                let _ = self.selection.remove_consumer(Consumer::Recording);
                used_proc_mem.map(|before| self.selection.use_proc_mem(before));
                Err(error)
            }
        }
    }

    /// Ends the calling thread's calls that were unwound, as no more of its events will be recorded.
    pub fn end_unwound_calls(&self) {
        arch::end_unwound_calls(&|id| self.selection.is_diverted(id));
    }

    /// Ends the recording and completes its file.
    pub fn stop(&mut self) -> Result<Summary, Error> {
        let recording = self.recording.take().ok_or_else(Error::stopped)?;
        recording.stop(&mut self.selection, Ending::Stopped)
    }

    /// Saves about the `last` part of the flight recorder, or the black box alone if none is on.
    pub fn dump(&self, target: Target, last: Duration) -> Result<(), Error> {
        let recording = self.recording();
        let is_flight = recording.as_ref().is_ok_and(|it| !it.session().is_stream());
        if is_flight || message_store::get().is_none() {
            return recording?.snapshot(target, last);
        }
        let mut out = Output::open(target, false, StallPolicy::Limited)?;
        message_store::write_as_trace(&mut Sent::default(), &mut out)
    }

    /// Lets the recording's features do the work that they have requested.
    pub fn do_work(&mut self) {
        self.recording.iter_mut().for_each(|recording| recording.do_work(&self.selection));
    }

    /// Makes the recording trace the libraries that are new to the selection.
    pub fn trace_new_objects(&mut self) {
        if let Some(recording) = &mut self.recording
            && let Some(matches) = recording.trace_new_objects(&mut self.selection)
            && recording.is_from_environment()
        {
            report_matches(&matches, false);
        }
    }

    /// Like [`Control::trace_new_objects`], once the libraries have been searched for the recording's
    /// imports.
    pub fn cover_new_objects(&mut self) {
        self.trace_new_objects();
        self.recording.iter_mut().for_each(|recording| recording.note_loads(&self.selection));
    }

    /// Gives the recording the filter of `options`, and their budget if they have one. What has been recorded
    /// so far stays. The functions that the budget had shed get another chance.
    pub fn refilter(&mut self, options: &Options) -> Result<Matches, Error> {
        if options.takes_snapshots() || options.ring_file.is_some() || options.crash_dump.is_some()
        {
            let cause = "triggers, ring files and dumps are set when a recording starts; run `luge stop` first";
            return Err(Error::new(ErrorKind::InvalidOption, cause));
        }
        self.trace_new_objects();
        let recording = self.recording.as_mut().ok_or_else(Error::stopped)?;
        recording.set_filter(&mut self.selection, options)?;
        self.switch_sleds(&[], true)
    }

    /// Gives the sleds of `ids`, which are in order, the hooks that their consumers now want.
    pub fn rewrite_sleds(&mut self, ids: &[u32]) -> Result<(), Error> {
        match self.recording {
            Some(_) => self.switch_sleds(ids, false).map(drop),
            None => self.selection.remove_consumer(Consumer::Recording),
        }
    }

    fn switch_sleds(&mut self, disturbed: &[u32], revives_shed: bool) -> Result<Matches, Error> {
        let recording = self.recording.as_mut().ok_or_else(Error::stopped)?;
        recording.switch_sleds(&mut self.selection, disturbed, revives_shed).map_err(|error| {
            // Which sleds are on is no longer known.
            let _ = self.stop();
            Error::new(error.kind(), format!("{error}. The recording has been stopped"))
        })
    }
}
