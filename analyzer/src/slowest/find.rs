//! The two passes: which calls were slowest, and then what happened inside them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use luge_format::Ticks;
use luge_format::record::FutureId;
use rustc_hash::FxHashMap;

use super::{CallRow, SlowCall};
use crate::replay::{Call, Fate, Life, Visitor, replay};
use crate::trace::{Process, Symbol, Thread};
use crate::{Error, Trace, Values};

/// Tells a call, or a future, from all others of its process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Identity {
    /// The thread's place, and how many calls it had stored before.
    Call(usize, u64),
    Future(FutureId),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    duration_ns: u64,
    start: Reverse<Ticks>,
    end: Ticks,
    process: usize,
    identity: Identity,
    function: usize,
    is_cancelled: bool,
}

struct Ranking<'a> {
    is_wanted: &'a [bool],
    count: usize,
    slowest: &'a mut BinaryHeap<Reverse<Candidate>>,
    process: (usize, &'a Process),
    thread: usize,
    entered: u64,
}

impl Ranking<'_> {
    fn offer(
        &mut self,
        function: usize,
        identity: Identity,
        start: Ticks,
        end: Ticks,
        is_cancelled: bool,
    ) {
        let (process, duration_ns) = (self.process.0, self.process.1.rate.ns(end.since(start)));
        let is_full = self.slowest.len() >= self.count;
        if !is_full || self.slowest.peek().is_some_and(|least| least.0.duration_ns < duration_ns) {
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

impl Visitor for Ranking<'_> {
    type Mark = u64;

    fn enter(&mut self, _: &Symbol, _: Ticks, _: Option<u64>) -> u64 {
        self.entered += 1;
        self.entered
    }

    fn leave(&mut self, call: &Call, number: u64) {
        let Symbol { function, is_async, .. } = *call.symbol;
        if self.is_wanted[function] && !is_async && call.fate == Fate::Finished {
            self.offer(function, Identity::Call(self.thread, number), call.start, call.end, false);
        }
    }

    fn future_ended(&mut self, life: &Life) {
        if self.is_wanted[life.symbol.function] {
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

/// Keeps the rows of any call that may be, or be a poll of, one of the slowest.
struct Gathering<'a> {
    trace: &'a Trace,
    process: &'a Process,
    thread: (usize, &'a Thread),
    /// The place in `found` of each of this process's slowest calls.
    wanted: &'a FxHashMap<Identity, usize>,
    /// For each function, the span of time in which its wanted futures lived.
    lifetimes: &'a FxHashMap<usize, (Ticks, Ticks)>,
    found: &'a mut [SlowCall],
    rows: Vec<CallRow>,
    entered: u64,
}

#[derive(Clone, Copy)]
struct Place {
    number: u64,
    /// Its row, if it is inside a call that is being kept.
    row: Option<usize>,
}

impl Visitor for Gathering<'_> {
    type Mark = Place;
    const WANTS_VALUES: bool = true;

    fn enter(&mut self, symbol: &Symbol, start: Ticks, caller: Option<Place>) -> Place {
        self.entered += 1;
        let caller = caller.and_then(|caller| caller.row);
        let is_kept = caller.is_some()
            || self.wanted.contains_key(&Identity::Call(self.thread.0, self.entered))
            || self
                .lifetimes
                .get(&symbol.function)
                .is_some_and(|it| (it.0..=it.1).contains(&start));
        let row = is_kept.then_some(self.rows.len());
        if is_kept {
            self.rows.push(CallRow {
                depth: caller.map_or(0, |caller| self.rows[caller].depth + 1),
                name: self.trace.names.functions[symbol.function].clone(),
                tid: self.thread.1.tid,
                thread: self.thread.1.name.clone(),
                start_ns: self.process.time_ns(start),
                duration_ns: 0,
                self_ns: 0,
                is_partial: false,
                args: Values::default(),
                results: Values::default(),
            });
        }
        Place { number: self.entered, row }
    }

    fn leave(&mut self, call: &Call, place: Place) {
        let Some(first) = place.row else { return };
        let row = &mut self.rows[first];
        (row.duration_ns, row.self_ns) =
            (self.process.rate.ns(call.duration()), self.process.rate.ns(call.own));
        (row.args, row.results) = (call.arguments(), call.results());
        row.is_partial = call.seen_from != call.start || call.fate != Fate::Finished;
        let depth = row.depth;
        let identity = call
            .poll
            .map_or(Identity::Call(self.thread.0, place.number), |it| Identity::Future(it.0));
        if let Some(&index) = self.wanted.get(&identity) {
            let rows = self.rows[first..]
                .iter()
                .map(|row| CallRow { depth: row.depth - depth, ..row.clone() });
            self.found[index].rows.extend(rows);
        }
        if depth == 0 {
            self.rows.clear();
        }
    }
}

/// The `count` slowest finished calls of the functions that are wanted, slowest first.
pub fn slowest(trace: &Trace, is_wanted: &[bool], count: usize) -> Result<Vec<SlowCall>, Error> {
    let mut slowest = BinaryHeap::new();
    for process in trace.processes.iter().enumerate() {
        for (thread, stored) in process.1.threads.iter().enumerate() {
            let mut ranking =
                Ranking { is_wanted, count, slowest: &mut slowest, process, thread, entered: 0 };
            replay(trace, process.1, stored, &mut ranking)?;
        }
    }
    let slowest: Vec<_> = slowest.into_sorted_vec().into_iter().map(|Reverse(it)| it).collect();
    let mut found: Vec<_> = slowest.iter().map(|candidate| describe(trace, candidate)).collect();

    for (place, process) in trace.processes.iter().enumerate() {
        let (mut wanted, mut lifetimes) = (FxHashMap::default(), FxHashMap::default());
        for (index, it) in slowest.iter().enumerate().filter(|(_, it)| it.process == place) {
            wanted.insert(it.identity, index);
            if let Identity::Future(_) = it.identity {
                let (start, end) = lifetimes.entry(it.function).or_insert((it.start.0, it.end));
                (*start, *end) = (it.start.0.min(*start), it.end.max(*end));
            }
        }
        for thread in process.threads.iter().enumerate().filter(|_| !wanted.is_empty()) {
            let (wanted, lifetimes, found) = (&wanted, &lifetimes, &mut found[..]);
            let mut gathering = Gathering {
                trace,
                process,
                thread,
                wanted,
                lifetimes,
                found,
                rows: Vec::new(),
                entered: 0,
            };
            replay(trace, process, thread.1, &mut gathering)?;
        }
    }
    found.iter_mut().for_each(SlowCall::stitch);
    Ok(found)
}

fn describe(trace: &Trace, candidate: &Candidate) -> SlowCall {
    let process = &trace.processes[candidate.process];
    SlowCall {
        name: trace.names.functions[candidate.function].clone(),
        pid: process.pid,
        start_ns: process.time_ns(candidate.start.0),
        duration_ns: candidate.duration_ns,
        is_async: matches!(candidate.identity, Identity::Future(_)),
        is_cancelled: candidate.is_cancelled,
        args: Values::default(),
        results: Values::default(),
        rows: Vec::new(),
    }
}
