//! Perfetto's own format: a `Trace` message of `TracePacket`s, with a sequence for each thread.

mod flows;
mod messages;
mod wire;

use std::io::Write;

use luge_format::switches::State;
use rustc_hash::{FxHashMap, FxHashSet};

use self::flows::ThreadFlows;
use self::wire::field::{self, event, interned, owner, packet, source_location, track};
use self::wire::{BEGIN, END, Fields, INSTANT, NEEDS_STATE, STATE_CLEARED};
use super::tracks::{self, Clock, Track, tracks};
use crate::replay::{Call, EndedFuture, Entry, Pass, Visitor, off_cpu};
use crate::{Definition, Error, Trace};

struct Sequence<'a, W> {
    out: &'a mut W,
    pending: Fields,
    names: &'a [String],
    definitions: &'a [Definition],
    /// The functions whose names have been sent.
    interned: FxHashSet<usize>,
    /// The function of the last slice, which saves most look-ups in `interned`.
    last_function: usize,
    clock: Clock<'a>,
    track: &'a Track<'a>,
    flows: ThreadFlows,
    id: u64,
    /// The last track id given out. Those of processes and threads are below the first.
    last_uuid: &'a mut u64,
}

fn process_uuid(track: &Track) -> u64 {
    u64::from(track.pid) << 1
}

fn thread_uuid(track: &Track) -> u64 {
    u64::from(track.tid) << 1 | 1
}

impl<W: Write> Sequence<'_, W> {
    #[inline(always)]
    fn packet(&mut self, fill: impl FnOnce(&mut Fields)) {
        self.pending.message(field::PACKET, |it| fill(it.number(packet::SEQUENCE, self.id)));
    }

    #[inline(always)]
    fn event(&mut self, ns: u64, kind: u64, fill: impl FnOnce(&mut Fields)) {
        self.packet(|it| {
            it.number(packet::TIMESTAMP, ns).number(packet::FLAGS, NEEDS_STATE);
            it.message(packet::EVENT, |it| fill(it.number(event::TYPE, kind)));
        });
    }

    fn describe_track(&mut self, uuid: u64, fill: impl FnOnce(&mut Fields)) {
        self.packet(|it| _ = it.message(packet::TRACK, |it| fill(it.number(track::UUID, uuid))));
    }

    /// A new track under the process. Viewers lay those of one name out together.
    fn async_track(&mut self, name: &str) -> u64 {
        *self.last_uuid += 1;
        let (uuid, parent) = (*self.last_uuid, process_uuid(self.track));
        self.describe_track(uuid, |it| {
            _ = it.number(track::PARENT, parent).text(track::NAME, name)
        });
        uuid
    }

    /// The id of the function's name and of its source location, which it sends if it has not yet.
    #[inline(always)]
    fn function_id(&mut self, function: usize) -> u64 {
        let id = function as u64 + 1;
        if std::mem::replace(&mut self.last_function, function) != function
            && self.interned.insert(function)
        {
            self.intern(function, id);
        }
        id
    }

    #[cold]
    fn intern(&mut self, function: usize, id: u64) {
        let (name, source) = (&self.names[function], self.definitions[function].source());
        let fill = |data: &mut Fields| {
            data.message(interned::EVENT_NAME, |it| {
                it.number(interned::ID, id).text(interned::NAME, name);
            });
            if let Some(source) = &source {
                data.message(interned::SOURCE_LOCATION, |it| {
                    it.number(interned::ID, id).text(source_location::FILE, &source.file);
                    it.number(source_location::LINE, source.line.into());
                });
            }
        };
        self.packet(|it| _ = it.number(packet::FLAGS, NEEDS_STATE).message(packet::INTERNED, fill));
    }

    /// Begins a slice with the name and the source location of `function`.
    #[inline(always)]
    fn begin_slice(&mut self, ns: u64, function: usize, fill: impl FnOnce(&mut Fields)) {
        let (id, has_source) =
            (self.function_id(function), self.definitions[function].line.is_some());
        self.event(ns, BEGIN, |it| {
            it.number(event::NAME_ID, id);
            if has_source {
                it.number(event::SOURCE_LOCATION_ID, id);
            }
            fill(it);
        });
    }

    fn begin(&mut self) {
        let &Track { process, thread, pid, tid, is_first_of_process } = self.track;
        let uuid = thread_uuid(self.track);
        self.packet(|it| {
            let defaults = |it: &mut Fields| {
                _ = it.message(field::EVENT_DEFAULTS, |it| _ = it.number(event::TRACK, uuid))
            };
            it.number(packet::FLAGS, STATE_CLEARED).message(packet::DEFAULTS, defaults);
        });
        if is_first_of_process {
            let labels =
                process.described.labels.iter().map(|(key, value)| format!("{key}={value}"));
            let describe = |it: &mut Fields| {
                it.number(owner::PID, pid.into()).text(owner::PROCESS_NAME, process.program());
                for label in [process.label()].into_iter().chain(labels) {
                    it.text(owner::LABEL, &label);
                }
            };
            self.describe_track(process_uuid(self.track), |it| {
                _ = it.message(track::PROCESS, describe)
            });
        }
        let describe = |it: &mut Fields| {
            it.number(owner::PID, pid.into())
                .number(owner::TID, tid.into())
                .text(owner::THREAD_NAME, &thread.name);
        };
        self.describe_track(uuid, |it| _ = it.message(track::THREAD, describe));
    }

    /// Puts the thread's states on a track below its own.
    fn states(&mut self, trace: &Trace) -> Result<(), Error> {
        let (Track { process, thread, .. }, window) = (self.track, &trace.filter.window_ns);
        if thread.switches.is_empty() {
            return Ok(());
        }
        *self.last_uuid += 1;
        let (uuid, parent, mut clock) =
            (*self.last_uuid, thread_uuid(self.track), Clock::of(process));
        self.describe_track(uuid, |it| {
            _ = it.number(track::PARENT, parent).text(track::NAME, "state")
        });
        off_cpu::stretches(trace, process, thread, |range, state| {
            let [start, end] = [range.start, range.end.min(process.end)]
                .map(|it| clock.ns(it).max(window.start).min(window.end));
            let name = match state {
                State::Running => "running",
                State::Waiting => "waiting",
                State::Preempted => "preempted",
            };
            if start < end {
                self.event(start, BEGIN, |it| {
                    _ = it.number(event::TRACK, uuid).text(event::NAME, name)
                });
                self.event(end, END, |it| _ = it.number(event::TRACK, uuid));
            }
            self.check()
        })
    }

    /// Marks the wakes before `until_ns` that have led to polls.
    #[inline]
    fn wakes(&mut self, until_ns: u64) {
        while let Some((ns, flow)) = self.flows.starts.pop_if(|(ns, _)| *ns < until_ns) {
            self.event(ns, INSTANT, |it| {
                _ = it.text(event::NAME, "wake").fixed(event::FLOW_ID, flow)
            });
        }
    }

    /// A viewer opens on the time that has events, so the warning is at the window's start, which is at `ns`.
    fn warn(&mut self, ns: u64, warning: &str) {
        let uuid = self.async_track("luge warnings");
        self.event(ns, INSTANT, |it| _ = it.number(event::TRACK, uuid).text(event::NAME, warning));
    }
}

impl<W: Write> Visitor for Sequence<'_, W> {
    type CallState = ();
    const WANTS_VALUES: bool = true;

    #[inline]
    fn enter(&mut self, entry: &Entry, _: Option<()>) {
        let ns = self.clock.ns(entry.seen_from);
        self.wakes(ns);
        let flow = if entry.symbol.is_async { self.flows.ends.remove(&entry.number) } else { None };
        self.begin_slice(ns, entry.symbol.function, |it| {
            if let Some(flow) = flow {
                it.fixed(event::TERMINATING_FLOW_ID, flow);
            }
            if entry.symbol.counts_polls {
                it.flag("luge.poll");
            }
        });
    }

    /// Values are known only now. Perfetto adds those of an end to its slice.
    #[inline]
    fn leave(&mut self, call: &Call, (): ()) {
        let ns = self.clock.ns(call.end);
        self.wakes(ns);
        self.event(ns, END, |it| {
            call.all_values().iter().for_each(|(name, value)| it.annotation(name, value));
            if call.is_partial() {
                it.flag("luge.partial");
            }
            if call.is_guessed {
                it.flag("luge.guessed");
            }
        });
    }

    fn future_ended(&mut self, future: &EndedFuture) {
        let (process, function) = (self.track.process, future.symbol.function);
        let uuid = self.async_track(&self.names[function]);
        self.begin_slice(process.time_ns(future.seen_from), function, |it| {
            it.number(event::TRACK, uuid);
            if future.is_cancelled {
                it.flag("luge.cancelled");
            }
        });
        self.event(process.time_ns(future.end.max(future.seen_from)), END, |it| {
            _ = it.number(event::TRACK, uuid)
        });
    }

    fn check(&mut self) -> Result<(), Error> {
        self.out.write_all(&self.pending.0)?;
        self.pending.0.clear();
        Ok(())
    }
}

/// Writes every call and poll with its values, each future on a track of its own, each wake as a flow, any context switches, and
/// the messages and counters. Times count from the start of the trace.
///
/// # Errors
/// If `out` fails, or the trace's files can no longer be read.
pub fn perfetto(trace: &Trace, mut out: impl Write) -> Result<(), Error> {
    let (pass, tracks, mut last_uuid) = (Pass::over(trace), tracks(trace), 1 << 33);
    let (mut flows, mut last_flow) = (FxHashMap::default(), 0);
    for (track, id) in tracks.iter().zip(1..) {
        if track.is_first_of_process {
            flows = flows::of(trace, track.process, &mut last_flow)?;
        }
        let mut sequence = Sequence {
            out: &mut out,
            pending: Fields::default(),
            names: &trace.names().functions,
            definitions: trace.definitions(),
            interned: FxHashSet::default(),
            last_function: usize::MAX,
            clock: Clock::of(track.process),
            track,
            flows: flows.remove(&track.thread.number).unwrap_or_default(),
            // Perfetto's service keeps the first for itself.
            id: id + 1,
            last_uuid: &mut last_uuid,
        };
        sequence.begin();
        if id == 1 {
            let start_ns =
                trace.filter.window_ns.start.max(track.process.time_ns(track.process.window_start));
            tracks::health(trace)
                .warnings
                .iter()
                .for_each(|warning| sequence.warn(start_ns, warning));
        }
        pass.selected_calls(track.process, track.thread, &mut sequence)?;
        sequence.wakes(u64::MAX);
        sequence.states(trace)?;
        sequence.check()?;
    }
    messages::write(trace, &tracks, last_uuid, &mut out)?;
    Ok(out.flush()?)
}
