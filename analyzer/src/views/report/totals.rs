//! Adds up a trace by function: counts from checkpoints, times from trees, and durations from stored calls.
//! Where there are no trees, checkpoints or stored calls give the times too.

use std::ops::Range;

use luge_format::Ticks;
use luge_format::checkpoint::{Counts, ENDED, FATES};
use luge_format::record::{Record, Records};
use rayon::prelude::*;

use super::durations::Durations;
use super::from_tree::{self, InTree};
use super::overlap::{Overlap, overlaps};
use crate::cursor::RecordCursor;
use crate::profile::{Span, Times, cost_of_calls};
use crate::replay::{Call, Chunk, EndedFuture, Ending, Entry, Pass, Visitor};
use crate::trace::{CallFilter, Names, Process, SelectedProcess, Symbol};
use crate::views::tree::{Coverage, Nodes};
use crate::{Error, Trace};

/// One function's figures. Within a process, the times of its [`Counts`] are ticks. In a sum of
/// processes, each tick is a nanosecond.
#[derive(Clone, Default)]
pub struct FunctionTotals {
    /// Timed calls of a plain function.
    pub calls: Counts,
    /// Its calls that were counted without the clock.
    pub counted_calls: u64,
    /// The time in the function, and the part of that outside its callees. They are set once a process has
    /// been added up.
    pub total: Times,
    pub own: Times,
    /// What the times of the stored calls in `calls` and `polls` hold besides the program's work.
    idle_total: Idle,
    idle_own: Idle,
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
    /// Short calls that are stored all the same, as an import's are.
    pub short_stored: u64,
    /// The durations of the stored calls that are not short.
    pub durations: Durations,
    /// How much more than its total the time in a merged function may be.
    pub uncertain_total: Ticks,
    /// The total that the recorder would have, going by stored calls alone.
    replayed: Replayed,
}

/// The time in some stored calls that was not the program's work.
#[derive(Clone, Copy, Default)]
struct Idle {
    waited: u64,
    overhead: u64,
}

impl Idle {
    fn combine(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            waited: combine(self.waited, other.waited),
            overhead: combine(self.overhead, other.overhead),
        }
    }

    /// What is left of the `wall` time that holds this.
    fn taken_from(self, wall: u64) -> Times {
        let mut times = Times::measured(wall, self.waited);
        times.remove_cost(self.overhead);
        times
    }
}

#[derive(Clone, Copy, Default)]
struct Replayed {
    total: u64,
    idle: Idle,
}

/// What has happened inside a stored call that is open.
#[derive(Clone, Copy, Default)]
struct Inside {
    own: Idle,
    in_callees: Idle,
}

/// A [`FunctionTotals`] for each function that has one, and the last moment seen, since the trace began.
#[derive(Default)]
pub struct Totals {
    pub by_function: Vec<Option<Box<FunctionTotals>>>,
    pub end_ns: u64,
    /// The own time of the calls in the window that the filter leaves out. As in a [`FunctionTotals`], it is in
    /// ticks within a process.
    pub left_out_self_time: Times,
    /// What the trees that were used cover.
    pub coverage: Coverage,
    /// Whether some process has no trees for the window, so that its times are of finished calls alone.
    pub lacks_trees: bool,
}

impl FunctionTotals {
    #[inline]
    fn add_duration(&mut self, ns: u64, least_ns: u64) {
        if ns < least_ns { self.short_elsewhere += 1 } else { self.durations.add(ns) }
    }

    /// Leaves the least total that the instances of a merged function can have had.
    fn subtract_overlap(&mut self, Overlap { least, most }: Overlap) {
        let from_calls = most.min(self.calls.total);
        self.calls.total = self.calls.total.since(from_calls);
        self.polls.total = self.polls.total.since(most.since(from_calls));
        self.uncertain_total.0 = self.uncertain_total.0.saturating_add(most.since(least).0);
    }

    /// Takes the times from `part` of a tree. For a `window`, which no checkpoint has counted, the calls too.
    fn take_from_tree(&mut self, part: InTree, is_window: bool, is_async: bool) {
        (self.total, self.own, self.counted_calls) = (part.total, part.own, part.counted_calls);
        if is_window {
            let timed = part.calls.saturating_sub(part.counted_calls);
            let counts = if is_async { &mut self.polls } else { &mut self.calls };
            counts.long = counts.long.min(timed);
            self.unfinished = self.unfinished.min(timed - counts.long);
            counts.short = timed - counts.long - self.unfinished;
        }
    }

    fn merge(&mut self, other: &Self) {
        self.uncertain_total.0 = self.uncertain_total.0.saturating_add(other.uncertain_total.0);
        self.calls += other.calls;
        self.counted_calls = self.counted_calls.saturating_add(other.counted_calls);
        self.total += other.total;
        self.own += other.own;
        self.idle_total = self.idle_total.combine(other.idle_total, u64::saturating_add);
        self.idle_own = self.idle_own.combine(other.idle_own, u64::saturating_add);
        self.polls += other.polls;
        self.ended += other.ended;
        self.unfinished = self.unfinished.saturating_add(other.unfinished);
        self.guessed += other.guessed;
        self.left_out_calls += other.left_out_calls;
        self.begun = self.begun.saturating_add(other.begun);
        self.cancelled = self.cancelled.saturating_add(other.cancelled);
        self.short_elsewhere += other.short_elsewhere;
        self.short_stored += other.short_stored;
        self.is_partial |= other.is_partial;
        self.durations.merge(&other.durations);
    }
}

impl Totals {
    #[inline(always)]
    fn of(&mut self, function: usize) -> &mut FunctionTotals {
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

    fn merge(mut self, mut other: Self) -> Self {
        if self.by_function.is_empty() {
            std::mem::swap(&mut self, &mut other);
        }
        self.end_ns = self.end_ns.max(other.end_ns);
        self.left_out_self_time += other.left_out_self_time;
        self.coverage.merge(other.coverage);
        self.lacks_trees |= other.lacks_trees;
        for (function, sums) in other.by_function.iter().enumerate() {
            sums.iter().for_each(|sums| self.of(function).merge(sums));
        }
        self
    }
}

struct CallCounter<'a, const IS_FILTERED: bool> {
    process: &'a Process,
    filter: &'a CallFilter,
    /// Whether the window takes the calls that began in it, as a tree does, and not those that ended in it.
    is_by_start: bool,
    /// Whether this thread's checkpoint, or that of the threads that ended, is added in.
    has_counters: bool,
    /// The greatest minimum duration of the trace, if this process's is less.
    least_ns: u64,
    /// The start of the last call that was open at this thread's checkpoint.
    open_until: Option<Ticks>,
    all_totals: &'a mut Totals,
    open: Vec<Inside>,
}

fn one_call(is_long: bool, total: Ticks, own: Ticks) -> Counts {
    Counts { short: (!is_long).into(), long: is_long.into(), total, own }
}

impl<'a, const IS_FILTERED: bool> CallCounter<'a, IS_FILTERED> {
    fn unfiltered(self) -> CallCounter<'a, false> {
        CallCounter {
            process: self.process,
            filter: self.filter,
            is_by_start: self.is_by_start,
            has_counters: self.has_counters,
            least_ns: self.least_ns,
            open_until: self.open_until,
            all_totals: self.all_totals,
            open: self.open,
        }
    }

    #[inline(always)]
    fn takes(&self, time: Ticks, duration_ns: u64) -> bool {
        !IS_FILTERED || self.filter.takes_whole(self.process.time_ns(time), duration_ns)
    }

    #[inline(always)]
    fn takes_call(&self, call: Range<Ticks>, duration_ns: u64) -> bool {
        self.takes(if self.is_by_start { call.start } else { call.end }, duration_ns)
    }

    /// Notes what the filter does not take, if that is for its duration and not for its `end`.
    #[inline(always)]
    fn leave_out(&mut self, function: usize, end: Ticks, calls: u64, own: Times) {
        if self.filter.window_ns.contains(&self.process.time_ns(end)) {
            self.all_totals.of(function).left_out_calls += calls;
            self.all_totals.left_out_self_time += own;
        }
    }

    /// Ends the innermost call. Returns what its self time and its whole time hold besides the program's work.
    #[inline(always)]
    fn close(&mut self) -> [Idle; 2] {
        let Inside { mut own, in_callees } = self.open.pop().unwrap_or_default();
        let calibration = self.process.calibration;
        own.overhead = own.overhead.saturating_add(cost_of_calls(1, calibration.timed_inside));
        let whole = own.combine(in_callees, u64::saturating_add);
        if let Some(caller) = self.open.last_mut() {
            let outside = cost_of_calls(1, calibration.timed_outside);
            caller.own.overhead = caller.own.overhead.saturating_add(outside);
            caller.in_callees = caller.in_callees.combine(whole, u64::saturating_add);
        }
        [own, whole]
    }

    #[cold]
    fn add_unfinished(
        &mut self,
        symbol: &Symbol,
        ending: Ending,
        Range { start, end }: Range<Ticks>,
    ) {
        let is_counted =
            !symbol.is_async && !matches!(ending, Ending::Interrupted | Ending::Unknown);
        if is_counted && self.takes_call(start..end, self.process.rate.ns(end.since(start))) {
            self.all_totals.of(symbol.function).unfinished += 1;
        }
    }
}

impl<const IS_FILTERED: bool> Visitor for CallCounter<'_, IS_FILTERED> {
    type CallState = Replayed;

    #[inline(always)]
    fn enter(&mut self, entry: &Entry, _: Option<Replayed>) -> Replayed {
        self.open.push(Inside::default());
        self.all_totals.of(entry.symbol.function).replayed
    }

    fn wait(&mut self, _: Replayed, stretch: Range<Ticks>) {
        if let Some(Inside { own, .. }) = self.open.last_mut() {
            own.waited = own.waited.saturating_add(stretch.end.since(stretch.start).0);
        }
    }

    #[inline(always)]
    fn leave(&mut self, call: &Call, before: Replayed) {
        let (Symbol { function, is_async, .. }, [idle_own, idle]) = (call.symbol, self.close());
        let (function, is_async) = (*function, *is_async);
        let is_counted = call.is_counted && self.has_counters;
        // If the trace is cut off, the checkpoint has counted callees of a call that was open then.
        // Not all of those callees are stored, so its self time is unknown.
        if call.ending != Ending::Finished || (!is_counted && Some(call.start) <= self.open_until) {
            return self.add_unfinished(call.symbol, call.ending, call.start..call.end);
        }
        let is_long = call.duration() >= self.process.described.min_duration;
        let ns = self.process.rate.ns(call.duration());
        if !self.takes_call(call.start..call.end, ns) {
            let own = idle_own.taken_from(call.self_time.0);
            return self.leave_out(function, call.end, u64::from(!is_async), own);
        }
        let sums = self.all_totals.of(function);
        sums.guessed += u64::from(call.is_guessed);
        if !is_async && !call.is_late {
            if is_long { sums.add_duration(ns, self.least_ns) } else { sums.short_stored += 1 }
        }
        // As in the recorder, a call's time replaces that of the recursive calls inside it.
        let after = Replayed {
            total: before.total.saturating_add(call.end.since(call.seen_from).0),
            idle: before.idle.combine(idle, u64::saturating_add),
        };
        let earlier = std::mem::replace(&mut sums.replayed, after);
        if !is_counted {
            let counts = if is_async { &mut sums.polls } else { &mut sums.calls };
            *counts +=
                one_call(is_long, Ticks(after.total.saturating_sub(earlier.total)), call.self_time);
            let added = after.idle.combine(earlier.idle, u64::saturating_sub);
            sums.idle_total = sums.idle_total.combine(added, u64::saturating_add);
            sums.idle_own = sums.idle_own.combine(idle_own, u64::saturating_add);
        }
    }

    fn unlisted_at_end(&mut self, calls: u32) {
        self.all_totals.of(Names::OUTER).unfinished +=
            u64::from(if IS_FILTERED { 0 } else { calls });
    }

    fn future_ended(&mut self, future: &EndedFuture) {
        let wall = future.end.since(future.id.born);
        let (is_long, ns) =
            (wall >= self.process.described.min_duration, self.process.rate.ns(wall));
        if !self.takes(future.end, ns) {
            return self.leave_out(future.symbol.function, future.end, 1, Times::default());
        }
        let sums = self.all_totals.of(future.symbol.function);
        if is_long {
            sums.add_duration(ns, self.least_ns);
        }
        if !(future.is_counted && self.has_counters) {
            sums.ended += one_call(is_long, wall, Ticks(0));
            sums.begun += u64::from(future.id.born > self.process.status.anchor.ticks);
            sums.cancelled += u64::from(future.is_cancelled);
        }
    }
}

/// Collects only the durations of calls, where a checkpoint has counted them all.
struct DurationCollector<'a>(CallCounter<'a, false>);

impl Visitor for DurationCollector<'_> {
    type CallState = ();
    const WANTS_SELF_TIME: bool = false;

    #[inline(always)]
    fn enter(&mut self, _: &Entry, _: Option<()>) {}

    #[inline(always)]
    fn leave(&mut self, call: &Call, (): ()) {
        let CallCounter { process, least_ns, ref mut all_totals, .. } = self.0;
        if call.is_guessed {
            all_totals.of(call.symbol.function).guessed += 1;
        }
        if call.ending != Ending::Finished {
            self.0.add_unfinished(call.symbol, call.ending, call.start..call.end);
        } else if !call.symbol.is_async && !call.is_late {
            let sums = all_totals.of(call.symbol.function);
            if call.duration() >= process.described.min_duration {
                sums.add_duration(process.rate.ns(call.duration()), least_ns);
            } else {
                sums.short_stored += 1;
            }
        }
    }

    fn unlisted_at_end(&mut self, calls: u32) {
        self.0.unlisted_at_end(calls);
    }

    fn future_ended(&mut self, future: &EndedFuture) {
        self.0.future_ended(future);
    }
}

fn add_counts(
    all_totals: &mut Totals,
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
        all_totals.of(function).ended += counts;
    } else if let Some(function) = owner(FATES) {
        let sums = all_totals.of(function);
        sums.begun = sums.begun.saturating_add(counts.short);
        sums.cancelled = sums.cancelled.saturating_add(counts.long);
    } else if !process.ids.contains(id) {
        // The id's name was in a damaged block, so these may not be counts of calls at all.
    } else if symbol.is_async {
        all_totals.of(symbol.function).polls += counts;
    } else {
        all_totals.of(symbol.function).calls += counts;
    }
}

fn add_up_process<const IS_FILTERED: bool>(
    trace: &Trace,
    pass: &Pass,
    selected: &SelectedProcess,
    least_ns: u64,
) -> Result<Totals, Error> {
    let (process, span) = (selected.process, Span::for_filter(selected, &trace.filter));
    let window_ns = span.filter(|_| IS_FILTERED).map(|span| span.in_ns(process));
    let filter = &CallFilter {
        window_ns: window_ns.unwrap_or(trace.filter.window_ns.clone()),
        ..trace.filter.clone()
    };
    let least_ns = if process.described.min_duration_ns < least_ns { least_ns } else { 0 };
    let visit = |all_totals: &mut Totals, chunk: Chunk| {
        let (thread, is_last) = (chunk.thread, chunk.is_last());
        let has_counters = !IS_FILTERED && selected.has_counters(thread);
        let checkpoint = thread.checkpoint.as_ref().filter(|_| has_counters);
        let open_until = checkpoint.map(|it| RecordCursor::after(it.time, &it.state.tail).now);
        let mut counter = CallCounter::<IS_FILTERED> {
            process,
            filter,
            is_by_start: span.is_some(),
            has_counters,
            least_ns,
            open_until,
            all_totals,
            open: Vec::new(),
        };
        let end = if has_counters && chunk.is_counted(process) {
            pass.every_call(process, chunk, &mut DurationCollector(counter.unfiltered()))?
        } else {
            pass.every_call(process, chunk, &mut counter)?
        };
        all_totals.end_ns = all_totals.end_ns.max(process.time_ns(end));
        for &counts in checkpoint.iter().filter(|_| is_last).flat_map(|it| &it.state.counts) {
            add_counts(all_totals, trace.names(), process, counts);
        }
        Ok(())
    };
    // A call that has been counted is needed only for its duration, which any chunk can tell.
    let may_start = |thread: &_, block: &_| {
        !IS_FILTERED && selected.has_counters(thread) && process.has_counted(thread, block)
    };
    let mut all_totals =
        Pass::sum_chunks(selected, may_start, Totals::default, visit, Totals::merge)?;
    let skipped_midway = process.skipped.iter().filter(|it| it.is_midway).map(|it| &it.id);
    for &id in process.partial.keys().chain(skipped_midway) {
        all_totals.of(trace.names().symbol(process, id).function).is_partial = true;
    }
    // A filter by time goes by stored calls alone, whose time has been counted once already.
    if !IS_FILTERED && span.is_none() && trace.names().has_merged_functions() {
        for (function, overlap) in overlaps(pass, selected)? {
            all_totals.of(function).subtract_overlap(overlap);
        }
    }
    for sums in all_totals.by_function.iter_mut().flatten() {
        sums.uncertain_total.0 = process.rate.ns(sums.uncertain_total);
        let mut measured = sums.calls;
        measured += sums.polls;
        sums.total =
            std::mem::take(&mut sums.idle_total).taken_from(measured.total.0).in_ns(process.rate);
        sums.own =
            std::mem::take(&mut sums.idle_own).taken_from(measured.own.0).in_ns(process.rate);
        for counts in [&mut sums.calls, &mut sums.ended] {
            counts.total.0 = process.rate.ns(counts.total);
        }
    }
    all_totals.left_out_self_time = all_totals.left_out_self_time.in_ns(process.rate);
    match span {
        Some(span) => add_trees(trace, selected, span, &mut all_totals)?,
        None => all_totals.lacks_trees = selected.threads.iter().any(|thread| thread.has_calls()),
    }
    Ok(all_totals)
}

/// Gives the functions of one process their times and their counted calls, from its trees of that `span`.
fn add_trees(
    trace: &Trace,
    selected: &SelectedProcess,
    span: Span,
    all_totals: &mut Totals,
) -> Result<(), Error> {
    // A function that is left out only loses its row.
    let trace = &trace.with_filter(CallFilter { functions: None, ..trace.filter.clone() });
    let (names, is_window) = (trace.names(), trace.filter.is_by_time());
    let nodes = Nodes::of_span(&Pass::silent(trace), selected, Some(span))?;
    let mut is_async = vec![false; names.functions.len()];
    names.symbols().iter().for_each(|symbol| is_async[symbol.function] |= symbol.is_async);
    for (function, part) in
        from_tree::by_function(&nodes, names.functions.len()).into_iter().enumerate()
    {
        let is_known = all_totals.by_function.get(function).is_some_and(Option::is_some);
        if is_known || part.calls > 0 || part.total.wall > 0 {
            all_totals.of(function).take_from_tree(part, is_window, is_async[function]);
        }
    }
    (all_totals.coverage, all_totals.left_out_self_time) = (nodes.coverage, Times::default());
    // A tree counts a call as it begins. A checkpoint has the counted calls that are open as late entries.
    let checkpoints = selected.threads.iter().filter_map(|thread| thread.checkpoint.as_ref());
    for checkpoint in checkpoints.filter(|_| !is_window) {
        let records = Records::new(&checkpoint.state.tail);
        for pair in records.clone().zip(records.skip(1)) {
            if let (Record::Enter { id, .. }, Record::Late) = pair {
                let sums = all_totals.of(names.symbol(selected.process, id).function);
                sums.counted_calls = sums.counted_calls.saturating_sub(1);
            }
        }
    }
    Ok(())
}

/// The totals of the functions that `trace` takes.
pub fn add_up(trace: &Trace) -> Result<Totals, Error> {
    let (pass, least_ns) = (Pass::over(trace), trace.min_duration_ns());
    let add_up =
        if trace.filter.is_by_time() { add_up_process::<true> } else { add_up_process::<false> };
    let each =
        trace.processes().into_par_iter().map(|selected| add_up(trace, &pass, &selected, least_ns));
    let mut all_totals = each.try_reduce(Totals::default, |a, b| Ok(a.merge(b)))?;
    for (function, sums) in all_totals.by_function.iter_mut().enumerate() {
        if function == Names::UNKNOWN {
            *sums = None;
        } else if let Some(left_out) = sums.take_if(|_| !trace.filter.takes_function(function)) {
            all_totals.left_out_self_time += left_out.own;
        }
    }
    Ok(all_totals)
}
