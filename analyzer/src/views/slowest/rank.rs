//! Which calls were slowest.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use luge_format::Ticks;
use luge_format::record::{FutureId, Outcome};
use rustc_hash::FxHashSet;

use super::Condition;
use crate::replay::{Call, EndedFuture, Ending, Entry, Pass, Visitor};
use crate::trace::{CallFilter, Process, SelectedProcess, Symbol};
use crate::{Clock, Error, Trace};

/// Tells a call, or a future, from all others of its process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Identity {
    Call { thread: u32, entry: u64 },
    Future(FutureId),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct RankedCall {
    /// The call's time by the trace's clock.
    pub rank_ns: u64,
    pub duration_ns: u64,
    pub start: Reverse<Ticks>,
    pub end: Ticks,
    /// The index of the call's process among the selected ones.
    pub process: usize,
    pub identity: Identity,
    pub function: usize,
    pub is_cancelled: bool,
    /// Whether this is one poll of async code.
    pub is_poll: bool,
}

/// The slowest calls so far, with the least of them on top.
type Slowest = BinaryHeap<Reverse<RankedCall>>;

/// What is being looked for.
pub struct Search<'a> {
    pub is_wanted: &'a [bool],
    pub conditions: &'a [Condition],
    pub count: usize,
    /// Whether single polls are ranked, and not whole calls and futures.
    pub is_of_polls: bool,
    /// Whether each function gets `count` calls of its own.
    pub is_per_function: bool,
    /// If this is given, only a call that began then is taken.
    pub start_ns: Option<u64>,
}

impl<'a> Search<'a> {
    /// A search for the `count` slowest calls and futures among the wanted functions.
    pub fn new(is_wanted: &'a [bool], count: usize) -> Self {
        Self {
            is_wanted,
            conditions: &[],
            count,
            is_of_polls: false,
            is_per_function: false,
            start_ns: None,
        }
    }

    /// Whether the conditions on the arguments, or else those on the results, hold for `call`.
    fn holds(&self, call: &Call, of_arguments: bool) -> bool {
        let mut these =
            self.conditions.iter().filter(|it| it.is_of_argument(call.symbol) == of_arguments);
        these.all(|condition| condition.holds_for(call))
    }
}

/// Finds the futures whose first poll had the right arguments and did not end them. They may end
/// on any thread.
struct FutureFinder<'a> {
    search: &'a Search<'a>,
    matching_futures: FxHashSet<FutureId>,
}

impl Visitor for FutureFinder<'_> {
    type CallState = ();
    const WANTS_VALUES: bool = true;

    fn enter(&mut self, _: &Entry, _: Option<()>) {}

    fn leave(&mut self, call: &Call, (): ()) {
        if let Some((future, Outcome::Pending)) = call.poll
            && self.search.is_wanted[call.symbol.function]
            && call.values(false).next().is_some()
            && self.search.holds(call, true)
        {
            self.matching_futures.insert(future);
        }
    }
}

struct Ranking<'a, const HAS_CONDITIONS: bool> {
    search: &'a Search<'a>,
    filter: &'a CallFilter,
    matching_futures: &'a FxHashSet<FutureId>,
    slowest: &'a mut [Slowest],
    process: &'a Process,
    process_index: usize,
    thread: u32,
    /// Whether the arguments and the results of the last poll were right.
    of_last_poll: [bool; 2],
    /// How long the thread has waited so far, if calls are ranked by processor time.
    waited: u64,
}

impl<const HAS_CONDITIONS: bool> Ranking<'_, HAS_CONDITIONS> {
    #[inline]
    fn offer(
        &mut self,
        function: usize,
        identity: Identity,
        time: Range<Ticks>,
        waited: Ticks,
        is_cancelled: bool,
    ) {
        let (duration_ns, end) = (self.process.rate.ns(time.end.since(time.start)), time.end);
        let rank_ns = duration_ns.saturating_sub(self.process.rate.ns(waited));
        let slowest = &mut self.slowest[if self.search.is_per_function { function } else { 0 }];
        let is_full = slowest.len() >= self.search.count;
        if (!is_full || slowest.peek().is_some_and(|least| least.0.rank_ns < rank_ns))
            && self.filter.takes_whole(self.process.time_ns(end), duration_ns)
            && self.search.start_ns.is_none_or(|it| it == self.process.time_ns(time.start))
        {
            let (start, process) = (Reverse(time.start), self.process_index);
            let call = RankedCall {
                rank_ns,
                duration_ns,
                start,
                end,
                process,
                identity,
                function,
                is_cancelled,
                is_poll: self.search.is_of_polls,
            };
            slowest.push(Reverse(call));
            if is_full {
                slowest.pop();
            }
        }
    }
}

impl<const HAS_CONDITIONS: bool> Visitor for Ranking<'_, HAS_CONDITIONS> {
    /// How long the thread had waited before the call.
    type CallState = u64;
    const WANTS_VALUES: bool = HAS_CONDITIONS;
    const WANTS_SELF_TIME: bool = false;

    fn enter(&mut self, _: &Entry, _: Option<u64>) -> u64 {
        self.waited
    }

    fn wait(&mut self, _: u64, stretch: Range<Ticks>) {
        if self.filter.clock == Some(Clock::Cpu) {
            self.waited = self.waited.saturating_add(stretch.end.since(stretch.start).0);
        }
    }

    #[inline]
    fn leave(&mut self, call: &Call, waited_before: u64) {
        let Symbol { function, is_async, counts_polls, .. } = *call.symbol;
        if !self.search.is_wanted[function] || call.ending != Ending::Finished {
            return;
        }
        self.of_last_poll = [true, false].map(|it| !HAS_CONDITIONS || self.search.holds(call, it));
        let is_ranked = if self.search.is_of_polls { is_async || counts_polls } else { !is_async };
        if is_ranked && self.of_last_poll == [true; 2] {
            let identity = Identity::Call { thread: self.thread, entry: call.number };
            self.offer(
                function,
                identity,
                call.start..call.end,
                Ticks(self.waited - waited_before),
                false,
            );
        }
    }

    fn future_ended(&mut self, future: &EndedFuture) {
        let is_untested =
            |it| self.search.conditions.iter().all(|c| c.is_of_argument(future.symbol) != it);
        let is_after_last_poll = future.is_cancelled || future.symbol.is_span();
        let [arguments, results] =
            if is_after_last_poll { [true, false].map(is_untested) } else { self.of_last_poll };
        if self.search.is_wanted[future.symbol.function]
            && !self.search.is_of_polls
            && results
            && (arguments || self.matching_futures.contains(&future.id))
        {
            let (identity, time) = (Identity::Future(future.id), future.id.born..future.end);
            self.offer(future.symbol.function, identity, time, Ticks(0), future.is_cancelled);
        }
    }
}

fn rank_process<const HAS_CONDITIONS: bool>(
    trace: &Trace,
    pass: &Pass,
    search: &Search,
    (index, SelectedProcess { process, threads }): (usize, &SelectedProcess),
    slowest: &mut [Slowest],
) -> Result<(), Error> {
    let mut finder = FutureFinder { search, matching_futures: FxHashSet::default() };
    if HAS_CONDITIONS
        && trace.names().symbols().iter().any(|it| it.is_async && search.is_wanted[it.function])
    {
        for thread in &process.threads {
            pass.every_call(process, thread, &mut finder)?;
        }
    }
    for &thread in threads {
        let mut ranking = Ranking::<HAS_CONDITIONS> {
            search,
            filter: &trace.filter,
            matching_futures: &finder.matching_futures,
            slowest,
            process,
            process_index: index,
            thread: thread.number,
            of_last_poll: [false; 2],
            waited: 0,
        };
        pass.every_call(process, thread, &mut ranking)?;
    }
    Ok(())
}

/// The slowest finished calls, slowest first.
pub fn rank(trace: &Trace, search: &Search) -> Result<Vec<RankedCall>, Error> {
    let lists = if search.is_per_function { search.is_wanted.len() } else { 1 };
    let (pass, mut slowest) =
        (Pass::over(trace), Vec::from_iter((0..lists).map(|_| Slowest::new())));
    let rank =
        if search.conditions.is_empty() { rank_process::<false> } else { rank_process::<true> };
    for selected in trace.processes().iter().enumerate() {
        rank(trace, &pass, search, selected, &mut slowest)?;
    }
    let all = Slowest::from_iter(slowest.into_iter().flatten());
    Ok(all.into_sorted_vec().into_iter().map(|Reverse(it)| it).collect())
}
