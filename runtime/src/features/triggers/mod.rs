//! Snapshots that a flight recorder takes by itself: after a slow call, on a signal, or at the program's
//! request.

mod alarm;

use std::ffi::c_int;
use std::io;
use std::time::Duration;

use luge_format::control::Status;
use luge_format::filter::{Glob, split_poll_prefix};
use luge_format::symbol::whole_future_remedy;
use luge_format::{Anchor, Sink, TickRate, Ticks};
use luge_recorder::callbacks::SlowCall;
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
use crate::sites::functions::Functions;
use crate::sites::selection::Selection;
use crate::sites::spans;

pub struct Triggers;

/// A call of a function that matches `glob` takes a snapshot if it lasts longer than `duration`.
struct Rule {
    glob: Glob,
    duration: Duration,
    /// Whether the rule is about single polls of async code, and not about its whole futures.
    is_of_polls: bool,
}

impl Rule {
    /// The rule that `text` and `duration` make, if it can fire for some of the `traced` functions.
    fn new(text: &str, duration: Duration, traced: &Functions) -> Result<Self, String> {
        let (is_of_polls, glob_text) = split_poll_prefix(text);
        let (glob, names) = (Glob::new(glob_text), traced.names(&|_| true));
        let all = traced.traced().zip(&names).map(|((_, function), name)| (function, name));
        let matching = Vec::from_iter(all.filter(|(_, name)| glob.matches(name)));
        let only_polled = matching.iter().find(|(function, _)| function.counts_polls);
        if matching.is_empty() && spans::may_come() {
            Ok(Self { glob, duration, is_of_polls })
        } else if matching.is_empty() {
            let miss = glob.explain_miss(names.iter().map(String::as_str));
            Err(format!("a trigger would never fire: among those traced, {miss}"))
        } else if is_of_polls && only_polled.is_none() && !matching.iter().any(|it| it.0.is_async) {
            Err(format!(
                "a trigger would never fire: `{glob_text}` matches no async code; leave out `poll:`"
            ))
        } else if let Some((_, name)) = only_polled.filter(|_| !is_of_polls) {
            let remedy = whole_future_remedy(name, names.iter().map(String::as_str));
            Err(format!(
                "a trigger cannot time the futures of `{name}`, as the compiler's sleds see only its single \
                 polls. {remedy}, or write `poll:{glob_text}` to catch a long poll"
            ))
        } else {
            Ok(Self { glob, duration, is_of_polls })
        }
    }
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
        let mut rules = Vec::new();
        for &(ref glob, duration) in &options.triggers {
            if duration < options.min_duration() {
                return invalid("a trigger is shorter than the minimum duration; lower that");
            }
            match Rule::new(glob, duration, plan.functions) {
                Ok(rule) => rules.push(rule),
                Err(cause) => return invalid(&cause),
            }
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

    fn on_slow_call(&self, call: SlowCall) {
        alarm::check(call);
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
        Cause::Slow(SlowCall { id, duration, is_poll }) => {
            let name = context.selection.known_name(id);
            let took = Duration::from_nanos(context.session.settings.rate.ns(duration));
            let poll = if is_poll { "a poll of " } else { "" };
            note.put_text(format_args!("triggered by {poll}`{name}`, which took {took:.2?}"));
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
        for (id, name, function) in selection.named() {
            let least = |is_of_polls| {
                let rules = self.rules.iter().filter(|rule| rule.is_of_polls == is_of_polls);
                rules.filter(|it| it.glob.matches(name)).map(|it| ticks(rate, it.duration)).min()
            };
            // With the compiler's sleds, each call of async code is a poll.
            alarm::set_threshold(id, false, least(function.counts_polls));
            alarm::set_threshold(id, true, least(true).filter(|_| function.is_async));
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
