//! What happened inside the slowest calls.

use luge_format::Ticks;
use rustc_hash::FxHashMap;

use super::rank::{Candidate, Identity};
use super::{CallRow, SlowCall};
use crate::replay::{Call, Entry, Pass, Visitor};
use crate::trace::{CallFilter, Part, Process, Thread};
use crate::{Error, Trace, Values};

/// One slow call shows no more than so many calls inside it.
pub const MAX_ROWS: usize = 100_000;

/// Finds the entries of the polls of the slowest futures, which only their exits tell.
struct PollFinder<'a> {
    wanted: &'a FxHashMap<Identity, usize>,
    /// The slow call that each entry of this thread belongs to.
    entries: FxHashMap<u64, usize>,
}

impl Visitor for PollFinder<'_> {
    type Mark = ();

    fn enter(&mut self, _: &Entry, _: Option<()>) {}

    #[inline]
    fn leave(&mut self, call: &Call, (): ()) {
        if let Some(&index) =
            call.poll.and_then(|(future, _)| self.wanted.get(&Identity::Future(future)))
        {
            self.entries.insert(call.number, index);
        }
    }
}

/// One slow call, or one of its polls, that is open.
struct Open {
    index: usize,
    /// For each call that is open inside it, itself included, its row if there was room for one.
    rows: Vec<Option<usize>>,
}

struct Gathering<'a> {
    trace: &'a Trace,
    process: &'a Process,
    thread: &'a Thread,
    entries: FxHashMap<u64, usize>,
    open: Vec<Open>,
    found: &'a mut [SlowCall],
}

impl Visitor for Gathering<'_> {
    type Mark = ();
    const WANTS_VALUES: bool = true;

    fn enter(&mut self, entry: &Entry, _: Option<()>) {
        self.open
            .extend(self.entries.get(&entry.number).map(|&index| Open { index, rows: Vec::new() }));
        for Open { index, rows } in &mut self.open {
            let (slow, depth) = (&mut self.found[*index], rows.len());
            let has_room = slow.rows.len() < MAX_ROWS;
            rows.push(has_room.then_some(slow.rows.len()));
            slow.omitted_calls += u64::from(!has_room);
            slow.rows.extend(has_room.then(|| CallRow {
                depth,
                name: self.trace.names().functions[entry.symbol.function].clone(),
                tid: self.thread.tid,
                thread: self.thread.name.clone(),
                start_ns: self.process.time_ns(entry.start),
                duration_ns: 0,
                self_ns: 0,
                is_partial: false,
                args: Values::default(),
                results: Values::default(),
            }));
        }
    }

    fn leave(&mut self, call: &Call, (): ()) {
        for Open { index, rows } in &mut self.open {
            if let Some(Some(row)) = rows.pop() {
                let (row, ns) =
                    (&mut self.found[*index].rows[row], |ticks: Ticks| self.process.rate.ns(ticks));
                (row.duration_ns, row.self_ns, row.is_partial) =
                    (ns(call.duration()), ns(call.own), call.is_partial());
                (row.args, row.results) = (call.arguments(), call.results());
            }
        }
        self.open.pop_if(|it| it.rows.is_empty());
    }
}

fn describe(trace: &Trace, process: &Process, candidate: &Candidate) -> SlowCall {
    SlowCall {
        name: trace.names().functions[candidate.function].clone(),
        pid: process.pid,
        start_ns: process.time_ns(candidate.start.0),
        duration_ns: candidate.duration_ns,
        is_async: matches!(candidate.identity, Identity::Future(_)),
        is_cancelled: candidate.is_cancelled,
        args: Values::default(),
        results: Values::default(),
        omitted_calls: 0,
        rows: Vec::new(),
    }
}

/// Each of `slowest` in full. Of the trace's filter, only its choice of functions applies inside them.
pub fn gather(trace: &Trace, slowest: &[Candidate]) -> Result<Vec<SlowCall>, Error> {
    let functions = trace.filter.functions.clone();
    let trace =
        &trace.with_all_threads().with_filter(CallFilter { functions, ..CallFilter::default() });
    let (pass, parts) = (Pass::over(trace), trace.parts());
    let mut found: Vec<_> =
        slowest.iter().map(|it| describe(trace, parts[it.process].process, it)).collect();
    for (place, Part { process, threads }) in parts.iter().enumerate() {
        let wanted = slowest.iter().enumerate().filter(|(_, it)| it.process == place);
        let wanted: FxHashMap<_, _> = wanted.map(|(index, it)| (it.identity, index)).collect();
        let has_futures = wanted.keys().any(|it| matches!(it, Identity::Future(_)));
        for &thread in threads {
            let own = |(identity, &index): (&Identity, &usize)| match *identity {
                Identity::Call(of, number) if of == thread.number => Some((number, index)),
                _ => None,
            };
            let mut finder =
                PollFinder { wanted: &wanted, entries: wanted.iter().filter_map(own).collect() };
            if has_futures {
                pass.every_call(process, thread, &mut finder)?;
            }
            if !finder.entries.is_empty() {
                let (entries, found) = (finder.entries, &mut found[..]);
                let mut gathering =
                    Gathering { trace, process, thread, entries, open: Vec::new(), found };
                pass.selected_calls(process, thread, &mut gathering)?;
            }
        }
    }
    Ok(found)
}
