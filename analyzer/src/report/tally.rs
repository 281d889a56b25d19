//! Adds up a trace by function: counts from checkpoints, and the spread from stored calls.

use hdrhistogram::Histogram;
use luge_format::Ticks;
use luge_format::checkpoint::{Counts, ENDED, FATES};

use crate::replay::{Call, Fate, Life, Visitor, replay};
use crate::trace::{LastCheckpoint, Names, Process, Symbol};
use crate::{Error, Trace};

/// [`Counts`], with the times in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub short: u64,
    pub long: u64,
    pub total_ns: u64,
    pub self_ns: u64,
}

#[derive(Default)]
pub struct Tally {
    /// Calls of a plain function.
    pub calls: Sums,
    pub unfinished: u64,
    pub is_partial: bool,
    pub polls: Sums,
    pub ended: Sums,
    pub begun: u64,
    pub cancelled: u64,
    /// Calls that their own recording stored, and that another of the trace would call short.
    pub short_elsewhere: u64,
    pub spread: Option<Spread>,
}

/// The durations of the stored calls that are not short.
pub struct Spread {
    pub histogram: Histogram<u64>,
    pub min_ns: u64,
    pub max_ns: u64,
}

impl Sums {
    fn add(&mut self, counts: Counts, process: &Process) {
        self.short = self.short.saturating_add(counts.short);
        self.long = self.long.saturating_add(counts.long);
        self.total_ns = self.total_ns.saturating_add(process.rate.ns(counts.total));
        self.self_ns = self.self_ns.saturating_add(process.rate.ns(counts.own));
    }

    pub fn count(&self) -> u64 {
        self.short.saturating_add(self.long)
    }
}

impl Tally {
    #[inline]
    fn sample(&mut self, ns: u64, least_ns: u64) {
        if ns < least_ns {
            self.short_elsewhere += 1;
            return;
        }
        let spread = self.spread.get_or_insert_with(|| Spread {
            histogram: Histogram::new(2).expect("two digits is a valid precision"),
            min_ns: u64::MAX,
            max_ns: 0,
        });
        // It grows as needed, and refuses only durations of centuries.
        if spread.histogram.record(ns).is_err() {
            spread.histogram.saturating_record(ns);
        }
        (spread.min_ns, spread.max_ns) = (spread.min_ns.min(ns), spread.max_ns.max(ns));
    }
}

/// One function in one process, in ticks.
#[derive(Clone, Copy, Default)]
struct Running {
    calls: Counts,
    polls: Counts,
    ended: Counts,
    /// The total that the recorder would have, going by stored calls alone.
    replayed_total: u64,
}

struct Counter<'a> {
    process: &'a Process,
    /// The greatest minimum duration of the trace, if this process's is less.
    least_ns: u64,
    /// The start of the last call that was open at this thread's checkpoint.
    open_until: Ticks,
    tallies: &'a mut [Tally],
    running: Vec<Running>,
}

fn one(is_long: bool, total: Ticks, own: Ticks) -> Counts {
    Counts { short: (!is_long).into(), long: is_long.into(), total, own }
}

impl Visitor for Counter<'_> {
    type Mark = u64;

    #[inline]
    fn enter(&mut self, symbol: &Symbol, _: Ticks, _: Option<u64>) -> u64 {
        self.running[symbol.function].replayed_total
    }

    #[inline]
    fn leave(&mut self, call: &Call, total_before: u64) {
        let Symbol { function, is_async, .. } = *call.symbol;
        let (tally, running) = (&mut self.tallies[function], &mut self.running[function]);
        if function == Names::UNKNOWN {
            return;
        }
        if call.fate != Fate::Finished {
            tally.unfinished += u64::from(call.fate == Fate::Unfinished && !is_async);
            return;
        }
        // The trace is cut off. The checkpoint has counted callees of this call that are not
        // stored, so its own time is unknown.
        if !call.is_counted && call.start <= self.open_until {
            tally.unfinished += u64::from(!is_async);
            return;
        }
        let is_long = call.duration() >= self.process.described.min_duration;
        if is_long && !is_async {
            tally.sample(self.process.rate.ns(call.duration()), self.least_ns);
        }
        // As in the recorder, a call's time replaces that of the recursive calls inside it.
        let total = total_before.saturating_add(call.duration().0);
        let added =
            Ticks(total.saturating_sub(std::mem::replace(&mut running.replayed_total, total)));
        if !call.is_counted {
            *if is_async { &mut running.polls } else { &mut running.calls } +=
                one(is_long, added, call.own);
        }
    }

    fn unlisted_at_end(&mut self, calls: u32) {
        self.tallies[Names::OUTER].unfinished += u64::from(calls);
    }

    fn future_ended(&mut self, life: &Life) {
        let (function, wall) = (life.symbol.function, life.end.since(life.id.born));
        let is_long = wall >= self.process.described.min_duration;
        if is_long {
            self.tallies[function].sample(self.process.rate.ns(wall), self.least_ns);
        }
        if !life.is_counted && function != Names::UNKNOWN {
            self.running[function].ended += one(is_long, wall, Ticks(0));
            self.tallies[function].begun +=
                u64::from(life.id.born > self.process.status.anchor.ticks);
            self.tallies[function].cancelled += u64::from(life.is_cancelled);
        }
    }
}

impl Counter<'_> {
    fn add_checkpoint(&mut self, trace: &Trace, id: u32, counts: Counts) {
        let owner = |offset| {
            let id = id.checked_sub(offset).filter(|&id| self.process.names_id(id))?;
            Some(trace.names.symbol(self.process, id))
                .filter(|it| it.is_async)
                .map(|it| it.function)
        };
        let symbol = trace.names.symbol(self.process, id);
        if let Some(function) = owner(ENDED) {
            self.running[function].ended += counts;
        } else if let Some(function) = owner(FATES) {
            let tally = &mut self.tallies[function];
            tally.begun = tally.begun.saturating_add(counts.short);
            tally.cancelled = tally.cancelled.saturating_add(counts.long);
        } else if !self.process.names_id(id) {
            // Its name was in a damaged block, so these may not be counts of calls at all.
        } else if symbol.is_async {
            self.running[symbol.function].polls += counts;
        } else {
            self.running[symbol.function].calls += counts;
        }
    }
}

/// A tally for each function of the trace, and the last moment seen, since the trace began.
pub fn tally(trace: &Trace) -> Result<(Vec<Tally>, u64), Error> {
    let mut tallies: Vec<_> = trace.names.functions.iter().map(|_| Tally::default()).collect();
    let mut end_ns = 0;
    for process in &trace.processes {
        for &id in process.partial.keys() {
            tallies[trace.names.symbol(process, id).function].is_partial = true;
        }
        let running = vec![Running::default(); tallies.len()];
        let is_lesser = process.described.min_duration_ns < trace.min_duration_ns();
        let least_ns = if is_lesser { trace.min_duration_ns() } else { 0 };
        let mut counter =
            Counter { process, least_ns, open_until: Ticks(0), tallies: &mut tallies, running };
        for thread in &process.threads {
            counter.open_until =
                thread.checkpoint.as_ref().map_or(Ticks(0), LastCheckpoint::last_entry);
            end_ns = process.time_ns(replay(trace, process, thread, &mut counter)?).max(end_ns);
            for &(id, counts) in thread.checkpoint.iter().flat_map(|it| &it.state.counts) {
                counter.add_checkpoint(trace, id, counts);
            }
        }
        for (tally, running) in counter.tallies.iter_mut().zip(counter.running) {
            tally.calls.add(running.calls, process);
            tally.polls.add(running.polls, process);
            tally.ended.add(running.ended, process);
        }
    }
    Ok((tallies, end_ns))
}
