//! Snapshots that a flight recorder takes by itself.

pub mod alarm;

use std::io;
use std::time::Duration;

use luge_format::filter::Glob;
use luge_format::options::Options;
use luge_format::{Sink, TickRate, Ticks};

use self::alarm::Cause;
use super::arch::{cpu, tls};
use super::control::{self, Control};
use super::environment;
use super::evidence::dump;
pub use super::files::Folders;
use super::files::{Folder, SnapshotFolder};
use super::os::OwnCode;
use super::os::memory::Scratch;
use super::output::{self, Output};
use super::selection::Selection;
use crate::{Error, ErrorKind};

pub struct Triggers {
    rules: Vec<(Glob, Duration)>,
    folder: SnapshotFolder,
    cooldown: Duration,
    pub taken: u64,
    failure: Option<io::Error>,
}

fn ticks(rate: TickRate, duration: Duration) -> Ticks {
    rate.ticks(luge_format::saturating_ns(duration))
}

impl Triggers {
    /// Those of `options`, if it asks for any. `traced` are the names of the functions chosen.
    pub fn new(
        options: &Options,
        is_flight: bool,
        folder: Option<Folder>,
        traced: impl FnOnce() -> Vec<String>,
    ) -> Result<Option<Self>, Error> {
        if !options.takes_snapshots() {
            return Ok(None);
        }
        let invalid = |cause: String| Err(Error::new(ErrorKind::InvalidOption, cause));
        if !is_flight {
            return invalid(
                "only a flight recorder has triggers; a stream keeps every slow call".into(),
            );
        }
        let traced = traced();
        for (glob, duration) in &options.triggers {
            let (glob, names) = (Glob::new(glob), traced.iter().map(String::as_str));
            if *duration < options.min_duration() {
                return invalid(
                    "a trigger is shorter than the minimum duration; lower that".into(),
                );
            } else if !names.clone().any(|name| glob.matches(name)) {
                return invalid(format!(
                    "a trigger would never fire: among those traced, {}",
                    glob.explain_miss(names)
                ));
            }
        }
        let own_folder = || Folder::create(options.snapshot_dir.as_deref().unwrap_or(".".as_ref()));
        Ok(Some(Self {
            rules: options
                .triggers
                .iter()
                .map(|(glob, duration)| (Glob::new(glob), *duration))
                .collect(),
            folder: SnapshotFolder::new(folder.map_or_else(own_folder, Ok)?, options.keep),
            cooldown: options.cooldown,
            taken: 0,
            failure: None,
        }))
    }

    /// Why the last snapshot could not be written, if it could not.
    pub fn failure(&self) -> Option<Error> {
        self.failure
            .as_ref()
            .map(|cause| output::explain("the folder of snapshots".as_ref(), cause))
    }

    /// The least duration that any rule fires at.
    pub fn least(&self, rate: TickRate) -> Option<Ticks> {
        self.rules.iter().map(|(_, duration)| ticks(rate, *duration)).min()
    }

    /// Gives every known function its threshold.
    pub fn apply(&self, selection: &mut Selection, rate: TickRate) {
        for (id, name, _) in selection.named() {
            let matching = self.rules.iter().filter(|(glob, _)| glob.matches(name));
            alarm::set_threshold(id, matching.map(|(_, duration)| ticks(rate, *duration)).min());
        }
    }
}

/// Says in `note` what caused a snapshot.
fn describe(note: &mut Scratch, cause: Cause, selection: &Selection, rate: TickRate) {
    match cause {
        Cause::Asked { reason, len } => {
            // The cut may have fallen inside a character.
            let reason = reason[..len].utf8_chunks().next().map_or("", |chunk| chunk.valid());
            output::put_text(note, format_args!("triggered by the program: {reason}"));
        }
        Cause::Slow { id, duration } => {
            let (name, took) = (selection.known_name(id), Duration::from_nanos(rate.ns(duration)));
            output::put_text(note, format_args!("triggered by `{name}`, which took {took:.2?}"));
        }
    }
}

impl Control {
    /// Takes the snapshot that has been asked for, if one has. In a forked child it does not allocate.
    pub fn answer_alarm(&mut self) {
        let Some(running) = &mut self.running else { return };
        let Some((cause, passed_over)) = alarm::take() else { return };
        let (late, rate) = (running.late_libraries(), running.session.rate);
        let Some(triggers) = &mut running.triggers else { return };
        let mut note = Scratch::new();
        describe(&mut note, cause, &self.selection, rate);
        if passed_over > 0 {
            let others = format_args!(". Other triggers since the last snapshot: {passed_over}");
            output::put_text(&mut note, others);
        }
        let notes = [str::from_utf8(note.written()).unwrap_or_default(), late.unwrap_or_default()];
        let write = |file: &std::fs::File| {
            let mut out = Output::of_file(file.try_clone()?)?;
            control::write_snapshot(&mut out, Ticks(0), &notes[..1 + usize::from(late.is_some())]);
            out.into_failure().map_or(Ok(()), Err)
        };
        let had_failed = triggers.failure.is_some();
        triggers.failure = triggers.folder.add(triggers.taken + 1, write).err();
        // A service may never exit, and so would never tell.
        if let Some(cause) = &triggers.failure
            && running.is_from_environment
            && !had_failed
        {
            if running.session.began_in_child() {
                let kind = cause.kind();
                environment::print_from_anywhere(format_args!("cannot write a snapshot: {kind}"));
            } else if let Some(failure) = triggers.failure() {
                environment::report_failure(&failure);
            }
        }
        triggers.taken += u64::from(triggers.failure.is_none());
        alarm::arm(Ticks(cpu::now().0.saturating_add(ticks(rate, triggers.cooldown).0)));
    }
}

/// Asks for a snapshot from the program's own code, or from a signal handler.
pub fn trigger(why: &str) {
    alarm::trigger(why);
    answer_unless_busy();
}

/// Like [`answer_in_child`], for a caller that may have interrupted the recorder.
#[inline]
pub fn answer_unless_busy() {
    if alarm::is_raised_without_watcher()
        && tls::current().is_none_or(|thread| !thread.handshake.is_busy())
    {
        answer_on_this_thread();
    }
}

/// A forked child has no thread of luge's, so there the thread that raised the alarm writes the snapshot.
/// If the caller is inside the recorder, it has finished its event.
#[inline]
pub fn answer_in_child() {
    if alarm::is_raised_without_watcher() {
        answer_on_this_thread();
    }
}

#[cold]
fn answer_on_this_thread() {
    let _own = OwnCode::new();
    // Signals are blocked there, so no handler finds the thread out of the recorder.
    dump::on_own_stack(&mut || {
        let Some(mut control) = control::try_lock() else { return };
        // The snapshot waits for every thread to leave the recorder.
        let busy = tls::current().filter(|thread| thread.handshake.is_busy());
        busy.inspect(|thread| thread.handshake.leave());
        control.answer_alarm();
        busy.inspect(|thread| _ = thread.handshake.enter());
    });
}
