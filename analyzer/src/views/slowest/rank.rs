//! Which calls were slowest.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use luge_format::Ticks;
use luge_format::record::{FutureId, Outcome};
use rustc_hash::FxHashSet;

use super::Condition;
use crate::replay::{Call, Entry, Fate, Life, Pass, Visitor};
use crate::trace::{CallFilter, Part, Process, Symbol};
use crate::{Error, Trace};

/// Tells a call, or a future, from all others of its process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Identity {
    /// The numbers of its thread and its entry.
    Call(u32, u64),
    Future(FutureId),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate {
    pub duration_ns: u64,
    pub start: Reverse<Ticks>,
    pub end: Ticks,
    /// Its place among the trace's parts.
    pub process: usize,
    pub identity: Identity,
    pub function: usize,
    pub is_cancelled: bool,
}

/// What is being looked for.
pub struct Search<'a> {
    pub is_wanted: &'a [bool],
    pub conditions: &'a [Condition],
    pub count: usize,
}

impl Search<'_> {
    /// Whether the conditions on its arguments, or on its results, hold for `call`.
    fn holds(&self, call: &Call, of_arguments: bool) -> bool {
        let mut these =
            self.conditions.iter().filter(|it| it.is_of_argument(call.symbol) == of_arguments);
        these.all(|condition| condition.holds_for(call))
    }
}

/// Finds the futures whose first poll had the right arguments and did not end them. They may end
/// on any thread.
struct Picker<'a>(&'a Search<'a>, FxHashSet<FutureId>);

impl Visitor for Picker<'_> {
    type Mark = ();
    const WANTS_VALUES: bool = true;

    fn enter(&mut self, _: &Entry, _: Option<()>) {}

    fn leave(&mut self, call: &Call, (): ()) {
        if let Some((future, Outcome::Pending)) = call.poll
            && self.0.is_wanted[call.symbol.function]
            && call.values(false).next().is_some()
            && self.0.holds(call, true)
        {
            self.1.insert(future);
        }
    }
}

struct Ranking<'a, const HAS_CONDITIONS: bool> {
    search: &'a Search<'a>,
    filter: &'a CallFilter,
    picked: &'a FxHashSet<FutureId>,
    slowest: &'a mut BinaryHeap<Reverse<Candidate>>,
    process: (usize, &'a Process),
    thread: u32,
    /// Whether the arguments and the results of the last poll were right.
    of_last_poll: [bool; 2],
}

impl<const HAS_CONDITIONS: bool> Ranking<'_, HAS_CONDITIONS> {
    #[inline]
    fn offer(
        &mut self,
        function: usize,
        identity: Identity,
        start: Ticks,
        end: Ticks,
        is_cancelled: bool,
    ) {
        let (process, duration_ns) = (self.process.0, self.process.1.rate.ns(end.since(start)));
        let is_full = self.slowest.len() >= self.search.count;
        if (!is_full || self.slowest.peek().is_some_and(|least| least.0.duration_ns < duration_ns))
            && self.filter.takes_whole(self.process.1.time_ns(end), duration_ns)
        {
            let start = Reverse(start);
            self.slowest.push(Reverse(Candidate {
                duration_ns,
                start,
                end,
                process,
                identity,
                function,
                is_cancelled,
            }));
            if is_full {
                self.slowest.pop();
            }
        }
    }
}

impl<const HAS_CONDITIONS: bool> Visitor for Ranking<'_, HAS_CONDITIONS> {
    type Mark = ();
    const WANTS_VALUES: bool = HAS_CONDITIONS;

    fn enter(&mut self, _: &Entry, _: Option<()>) {}

    #[inline]
    fn leave(&mut self, call: &Call, (): ()) {
        let Symbol { function, is_async, .. } = *call.symbol;
        if !self.search.is_wanted[function] || call.fate != Fate::Finished {
            return;
        }
        self.of_last_poll = [true, false].map(|it| !HAS_CONDITIONS || self.search.holds(call, it));
        if !is_async && self.of_last_poll == [true; 2] {
            self.offer(
                function,
                Identity::Call(self.thread, call.number),
                call.start,
                call.end,
                false,
            );
        }
    }

    fn future_ended(&mut self, life: &Life) {
        let is_untested =
            |it| self.search.conditions.iter().all(|c| c.is_of_argument(life.symbol) != it);
        let [arguments, results] =
            if life.is_cancelled { [true, false].map(is_untested) } else { self.of_last_poll };
        if self.search.is_wanted[life.symbol.function]
            && results
            && (arguments || self.picked.contains(&life.id))
        {
            self.offer(
                life.symbol.function,
                Identity::Future(life.id),
                life.id.born,
                life.end,
                life.is_cancelled,
            );
        }
    }
}

fn rank_process<const HAS_CONDITIONS: bool>(
    trace: &Trace,
    pass: &Pass,
    search: &Search,
    (place, Part { process, threads }): (usize, &Part),
    slowest: &mut BinaryHeap<Reverse<Candidate>>,
) -> Result<(), Error> {
    let mut picker = Picker(search, FxHashSet::default());
    if HAS_CONDITIONS
        && trace.names().symbols().iter().any(|it| it.is_async && search.is_wanted[it.function])
    {
        process
            .threads
            .iter()
            .try_for_each(|thread| pass.every_call(process, thread, &mut picker).map(drop))?;
    }
    for &thread in threads {
        let mut ranking = Ranking::<HAS_CONDITIONS> {
            search,
            filter: &trace.filter,
            picked: &picker.1,
            slowest,
            process: (place, process),
            thread: thread.number,
            of_last_poll: [false; 2],
        };
        pass.every_call(process, thread, &mut ranking)?;
    }
    Ok(())
}

/// The slowest finished calls, slowest first.
pub fn rank(trace: &Trace, search: &Search) -> Result<Vec<Candidate>, Error> {
    let (pass, mut slowest) = (Pass::over(trace), BinaryHeap::new());
    let rank =
        if search.conditions.is_empty() { rank_process::<false> } else { rank_process::<true> };
    trace
        .parts()
        .iter()
        .enumerate()
        .try_for_each(|part| rank(trace, &pass, search, part, &mut slowest))?;
    Ok(slowest.into_sorted_vec().into_iter().map(|Reverse(it)| it).collect())
}
