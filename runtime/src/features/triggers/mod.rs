//! Snapshots that a flight recorder takes by itself: after a slow call, on a signal, or at the program's
//! request.

mod alarm;

use std::ffi::c_int;
use std::io;
use std::time::Duration;

use luge_format::control::Status;
use luge_format::filter::Glob;
use luge_format::{Anchor, Sink, TickRate, Ticks};
use luge_recorder::record;
use luge_recorder::session::Session;
use luge_recorder::shared::Quiescent;
use luge_sys::buffer::MappedBuffer;
use luge_sys::signal_chain::{self, Delivery};
use luge_sys::{OnlyThread, clock};

use self::alarm::Cause;
use crate::error::{Error, ErrorKind};
use crate::host::notices;
use crate::output::Output;
use crate::output::files::{self, Folder, SnapshotFolder};
use crate::recording::collection;
use crate::recording::feature::{Child, Context, Ending, Extension, Feature, Plan};
use crate::sites::selection::Selection;

pub struct Triggers;

/// A call of a function that matches `glob` takes a snapshot if it lasts longer than `duration`.
struct Rule {
    glob: Glob,
    duration: Duration,
}

/// One recording's triggers, and where their snapshots go.
struct Snapshots {
    rules: Vec<Rule>,
    signal: Option<c_int>,
    folder: SnapshotFolder,
    cooldown: Duration,
    taken: u64,
    /// Why the last snapshot could not be written, if it could not.
    failure: Option<io::Error>,
}

fn ticks(rate: TickRate, duration: Duration) -> Ticks {
    rate.ticks(luge_format::saturating_ns(duration))
}

/// Asks for a snapshot from the program's own code, or from a signal handler.
pub fn trigger(why: &str) {
    alarm::ask(why);
    record::do_requested_work();
}

extern "C" fn on_dump_signal(signal: c_int, delivery: Delivery) {
    trigger("the dump signal came");
    signal_chain::pass_on(on_dump_signal, signal, delivery);
}

impl Feature for Triggers {
    fn extend(&self, plan: &mut Plan) -> Result<Option<Box<dyn Extension>>, Error> {
        let options = plan.options;
        if !options.takes_snapshots() {
            return Ok(None);
        }
        let invalid = |cause: &str| Err(Error::new(ErrorKind::InvalidOption, cause));
        if plan.is_stream {
            return invalid("only a flight recorder has triggers; a stream keeps every slow call");
        }
        let (traced, mut rules) = (plan.functions.names(&|_| true), Vec::new());
        for &(ref glob, duration) in &options.triggers {
            let (glob, names) = (Glob::new(glob), traced.iter().map(String::as_str));
            if duration < options.min_duration() {
                return invalid("a trigger is shorter than the minimum duration; lower that");
            } else if !names.clone().any(|name| glob.matches(name)) {
                let miss = glob.explain_miss(names);
                return invalid(&format!("a trigger would never fire: among those traced, {miss}"));
            }
            rules.push(Rule { glob, duration });
        }
        plan.slow_call = rules.iter().map(|rule| rule.duration).min();
        let folder = match plan.folders.snapshots.take() {
            Some(of_client) => of_client,
            None => Folder::create(options.snapshot_dir.as_deref().unwrap_or(".".as_ref()))?,
        };
        Ok(Some(Box::new(Snapshots {
            rules,
            signal: options.dump_signal,
            folder: SnapshotFolder::new(folder, options.keep),
            cooldown: options.cooldown,
            taken: 0,
            failure: None,
        })))
    }

    fn on_slow_call(&self, id: u32, duration: Ticks) {
        alarm::check(id, duration);
    }

    fn is_precious(&self, id: u32) -> bool {
        alarm::has_threshold(id)
    }

    fn on_snapshot_wanted(&self, why: &str) {
        alarm::ask(why);
    }

    fn in_child(&self, child: Child) -> bool {
        if child.was_prepared {
            alarm::disarm();
        }
        false
    }
}

/// Says in `note` what caused a snapshot.
fn describe(note: &mut MappedBuffer, cause: Cause, context: &Context) {
    match cause {
        Cause::Asked { reason, len } => {
            // The cut may have fallen inside a character.
            let reason = reason[..len].utf8_chunks().next().map_or("", |chunk| chunk.valid());
            note.put_text(format_args!("triggered by the program: {reason}"));
        }
        Cause::Slow { id, duration } => {
            let name = context.selection.known_name(id);
            let took = Duration::from_nanos(context.session.settings.rate.ns(duration));
            note.put_text(format_args!("triggered by `{name}`, which took {took:.2?}"));
        }
    }
}

impl Snapshots {
    fn failure(&self) -> Option<Error> {
        let explain = |cause| files::explain("the folder of snapshots".as_ref(), cause);
        self.failure.as_ref().map(explain)
    }

    /// Reports a failed snapshot at once, since a service may never exit and so would never report it.
    fn report_failure(&self, session: &Session) {
        match (&self.failure, session.began_in_child()) {
            (Some(cause), true) => {
                let kind = cause.kind();
                notices::print_from_anywhere(format_args!("cannot write a snapshot: {kind}"));
            }
            _ => self.failure().iter().for_each(notices::report_failure),
        }
    }
}

impl Extension for Snapshots {
    fn on_functions(&mut self, selection: &mut Selection, rate: TickRate) {
        for (id, name, _) in selection.named() {
            let matching = self.rules.iter().filter(|rule| rule.glob.matches(name));
            alarm::set_threshold(id, matching.map(|rule| ticks(rate, rule.duration)).min());
        }
    }

    fn needs_watch(&self) -> bool {
        true
    }

    fn activate(&mut self) {
        if let Some(signal) = self.signal {
            signal_chain::take(signal, on_dump_signal, libc::SA_RESTART);
        }
        alarm::reset();
    }

    /// Takes the snapshot that has been asked for, if one has.
    fn do_work(&mut self, context: &Context) {
        let Some((cause, passed_over)) = alarm::take() else { return };
        let mut note = MappedBuffer::new();
        describe(&mut note, cause, context);
        if passed_over > 0 {
            note.put_text(format_args!(". Other triggers since the last snapshot: {passed_over}"));
        }
        let note = str::from_utf8(note.written()).unwrap_or_default();
        let warnings = [note, context.warning.unwrap_or_default()];
        let warnings = &warnings[..1 + usize::from(context.warning.is_some())];
        let write = |file: &std::fs::File| {
            let mut out = Output::of_file(file.try_clone()?)?;
            collection::write_snapshot(&mut out, Ticks(0), warnings);
            out.into_failure().map_or(Ok(()), Err)
        };
        let had_failed = self.failure.is_some();
        self.failure = self.folder.add(self.taken + 1, write).err();
        if context.is_from_environment && !had_failed {
            self.report_failure(context.session);
        }
        self.taken += u64::from(self.failure.is_none());
        let cooldown = ticks(context.session.settings.rate, self.cooldown);
        alarm::arm(Ticks(clock::now().0.saturating_add(cooldown.0)));
    }

    fn add_to_status(&self, status: &mut Status) {
        status.snapshots = self.taken;
        status.snapshot_failure = self.failure().map(|it| it.to_string()).unwrap_or_default();
    }

    fn takes_snapshots(&self) -> bool {
        true
    }

    fn before_stop(&mut self, ending: Ending) {
        alarm::disarm();
        if let (Some(signal), Ending::Stopped) = (self.signal, ending) {
            signal_chain::give_back(signal, on_dump_signal);
        }
    }

    fn after_stop(&mut self, _: Anchor, _: Option<&Quiescent>) -> Result<(), Error> {
        self.failure().map_or(Ok(()), Err)
    }

    fn is_wanted_in_child(&self) -> bool {
        true
    }

    fn begin_in_child(&mut self, only_thread: OnlyThread, _: &Session) {
        alarm::begin_in_child(only_thread);
    }
}
