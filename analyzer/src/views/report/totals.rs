//! Adds up a trace by function: counts from checkpoints, and the spread from stored calls.

use std::ops::Range;

use luge_format::Ticks;
use luge_format::checkpoint::{Counts, ENDED, FATES};
use rayon::prelude::*;

use super::durations::Spread;
use super::overlap::{Overlap, overlaps};
use crate::replay::{Call, Entry, Fate, Life, Pass, Span, Visitor};
use crate::trace::{CallFilter, LastCheckpoint, Names, Part, Process, Symbol};
use crate::{Error, Trace};

/// One function's figures. Within a process, the times of its [`Counts`] are ticks. In a sum of
/// processes, each tick is a nanosecond.
#[derive(Clone, Default)]
pub struct Tally {
    /// Calls of a plain function.
    pub calls: Counts,
    pub unfinished: u64,
    pub guessed: u64,
    pub is_partial: bool,
    pub polls: Counts,
    pub ended: Counts,
    pub begun: u64,
    pub cancelled: u64,
    /// Calls that ended in the window, and that the filter leaves out for their duration.
    pub left_out_calls: u64,
    /// Calls that their own recording stored, and that another of the trace would call short.
    pub short_elsewhere: u64,
    /// The durations of the stored calls that are not short.
    pub spread: Spread,
    /// How much more than its total the time in a merged function may be.
    pub uncertain_total: Ticks,
    /// The total that the recorder would have, going by stored calls alone.
    replayed_total: u64,
}

/// A [`Tally`] for each function that has one, and the last moment seen, since the trace began.
#[derive(Default)]
pub struct Tallies {
    pub by_function: Vec<Option<Box<Tally>>>,
    pub end_ns: u64,
    /// The own time of the calls in the window that the filter leaves out. As in a [`Tally`], it is in
    /// ticks within a process.
    pub left_out_own: Ticks,
}

impl Tally {
    #[inline]
    fn sample(&mut self, ns: u64, least_ns: u64) {
        if ns < least_ns { self.short_elsewhere += 1 } else { self.spread.add(ns) }
    }

    /// Leaves the least total that the instances of a merged function can have had.
    fn take_out(&mut self, Overlap { least, most }: Overlap) {
        let from_calls = most.min(self.calls.total);
        self.calls.total = self.calls.total.since(from_calls);
        self.polls.total = self.polls.total.since(most.since(from_calls));
        self.uncertain_total.0 = self.uncertain_total.0.saturating_add(most.since(least).0);
    }

    fn merge(&mut self, other: &Self) {
        self.uncertain_total.0 = self.uncertain_total.0.saturating_add(other.uncertain_total.0);
        self.calls += other.calls;
        self.polls += other.polls;
        self.ended += other.ended;
        self.unfinished = self.unfinished.saturating_add(other.unfinished);
        self.guessed += other.guessed;
        self.left_out_calls += other.left_out_calls;
        self.begun = self.begun.saturating_add(other.begun);
        self.cancelled = self.cancelled.saturating_add(other.cancelled);
        self.short_elsewhere += other.short_elsewhere;
        self.is_partial |= other.is_partial;
        self.spread.merge(&other.spread);
    }
}

impl Tallies {
    #[inline(always)]
    fn of(&mut self, function: usize) -> &mut Tally {
        if self.by_function.get(function).is_none_or(Option::is_none) {
            self.make(function);
        }
        self.by_function[function].get_or_insert_default()
    }

    #[cold]
    fn make(&mut self, function: usize) {
        self.by_function.resize_with(self.by_function.len().max(function + 1), || None);
        self.by_function[function] = Some(Box::default());
    }

    fn merge(mut self, other: Self) -> Self {
        let end_ns = self.end_ns.max(other.end_ns);
        let left_out_own = Ticks(self.left_out_own.0.saturating_add(other.left_out_own.0));
        if self.by_function.is_empty() {
            return Self { end_ns, left_out_own, ..other };
        }
        for (function, tally) in other.by_function.iter().enumerate() {
            tally.iter().for_each(|tally| self.of(function).merge(tally));
        }
        Self { end_ns, left_out_own, ..self }
    }
}

struct Counter<'a, const IS_FILTERED: bool> {
    process: &'a Process,
    filter: &'a CallFilter,
    /// Whether this thread's checkpoint, or that of the threads that ended, is added in.
    has_counters: bool,
    /// The greatest minimum duration of the trace, if this process's is less.
    least_ns: u64,
    /// The start of the last call that was open at this thread's checkpoint.
    open_until: Option<Ticks>,
    tallies: &'a mut Tallies,
}

fn one(is_long: bool, total: Ticks, own: Ticks) -> Counts {
    Counts { short: (!is_long).into(), long: is_long.into(), total, own }
}

impl<'a, const IS_FILTERED: bool> Counter<'a, IS_FILTERED> {
    fn unfiltered(self) -> Counter<'a, false> {
        let Self { process, filter, has_counters, least_ns, open_until, tallies } = self;
        Counter { process, filter, has_counters, least_ns, open_until, tallies }
    }

    #[inline(always)]
    fn takes(&self, end: Ticks, duration_ns: u64) -> bool {
        !IS_FILTERED || self.filter.takes_whole(self.process.time_ns(end), duration_ns)
    }

    /// Notes what the filter does not take, if that is for its duration and not for its `end`.
    fn leave_out(&mut self, function: usize, end: Ticks, calls: u64, own: Ticks) {
        if self.filter.window_ns.contains(&self.process.time_ns(end)) {
            self.tallies.of(function).left_out_calls += calls;
            self.tallies.left_out_own.0 = self.tallies.left_out_own.0.saturating_add(own.0);
        }
    }

    #[cold]
    fn add_unfinished(&mut self, symbol: &Symbol, fate: Fate, Range { start, end }: Range<Ticks>) {
        let is_counted = !symbol.is_async && !matches!(fate, Fate::Interrupted | Fate::Unknown);
        if is_counted && self.takes(end, self.process.rate.ns(end.since(start))) {
            self.tallies.of(symbol.function).unfinished += 1;
        }
    }
}

impl<const IS_FILTERED: bool> Visitor for Counter<'_, IS_FILTERED> {
    type Mark = u64;

    #[inline(always)]
    fn enter(&mut self, entry: &Entry, _: Option<u64>) -> u64 {
        self.tallies.of(entry.symbol.function).replayed_total
    }

    #[inline(always)]
    fn leave(&mut self, call: &Call, total_before: u64) {
        let Symbol { function, is_async, .. } = *call.symbol;
        let is_counted = call.is_counted && self.has_counters;
        // If the trace is cut off, the checkpoint has counted callees of a call that was open then.
        // They are not all stored, so its own time is unknown.
        if call.fate != Fate::Finished || (!is_counted && Some(call.start) <= self.open_until) {
            return self.add_unfinished(call.symbol, call.fate, call.start..call.end);
        }
        let (is_long, ns) = (
            call.duration() >= self.process.described.min_duration,
            self.process.rate.ns(call.duration()),
        );
        if !self.takes(call.end, ns) {
            return self.leave_out(function, call.end, u64::from(!is_async), call.own);
        }
        let tally = self.tallies.of(function);
        tally.guessed += u64::from(call.is_guessed);
        if is_long && !is_async {
            tally.sample(ns, self.least_ns);
        }
        // As in the recorder, a call's time replaces that of the recursive calls inside it.
        let total = total_before.saturating_add(call.end.since(call.seen_from).0);
        let added =
            Ticks(total.saturating_sub(std::mem::replace(&mut tally.replayed_total, total)));
        if !is_counted {
            *if is_async { &mut tally.polls } else { &mut tally.calls } +=
                one(is_long, added, call.own);
        }
    }

    fn unlisted_at_end(&mut self, calls: u32) {
        self.tallies.of(Names::OUTER).unfinished += u64::from(if IS_FILTERED { 0 } else { calls });
    }

    fn future_ended(&mut self, life: &Life) {
        let wall = life.end.since(life.id.born);
        let (is_long, ns) =
            (wall >= self.process.described.min_duration, self.process.rate.ns(wall));
        if !self.takes(life.end, ns) {
            return self.leave_out(life.symbol.function, life.end, 1, Ticks(0));
        }
        let tally = self.tallies.of(life.symbol.function);
        if is_long {
            tally.sample(ns, self.least_ns);
        }
        if !(life.is_counted && self.has_counters) {
            tally.ended += one(is_long, wall, Ticks(0));
            tally.begun += u64::from(life.id.born > self.process.status.anchor.ticks);
            tally.cancelled += u64::from(life.is_cancelled);
        }
    }
}

/// The same for calls that have all been counted, of which only the durations are needed.
struct Sampler<'a>(Counter<'a, false>);

impl Visitor for Sampler<'_> {
    type Mark = ();
    const WANTS_OWN_TIME: bool = false;

    #[inline(always)]
    fn enter(&mut self, _: &Entry, _: Option<()>) {}

    #[inline(always)]
    fn leave(&mut self, call: &Call, (): ()) {
        let Counter { process, least_ns, ref mut tallies, .. } = self.0;
        if call.is_guessed {
            tallies.of(call.symbol.function).guessed += 1;
        }
        if call.fate != Fate::Finished {
            self.0.add_unfinished(call.symbol, call.fate, call.start..call.end);
        } else if call.duration() >= process.described.min_duration && !call.symbol.is_async {
            tallies.of(call.symbol.function).sample(process.rate.ns(call.duration()), least_ns);
        }
    }

    fn unlisted_at_end(&mut self, calls: u32) {
        self.0.unlisted_at_end(calls);
    }

    fn future_ended(&mut self, life: &Life) {
        self.0.future_ended(life);
    }
}

fn add_counts(
    tallies: &mut Tallies,
    names: &Names,
    process: &Process,
    (id, counts): (u32, Counts),
) {
    let owner = |offset| {
        let id = id.checked_sub(offset).filter(|&id| process.ids.contains(id))?;
        Some(names.symbol(process, id)).filter(|it| it.is_async).map(|it| it.function)
    };
    let symbol = names.symbol(process, id);
    if let Some(function) = owner(ENDED) {
        tallies.of(function).ended += counts;
    } else if let Some(function) = owner(FATES) {
        let tally = tallies.of(function);
        tally.begun = tally.begun.saturating_add(counts.short);
        tally.cancelled = tally.cancelled.saturating_add(counts.long);
    } else if !process.ids.contains(id) {
        // Its name was in a damaged block, so these may not be counts of calls at all.
    } else if symbol.is_async {
        tallies.of(symbol.function).polls += counts;
    } else {
        tallies.of(symbol.function).calls += counts;
    }
}

fn tally_process<const IS_FILTERED: bool>(
    trace: &Trace,
    pass: &Pass,
    part: &Part,
    least_ns: u64,
) -> Result<Tallies, Error> {
    let (process, filter) = (part.process, &trace.filter);
    let least_ns = if process.described.min_duration_ns < least_ns { least_ns } else { 0 };
    let visit = |tallies: &mut Tallies, span: Span| {
        let (thread, is_last) = (span.thread, span.is_last());
        let has_counters = !IS_FILTERED && part.has_counters(thread);
        let checkpoint = thread.checkpoint.as_ref().filter(|_| has_counters);
        let open_until = checkpoint.map(LastCheckpoint::last_entry);
        let mut counter =
            Counter::<IS_FILTERED> { process, filter, has_counters, least_ns, open_until, tallies };
        let end = if has_counters && span.is_counted(process) {
            pass.every_call(process, span, &mut Sampler(counter.unfiltered()))?
        } else {
            pass.every_call(process, span, &mut counter)?
        };
        tallies.end_ns = tallies.end_ns.max(process.time_ns(end));
        for &counts in checkpoint.iter().filter(|_| is_last).flat_map(|it| &it.state.counts) {
            add_counts(tallies, trace.names(), process, counts);
        }
        Ok(())
    };
    // Of a call that has been counted only the duration is needed, which any span can tell.
    let may_start = |thread: &_, block: &_| {
        !IS_FILTERED && part.has_counters(thread) && process.has_counted(thread, block)
    };
    let mut tallies = Pass::sum_spans(part, may_start, Tallies::default, visit, Tallies::merge)?;
    let skipped_midway = process.skipped.iter().filter(|it| it.is_midway).map(|it| &it.id);
    for &id in process.partial.keys().chain(skipped_midway) {
        tallies.of(trace.names().symbol(process, id).function).is_partial = true;
    }
    // A filter by time goes by stored calls alone, whose time has been counted once already.
    if !IS_FILTERED && trace.names().has_merged_functions() {
        for (function, overlap) in overlaps(pass, part)? {
            tallies.of(function).take_out(overlap);
        }
    }
    for tally in tallies.by_function.iter_mut().flatten() {
        tally.uncertain_total.0 = process.rate.ns(tally.uncertain_total);
        for counts in [&mut tally.calls, &mut tally.polls, &mut tally.ended] {
            (counts.total.0, counts.own.0) =
                (process.rate.ns(counts.total), process.rate.ns(counts.own));
        }
    }
    tallies.left_out_own.0 = process.rate.ns(tallies.left_out_own);
    Ok(tallies)
}

/// The tallies of the functions that `trace` takes.
pub fn tally(trace: &Trace) -> Result<Tallies, Error> {
    let (pass, least_ns) = (Pass::over(trace), trace.min_duration_ns());
    let tally =
        if trace.filter.is_by_time() { tally_process::<true> } else { tally_process::<false> };
    let each = trace.parts().into_par_iter().map(|part| tally(trace, &pass, &part, least_ns));
    let mut tallies = each.try_reduce(Tallies::default, |a, b| Ok(a.merge(b)))?;
    for (function, tally) in tallies.by_function.iter_mut().enumerate() {
        if function == Names::UNKNOWN {
            *tally = None;
        } else if let Some(left_out) = tally.take_if(|_| !trace.filter.takes_function(function)) {
            let own = left_out.calls.own.0.saturating_add(left_out.polls.own.0);
            tallies.left_out_own.0 = tallies.left_out_own.0.saturating_add(own);
        }
    }
    Ok(tallies)
}
