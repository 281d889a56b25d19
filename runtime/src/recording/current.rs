//! The recording that is on: the one owner of its session, its threads and its features' parts.

use std::mem::forget;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use luge_format::control::Status;
use luge_format::function::Origin;
use luge_format::options::Options;
use luge_format::sled::WAKES_ID;
use luge_format::{TickRate, Ticks};
use luge_recorder::session::Session;
use luge_recorder::shared::{self, Activation};
use luge_recorder::thread::registry::{self, Registry};
use luge_recorder::{plan, record};
use luge_sys::perf::SwitchRing;
use luge_sys::signals::Blocked;
use luge_sys::{OnlyThread, clock};

use super::collection::{self, Collection};
use super::collector::STRAGGLER_TIMEOUT;
use super::feature::{self, Context, Ending, Extension, SharedSession};
use super::start::{self, Parts, Request};
use super::writer::Writer;
use super::{catalog, drained, sampler, watch};
use crate::error::{Error, ErrorKind};
use crate::output::{Output, StallPolicy, Target};
use crate::sites::arming::{self, Switching};
use crate::sites::functions::Functions;
use crate::sites::imports::ImportFilter;
use crate::sites::selection::{Consumer, Matches, Selection, TraceFilter};
use crate::sites::{partial, skipped};
use crate::summary::Summary;

const LATE_LIBRARIES: &str = "libraries were loaded during the recording. Their calls of imports, their probes, and \
                              any sleds that the compiler gave them, are traced only from the next start";
/// A catalog of up to this size, which is that of some two thousand functions, is published by the start itself.
const QUICKLY_PUBLISHED_BYTES: usize = 512 << 10;

pub struct Recording {
    id: u64,
    session: SharedSession,
    activation: Activation<Arc<Session>>,
    extensions: Vec<Box<dyn Extension>>,
    filter: TraceFilter,
    /// The functions that the filter takes, whether or not the budget has shed them.
    patched: Functions,
    /// How many objects had been loaded when the filter was last applied to all of them.
    loads: u64,
    writer: Option<Writer>,
    has_watch_thread: bool,
    /// Whether any call may be counted without reading the clock.
    may_count_calls: bool,
    switch_ring: SwitchRing,
    is_from_environment: bool,
    /// Where a flight recorder is saved when it stops.
    save_to: Option<PathBuf>,
}

fn save(target: Target, since: Ticks, warning: Option<&str>) -> Result<(), Error> {
    let mut out = Output::open(target, false, StallPolicy::Limited)?;
    collection::write_snapshot(&mut out, since, warning.as_slice());
    out.result()
}

impl Recording {
    /// Starts a recording. After a failure the caller switches the sleds off.
    pub fn start(
        id: u64,
        selection: &mut Selection,
        request: Request,
    ) -> Result<(Self, Matches), Error> {
        Self::try_start(id, selection, request).inspect_err(|_| {
            // The old value is dropped once the lock is free.
            let _old = std::mem::take(&mut *collection::lock());
            catalog::replace(None);
            drained::end();
        })
    }

    fn try_start(
        id: u64,
        selection: &mut Selection,
        mut request: Request,
    ) -> Result<(Self, Matches), Error> {
        let Parts { mut extensions, session, filter, matches, switch_ring } =
            start::prepare(selection, &mut request)?;
        let is_drained = session.settings.is_drained;
        let may_count_calls = request.options.may_count_calls();
        let needs_sampler = sampler::choose_counting(&matches.functions, may_count_calls, true);
        let has_watch_thread = !is_drained
            && (needs_sampler || extensions.iter().any(|extension| extension.needs_watch()));
        let is_published_later = has_watch_thread
            && request.options.ring_file.is_none()
            && session.copies.0[0].bytes() > QUICKLY_PUBLISHED_BYTES;
        let spawn_threads = || {
            if has_watch_thread {
                watch::spawn(session.clone(), is_published_later)?;
            }
            let needs_writer = request.stream.is_some() && !is_drained;
            needs_writer.then(|| Writer::spawn(request.options.on_full)).transpose()
        };
        let writer = spawn_threads().map_err(|cause| {
            session.end();
            watch::wake();
            Error::lacking("a thread", cause)
        })?;
        if !is_published_later {
            catalog::publish(&session);
        }
        extensions.iter_mut().for_each(|extension| extension.activate());
        let recording = Self {
            id,
            activation: Activation::new(session.clone()),
            session,
            extensions,
            filter,
            patched: matches.functions.clone(),
            loads: selection.loads(),
            writer,
            has_watch_thread,
            may_count_calls,
            switch_ring,
            is_from_environment: request.is_from_environment,
            save_to: request.save_to,
        };
        recording.activate();
        Ok((recording, matches))
    }

    fn activate(&self) {
        self.activation.activate();
        // The writer may have failed already.
        if self.session.is_abandoned() {
            arming::orphan();
        }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The functions that the filter takes, whether or not the budget has shed them.
    pub fn functions(&self) -> &Functions {
        &self.patched
    }

    pub fn imports(&self) -> &ImportFilter {
        &self.filter.imports
    }

    pub fn is_from_environment(&self) -> bool {
        self.is_from_environment
    }

    pub fn has_writer(&self) -> bool {
        self.writer.is_some()
    }

    /// Whether this recording is a flight recorder that a forked child has only for its crash dump or its
    /// triggers.
    pub fn is_inherited_flight(&self) -> bool {
        self.session.began_in_child() && !self.session.is_stream()
    }

    pub fn takes_snapshots(&self) -> bool {
        self.extensions.iter().any(|extension| extension.takes_snapshots())
    }

    /// Fills in the parts of `status` that belong to features.
    pub fn add_to_status(&self, status: &mut Status) {
        self.extensions.iter().for_each(|extension| extension.add_to_status(status));
    }

    /// Tells the features that a panic is about to drop the recording.
    pub fn on_unwind(&self) {
        self.extensions.iter().for_each(|extension| extension.on_unwind());
    }

    /// A warning, if a library that would not announce itself may have sites that the filter takes.
    fn late_libraries(&self) -> Option<&'static str> {
        let may_miss = self.patched.traced().any(|(_, it)| it.origin != Origin::Attribute);
        // A thread that a `fork` left behind may hold the loader's list for good.
        (may_miss && !self.session.began_in_child() && luge_patcher::loads() != self.loads)
            .then_some(LATE_LIBRARIES)
    }

    /// Lets each feature do the work that it has requested.
    pub fn do_work(&mut self, selection: &Selection) {
        let (session, warning) = (&*self.session, self.late_libraries());
        let context =
            Context { session, selection, warning, is_from_environment: self.is_from_environment };
        self.extensions.iter_mut().for_each(|extension| extension.do_work(&context));
    }

    /// Saves about the `last` part of a flight recorder.
    pub fn snapshot(&self, target: Target, last: Duration) -> Result<(), Error> {
        if self.session.is_stream() {
            let cause = "the recording is a stream; only a flight recorder has snapshots";
            return Err(Error::new(ErrorKind::InvalidOption, cause));
        }
        skipped::search_now(skipped::search_recorded);
        let (first, now) = (catalog::with(|it| it.process.calibration[0]), clock::anchor());
        let rate = first.and_then(|first| TickRate::between(first, now));
        let last_ns = luge_format::saturating_ns(last);
        let since = rate.map_or(Ticks(0), |rate| now.ticks.since(rate.ticks(last_ns)));
        save(target, since, self.late_libraries())
    }

    fn add_to_catalog(&self, matches: &mut Matches) {
        catalog::add(&self.session, matches);
        // A kill would otherwise leave the new functions without names.
        if drained::drainer().is_some() {
            let _blocked = Blocked::all();
            collection::lock().write_waiting();
        }
    }

    fn tell_of_functions(&mut self, selection: &mut Selection) {
        for extension in &mut self.extensions {
            extension.on_functions(selection, self.session.settings.rate);
        }
    }

    /// Patches the libraries that have been loaded since the filter was last applied, if there are any.
    pub fn trace_new_objects(&mut self, selection: &mut Selection) -> Option<Matches> {
        if !selection.has_new_objects() {
            return None;
        }
        let mut matches = selection.matches(&self.filter);
        sampler::choose_counting(&matches.functions, self.may_count_calls, false);
        if let Err(error) = selection.switch_on(&mut matches) {
            matches.warnings.push(format!("a library that was loaded is not traced: {error}"));
        }
        self.tell_of_functions(selection);
        self.add_to_catalog(&mut matches);
        self.patched = matches.functions.clone();
        Some(matches)
    }

    /// Notes that all the objects which `selection` knows have been searched for the filter's imports.
    pub fn note_loads(&mut self, selection: &Selection) {
        self.loads = selection.loads();
    }

    /// Takes the filter of `options`, and their budget if they have one. The caller then switches the sleds.
    pub fn set_filter(
        &mut self,
        selection: &mut Selection,
        options: &Options,
    ) -> Result<(), Error> {
        feature::check_options(options)?;
        let filter = TraceFilter::of(options);
        let matches = selection.matches(&filter);
        start::require_matches(&matches)?;
        self.extensions.iter_mut().for_each(|extension| extension.on_refilter(options));
        self.tell_of_functions(selection);
        let needs_sampler =
            sampler::choose_counting(&matches.functions, self.may_count_calls, true)
                && !self.session.is_threadless();
        let needs_watch = needs_sampler || self.extensions.iter().any(|it| it.needs_watch());
        if needs_watch && !self.has_watch_thread {
            let spawned = watch::spawn(self.session.clone(), false);
            spawned.map_err(|cause| Error::lacking("a thread", cause))?;
            self.has_watch_thread = true;
        }
        watch::wake();
        self.filter = filter;
        self.note_loads(selection);
        Ok(())
    }

    /// Brings the sleds up to date with the filter. The sleds of the `disturbed` ids, which are sorted,
    /// change even if they stay recorded. With `revives_shed`, the functions that the budget had shed get
    /// another chance.
    pub fn switch_sleds(
        &mut self,
        selection: &mut Selection,
        disturbed: &[u32],
        revives_shed: bool,
    ) -> Result<Matches, Error> {
        let mut matches = selection.matches(&self.filter);
        let (switching, mut changed, mut on) = (Switching::wait(), Vec::new(), Vec::new());
        if revives_shed {
            plan::revive(WAKES_ID);
        }
        for (&new, &old) in matches.functions.ids.iter().zip(self.patched.ids.iter()) {
            let id = new.max(old);
            let is_revived = revives_shed && plan::is_shed(id);
            if is_revived {
                plan::revive(id);
            }
            if new != old || is_revived || disturbed.binary_search(&new).is_ok() {
                changed.push(id);
                if new != 0 && !plan::is_shed(id) {
                    on.push(id);
                }
            }
        }
        record::begin_change(&changed);
        partial::mark(&changed, None);
        let switched = selection.switch_on(&mut matches);
        record::end_change(&on);
        drop(switching);
        self.add_to_catalog(&mut matches);
        self.patched = matches.functions.clone();
        switched.map(|()| matches)
    }

    /// Ends the recording, switches its sleds off, and completes its file.
    pub fn stop(mut self, selection: &mut Selection, ending: Ending) -> Result<Summary, Error> {
        self.do_work(selection);
        self.extensions.iter_mut().for_each(|extension| extension.before_stop(ending));
        let warning = self.late_libraries();
        skipped::search_now(skipped::search_recorded);
        // The budget sheds nothing of a session that is over, but may be in the middle of shedding.
        let switching = Switching::wait();
        self.session.end();
        drop(switching);
        watch::wake();
        let deactivated = shared::deactivate_and_sync();
        let end = clock::anchor();
        // The caller works on from here, which a later reading of its clock would not tell from its waits.
        registry::current()
            .filter(|it| it.is_in(&self.session))
            .inspect(|it| it.take_last_reading());
        // Unpatch first, so that a thread which leaves the recorder stays out of it.
        let mut result = selection.remove_consumer(Consumer::Recording);
        self.writer.into_iter().for_each(Writer::join);

        let mut collection = collection::lock();
        // A thread may be waiting for room.
        let make_room = &mut || collection.write_waiting();
        let quiescent =
            Registry::lock().wait_until_quiescent(deactivated, STRAGGLER_TIMEOUT, make_room);
        match &quiescent {
            Some(quiescent) => self.activation.release(quiescent),
            None => self.session.abandon(),
        }
        if collection.stream().is_some_and(|stream| !stream.is_unused()) {
            collection.write_waiting();
            collection.sweep();
            quiescent.iter().for_each(|quiescent| Registry::lock().leave_shared_rooms(quiescent));
            collection.stream().into_iter().for_each(|stream| stream.finish(end, warning));
        }
        drop(collection);
        let saved =
            self.save_to.map_or(Ok(()), |path| save(Target::File(&path), Ticks(0), warning));

        let mut collection = collection::lock();
        let summary = summarise(std::mem::take(&mut *collection), end);
        collection.sweep();
        Registry::lock().end_session(quiescent.as_ref());
        drained::end();
        drop(collection);
        for extension in &mut self.extensions {
            result = extension.after_stop(end, quiescent.as_ref()).and(result);
        }
        catalog::replace(None);
        let mut summary = saved.and(summary)?;
        summary.warnings.extend(warning.map(String::from));
        result.map(|()| summary)
    }

    /// Becomes the recording of a forked child, if that is to have one. Two kinds go on: a stream that
    /// `LUGE_OPTIONS` started, in the same file, unless a pipe's reader could then stall the child; and a
    /// flight recorder that some feature wants. This allocates and frees nothing.
    pub fn continue_in_child(
        &mut self,
        only_thread: OnlyThread,
        collection: &mut Collection,
    ) -> bool {
        if self.session.settings.is_drained
            && !drained::leave_to_parent(only_thread, &self.session.ring)
        {
            return false;
        }
        match collection {
            Collection::Stream(stream)
                if self.is_from_environment && stream.out.may_block_program() =>
            {
                stream.begin_in_child();
            }
            Collection::Flight(flight)
                if self.extensions.iter().any(|it| it.is_wanted_in_child()) =>
            {
                flight.begin_in_child();
            }
            _ => return false,
        }
        // The file that a flight recorder is saved to is the parent's.
        forget((self.save_to.take(), self.writer.take(), std::mem::take(&mut self.switch_ring)));
        self.has_watch_thread = false;
        watch::begin_in_child();
        let now = clock::anchor();
        catalog::begin_in_child(only_thread, Some(now));
        self.session.begin_in_child(only_thread, now.ticks);
        drained::begin_in_child(only_thread, Some(&self.session));
        for extension in &mut self.extensions {
            extension.begin_in_child(only_thread, &self.session);
        }
        self.activate();
        true
    }
}

/// Adds up a recording that stopped at `end`, unless its stream could not be written.
fn summarise(collection: Collection, end: luge_format::Anchor) -> Result<Summary, Error> {
    let (collector, overflow) = match collection {
        Collection::Idle => return Err(Error::stopped()),
        Collection::Flight(flight) => (flight.collector, None),
        Collection::Stream(stream) => {
            stream.out.result()?;
            (stream.collector, Some(stream.overflow))
        }
    };
    // Adding up allocates, which nobody may do under the catalog's lock.
    let catalog = catalog::replace(None).ok_or_else(Error::stopped)?;
    let mut summary = collector.summarise(&catalog, end);
    catalog::replace(Some(catalog));
    if let Some(overflow) = overflow {
        summary.lost_events += overflow.events_left_out;
        summary.warnings.extend(overflow.warning());
    }
    Ok(summary)
}
