//! Stacks in order of time, few enough for a browser to draw.

use luge_format::Ticks;
use rustc_hash::FxHashMap;

use super::frame;
use crate::replay::{Call, Entry, Pass, Visitor};
use crate::views::tree::{Nodes, ROOT};
use crate::{Error, Trace};

/// A chart has every entry and exit if there are no more than this.
const MOST_EVENTS: u64 = 20_000;
/// Otherwise it has about so many runs of events, each merged by stack.
const RUNS: u64 = 1000;
/// A run has its heaviest stacks, and one more for the rest, inside the caller that they share.
const STACKS_PER_RUN: usize = 16;
/// The function of that one.
const OTHERS: u32 = u32::MAX - 1;

struct Counter(u64);

impl Visitor for Counter {
    type Mark = ();

    fn enter(&mut self, _: &Entry, _: Option<()>) {}

    fn leave(&mut self, _: &Call, (): ()) {
        self.0 += 2;
    }
}

#[derive(Default)]
struct Chart {
    nodes: Nodes,
    events_per_run: u64,
    events: u64,
    /// The stacks that are open, and when the last event was.
    open: Vec<usize>,
    last: Option<Ticks>,
    /// For each stack of this run, its time, and the event at which it first had any.
    run: FxHashMap<usize, (u64, u64)>,
    runs: Vec<Vec<(usize, u64)>>,
}

impl Chart {
    fn advance(&mut self, time: Ticks) {
        let passed = self.last.map_or(0, |last| time.since(last).0);
        self.last = self.last.max(Some(time));
        if passed > 0 {
            self.run
                .entry(self.open.last().copied().unwrap_or(ROOT))
                .or_insert((0, self.events))
                .0 += passed;
        }
        self.events += 1;
        if self.events.is_multiple_of(self.events_per_run) {
            self.end_run();
        }
    }

    fn end_run(&mut self) {
        let mut run: Vec<_> = self.run.drain().collect();
        run.sort_by_key(|&(node, (ticks, _))| (std::cmp::Reverse(ticks), node));
        let rest = run.split_off(run.len().min(STACKS_PER_RUN));
        // A caller's node always comes before its callees'.
        let shared = rest.iter().map(|it| it.0).reduce(|mut a, mut b| {
            while a != b {
                (a, b) = (a.min(b), self.nodes.all[a.max(b)].parent as usize);
            }
            a
        });
        let sums = (
            rest.iter().map(|(_, it)| it.0).sum(),
            rest.iter().map(|(_, it)| it.1).min().unwrap_or(0),
        );
        run.extend(shared.map(|node| (self.nodes.child(node, OTHERS), sums)));

        // A frame's stacks stay together, where the first of them was.
        let mut began = FxHashMap::default();
        for &(node, (_, event)) in &run {
            self.nodes.stack(node).for_each(|frame| {
                _ = began
                    .entry(frame)
                    .and_modify(|it: &mut u64| *it = event.min(*it))
                    .or_insert(event)
            });
        }
        run.sort_by_cached_key(|&(node, (_, event))| {
            let mut order: Vec<_> = [event]
                .into_iter()
                .chain(self.nodes.stack(node).map(|frame| began[&frame]))
                .collect();
            order.reverse();
            order
        });
        self.runs.push(run.into_iter().map(|(node, (ticks, _))| (node, ticks)).collect());
    }
}

impl Visitor for Chart {
    type Mark = usize;

    fn enter(&mut self, entry: &Entry, caller: Option<usize>) -> usize {
        self.advance(entry.seen_from);
        let node = self.nodes.enter(entry, caller);
        self.open.push(node);
        node
    }

    fn leave(&mut self, call: &Call, _: usize) {
        self.advance(call.end);
        self.open.pop();
    }
}

/// Each stack under its thread, with its nanoseconds; and whether none are merged.
pub fn stacks(trace: &Trace) -> Result<(Vec<(String, u64)>, bool), Error> {
    let (pass, mut counter, mut stacks) = (Pass::over(trace), Counter(0), Vec::new());
    trace.threads().try_for_each(|(process, thread)| {
        pass.selected_calls(process, thread, &mut counter).map(drop)
    })?;
    drop(pass);
    let (pass, events_per_run) =
        (Pass::over(trace), if counter.0 <= MOST_EVENTS { 1 } else { counter.0 / RUNS });
    for (process, thread) in trace.threads() {
        let mut chart = Chart { events_per_run, ..Chart::default() };
        pass.selected_calls(process, thread, &mut chart)?;
        chart.end_run();
        let root = frame(&format!("{} in {}", thread.label(), process.label()));
        let text = |node| {
            let name = |node: usize| {
                let name = trace.names().functions.get(chart.nodes.all[node].function as usize);
                frame(name.map_or("[other calls]", String::as_str))
            };
            let mut frames: Vec<_> =
                chart.nodes.stack(node).map(name).chain([root.clone()]).collect();
            frames.reverse();
            frames.join(";")
        };
        for run in &chart.runs {
            stacks.extend(
                run.iter().map(|&(node, ticks)| (text(node), process.rate.ns(Ticks(ticks)))),
            );
        }
    }
    Ok((stacks, events_per_run == 1))
}
