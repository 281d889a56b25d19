//! What happened inside the slowest calls.

use luge_format::Ticks;
use rustc_hash::FxHashMap;

use super::rank::{Candidate, Identity};
use super::{CallRow, SlowCall};
use crate::binary::symbols::Callers;
use crate::replay::off_cpu::OffCpu;
use crate::replay::{Call, Entry, Pass, Visitor};
use crate::trace::{CallFilter, Part, Process, Thread};
use crate::{Error, Trace, Values};

/// The slow calls share so many rows equally. Those of a recursive function all hold the same ones.
const ROWS_IN_ALL: usize = 200_000;
const LEAST_ROWS_EACH: usize = 20;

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

struct Gathering<'a, 'b> {
    trace: &'a Trace,
    process: &'a Process,
    thread: &'a Thread,
    off_cpu: OffCpu,
    callers: &'a mut Callers<'b>,
    entries: FxHashMap<u64, usize>,
    found: &'a mut [SlowCall],
    most_rows: usize,
    /// For each open call, where its part of `rows` starts, and how many calls came before it.
    stack: Vec<(usize, u64)>,
    /// The slow call and the place of each row that awaits its end.
    rows: Vec<(usize, usize)>,
    /// The slow calls that are open and have room, each with its depth in `stack`.
    filling: Vec<(usize, usize)>,
    entered: u64,
}

impl Visitor for Gathering<'_, '_> {
    type Mark = Option<usize>;
    const WANTS_VALUES: bool = true;

    fn enter(&mut self, entry: &Entry, _: Option<Option<usize>>) -> Option<usize> {
        let (own, depth) = (self.entries.get(&entry.number).copied(), self.stack.len());
        self.filling.extend(own.map(|index| (index, depth)));
        self.filling.retain(|&(index, _)| self.found[index].rows.len() < self.most_rows);
        self.stack.push((self.rows.len(), self.entered));
        self.entered += 1;
        for &(index, outer_depth) in &self.filling {
            self.rows.push((index, self.found[index].rows.len()));
            self.found[index].rows.push(CallRow {
                depth: depth - outer_depth,
                name: self.trace.names().functions[entry.symbol.function].clone(),
                definition: self.trace.definition(entry.symbol.function).clone(),
                tid: self.thread.tid,
                thread: self.thread.name.clone(),
                start_ns: self.process.time_ns(entry.start),
                duration_ns: 0,
                self_ns: 0,
                is_partial: false,
                is_guessed: false,
                waiting_ns: None,
                preempted_ns: None,
                called_from: None,
                args: Values::default(),
                results: Values::default(),
                messages: Vec::new(),
            });
        }
        own
    }

    fn leave(&mut self, call: &Call, own: Option<usize>) {
        let Some((first_row, entered_before)) = self.stack.pop() else { return };
        let ns = |ticks: Ticks| self.process.rate.ns(ticks);
        for (index, row) in self.rows.drain(first_row..) {
            let row = &mut self.found[index].rows[row];
            (row.duration_ns, row.self_ns, row.is_partial) =
                (ns(call.duration()), ns(call.own), call.is_partial());
            (row.args, row.results, row.is_guessed) =
                (call.arguments(), call.results(), call.is_guessed);
            let off_cpu = self.off_cpu.during(call.start..call.end);
            (row.waiting_ns, row.preempted_ns) = off_cpu.map(|[a, b]| (ns(a), ns(b))).unzip();
            let objects = &self.process.described.objects;
            let caller = call.caller_address().map(|it| self.callers.name(objects, it));
            row.called_from = caller.map(|name| self.trace.names().untraced_name(name));
        }
        if let Some(index) = own {
            self.filling.pop_if(|&mut (_, depth)| depth == self.stack.len());
            // Those that have rows are taken off at the end.
            self.found[index].omitted_calls += self.entered - entered_before;
        }
    }
}

fn describe(trace: &Trace, process: &Process, candidate: &Candidate) -> SlowCall {
    SlowCall {
        name: trace.names().functions[candidate.function].clone(),
        definition: trace.definition(candidate.function).clone(),
        pid: process.pid,
        start_ns: process.time_ns(candidate.start.0),
        duration_ns: candidate.duration_ns,
        is_async: matches!(candidate.identity, Identity::Future(_)),
        is_cancelled: candidate.is_cancelled,
        args: Values::default(),
        results: Values::default(),
        omitted_calls: 0,
        omits_messages: false,
        rows: Vec::new(),
    }
}

/// Each of `slowest` in full. Of the trace's filter, only its choice of functions applies inside them.
pub fn gather(trace: &Trace, slowest: &[Candidate]) -> Result<Vec<SlowCall>, Error> {
    let functions = trace.filter.functions.clone();
    let trace = &trace.with_all_threads().with_filter(CallFilter {
        functions,
        cuts_snapshots: false,
        ..CallFilter::default()
    });
    let most_rows = (ROWS_IN_ALL / slowest.len().max(1)).max(LEAST_ROWS_EACH);
    let (pass, parts) = (Pass::over(trace), trace.parts());
    let mut found: Vec<_> =
        slowest.iter().map(|it| describe(trace, parts[it.process].process, it)).collect();
    let callers = &mut Callers::new(&trace.names().files);
    for (place, Part { process, threads }) in parts.iter().enumerate() {
        let wanted = slowest.iter().enumerate().filter(|(_, it)| it.process == place);
        let wanted: FxHashMap<_, _> = wanted.map(|(index, it)| (it.identity, index)).collect();
        let span = |it: &Candidate| {
            it.start.0
                ..Ticks(
                    it.start
                        .0
                        .0
                        .saturating_add(process.rate.ticks(it.duration_ns.saturating_add(1)).0),
                )
        };
        let spans = wanted.values().map(|&index| span(&slowest[index]));
        let span = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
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
                let off_cpu = OffCpu::of(trace, process, thread, |it| {
                    it.end >= span.start && it.start <= span.end
                })?;
                let mut gathering = Gathering {
                    off_cpu,
                    callers,
                    trace,
                    process,
                    thread,
                    entries,
                    found,
                    most_rows,
                    stack: Vec::new(),
                    rows: Vec::new(),
                    filling: Vec::new(),
                    entered: 0,
                };
                pass.selected_calls(process, thread, &mut gathering)?;
            }
        }
    }
    found.iter_mut().for_each(|call| call.omitted_calls -= call.rows.len() as u64);
    Ok(found)
}
