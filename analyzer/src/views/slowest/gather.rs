//! What happened inside the slowest calls.

use std::cmp::Reverse;
use std::ops::Range;

use luge_format::Ticks;
use rustc_hash::FxHashMap;

use super::rank::{Identity, RankedCall};
use super::{CallRow, SlowCall};
use crate::binary::symbols::Callers;
use crate::replay::off_cpu::OffCpu;
use crate::replay::{Call, Entry, Pass, Visitor};
use crate::trace::{CallFilter, Process, SelectedProcess, Thread};
use crate::{Error, Trace};

/// The slow calls share so many rows equally. Those of a recursive function all hold the same ones.
pub const ROWS_IN_ALL: usize = 200_000;
const LEAST_ROWS_EACH: usize = 20;

/// Finds the entries of the polls of the slowest futures, which only their exits tell.
struct PollFinder<'a> {
    wanted: &'a FxHashMap<Identity, usize>,
    /// The slow call that each entry of this thread belongs to.
    entries: FxHashMap<u64, usize>,
}

impl Visitor for PollFinder<'_> {
    type CallState = ();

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

struct RowCollector<'a, 'b> {
    trace: &'a Trace,
    process: &'a Process,
    thread: &'a Thread,
    off_cpu: OffCpu,
    callers: &'a mut Callers<'b>,
    entries: FxHashMap<u64, usize>,
    found: &'a mut [SlowCall],
    most_rows: usize,
    depth: usize,
    /// The rows that wait for the ends of their calls.
    rows: Vec<PendingRow>,
    /// The slow calls that are open and have room for more rows.
    filling: Vec<OpenSlowCall>,
    entered: u64,
    /// How long the thread has waited so far.
    waited: u64,
}

struct PendingRow {
    slow_call: usize,
    row: usize,
}

struct OpenSlowCall {
    index: usize,
    depth: usize,
}

#[derive(Clone, Copy)]
struct AtEntry {
    /// The slow call that this call is, or is a poll of.
    slow_call: Option<usize>,
    open_rows: usize,
    entered: u64,
    waited: u64,
}

impl Visitor for RowCollector<'_, '_> {
    type CallState = AtEntry;
    const WANTS_VALUES: bool = true;

    fn enter(&mut self, entry: &Entry, _: Option<AtEntry>) -> AtEntry {
        let (slow_call, depth) = (self.entries.get(&entry.number).copied(), self.depth);
        self.filling.extend(slow_call.map(|index| OpenSlowCall { index, depth }));
        self.filling.retain(|open| self.found[open.index].rows.len() < self.most_rows);
        let at_entry = AtEntry {
            slow_call,
            open_rows: self.rows.len(),
            entered: self.entered,
            waited: self.waited,
        };
        self.depth += 1;
        self.entered += 1;
        for &OpenSlowCall { index, depth: outer_depth } in &self.filling {
            self.rows.push(PendingRow { slow_call: index, row: self.found[index].rows.len() });
            self.found[index].rows.push(CallRow {
                depth: depth - outer_depth,
                name: self.trace.names().functions[entry.symbol.function].clone(),
                definition: self.trace.definition(entry.symbol.function).clone(),
                tid: self.thread.tid,
                thread: self.thread.name.clone(),
                start_ns: self.process.time_ns(entry.start),
                ..CallRow::default()
            });
        }
        at_entry
    }

    fn wait(&mut self, _: AtEntry, stretch: Range<Ticks>) {
        self.waited = self.waited.saturating_add(stretch.end.since(stretch.start).0);
    }

    fn leave(&mut self, call: &Call, at_entry: AtEntry) {
        self.depth -= 1;
        let ns = |ticks: Ticks| self.process.rate.ns(ticks);
        for PendingRow { slow_call, row } in self.rows.drain(at_entry.open_rows..) {
            let row = &mut self.found[slow_call].rows[row];
            (row.duration_ns, row.self_ns) = (ns(call.duration()), ns(call.self_time));
            (row.args, row.results) = (call.arguments(), call.results());
            (row.is_partial, row.is_guessed) = (call.is_partial(), call.is_guessed);
            let cpu = call.duration().since(Ticks(self.waited - at_entry.waited));
            row.cpu_ns = self.process.described.has_waits.then(|| ns(cpu));
            let off_cpu = self.off_cpu.during(call.start..call.end);
            (row.waiting_ns, row.preempted_ns) = off_cpu.map(|[a, b]| (ns(a), ns(b))).unzip();
            let objects = &self.process.described.objects;
            let caller = call.caller_address().map(|it| self.callers.name(objects, it));
            row.called_from = caller.map(|name| self.trace.names().untraced_name(name));
        }
        if let Some(index) = at_entry.slow_call {
            self.filling.pop_if(|open| open.depth == self.depth);
            // The calls that have rows are taken off at the end.
            self.found[index].omitted_calls += self.entered - at_entry.entered;
        }
    }
}

fn describe(trace: &Trace, process: &Process, ranked: &RankedCall) -> SlowCall {
    let mut definition = trace.definition(ranked.function).clone();
    definition.counts_polls |= ranked.is_poll;
    SlowCall {
        name: trace.names().functions[ranked.function].clone(),
        definition,
        pid: process.pid,
        start_ns: process.time_ns(ranked.start.0),
        start_wall_ns: trace.wall_ns(process.time_ns(ranked.start.0)),
        duration_ns: ranked.duration_ns,
        is_async: matches!(ranked.identity, Identity::Future(_)),
        is_cancelled: ranked.is_cancelled,
        ..SlowCall::default()
    }
}

/// Each of `slowest` in full. Of the trace's filter, only its choice of functions applies inside them.
pub fn gather(
    trace: &Trace,
    slowest: &[RankedCall],
    rows_in_all: usize,
) -> Result<Vec<SlowCall>, Error> {
    let functions = trace.filter.functions.clone();
    let trace = &trace.with_all_threads().with_filter(CallFilter {
        functions,
        cuts_snapshots: false,
        ..CallFilter::default()
    });
    let most_rows = (rows_in_all / slowest.len().max(1)).max(LEAST_ROWS_EACH);
    let (pass, processes) = (Pass::over(trace), trace.processes());
    let mut found: Vec<_> =
        slowest.iter().map(|it| describe(trace, processes[it.process].process, it)).collect();
    let callers = &mut Callers::new(&trace.names().files);
    for (process_index, SelectedProcess { process, threads }) in processes.iter().enumerate() {
        let wanted = slowest.iter().enumerate().filter(|(_, it)| it.process == process_index);
        let wanted: FxHashMap<_, _> = wanted.map(|(index, it)| (it.identity, index)).collect();
        let times = wanted.values().map(|&index| {
            let (Reverse(start), duration_ns) = (slowest[index].start, slowest[index].duration_ns);
            start
                ..Ticks(start.0.saturating_add(process.rate.ticks(duration_ns.saturating_add(1)).0))
        });
        let time = times.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
        let has_futures = wanted.keys().any(|it| matches!(it, Identity::Future(_)));
        for &thread in threads {
            let own = |(identity, &index): (&Identity, &usize)| match *identity {
                Identity::Call { thread: of, entry } if of == thread.number => Some((entry, index)),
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
                    it.end >= time.start && it.start <= time.end
                })?;
                let mut collector = RowCollector {
                    off_cpu,
                    callers,
                    trace,
                    process,
                    thread,
                    entries,
                    found,
                    most_rows,
                    depth: 0,
                    rows: Vec::new(),
                    filling: Vec::new(),
                    entered: 0,
                    waited: 0,
                };
                pass.selected_calls(process, thread, &mut collector)?;
            }
        }
    }
    found.iter_mut().for_each(|call| call.omitted_calls -= call.rows.len() as u64);
    Ok(found)
}
