//! Stacks in order of time, few enough for a browser to draw.

use luge_format::Ticks;
use rustc_hash::FxHashMap;

use super::frame;
use crate::replay::{Call, Entry, Pass, Visitor};
use crate::views::tree::{Nodes, ROOT};
use crate::{Error, Trace};

/// A chart has every entry and exit if there are no more than this.
const MOST_EVENTS: u64 = 20_000;
/// Otherwise a chart has about this many runs of events, each merged by stack.
const RUNS: u64 = 1000;
/// A run has its heaviest stacks, and one more for the rest, inside the caller that they share.
const STACKS_PER_RUN: usize = 16;
/// The function of the stack that stands for the rest.
const OTHERS: u32 = u32::MAX - 1;

struct EventCounter(u64);

impl Visitor for EventCounter {
    type CallState = ();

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
    /// The stacks of the current run, by node.
    run: FxHashMap<usize, StackTime>,
    /// The stacks of all earlier runs, from left to right.
    done: Vec<StackTime>,
}

struct StackTime {
    node: usize,
    ticks: u64,
    /// The event at which the stack first had any time.
    first_event: u64,
}

impl Chart {
    fn advance(&mut self, time: Ticks) {
        let passed = self.last.map_or(0, |last| time.since(last).0);
        self.last = self.last.max(Some(time));
        if passed > 0 {
            let (node, first_event) = (self.open.last().copied().unwrap_or(ROOT), self.events);
            self.run.entry(node).or_insert(StackTime { node, ticks: 0, first_event }).ticks +=
                passed;
        }
        self.events += 1;
        if self.events.is_multiple_of(self.events_per_run) {
            self.end_run();
        }
    }

    fn end_run(&mut self) {
        let mut run = Vec::from_iter(self.run.drain().map(|(_, stack)| stack));
        run.sort_by_key(|stack| (std::cmp::Reverse(stack.ticks), stack.node));
        let rest = run.split_off(run.len().min(STACKS_PER_RUN));
        let others = rest.into_iter().reduce(|a, b| StackTime {
            node: self.nodes.common_caller(a.node, b.node),
            ticks: a.ticks + b.ticks,
            first_event: a.first_event.min(b.first_event),
        });
        run.extend(others.map(|it| StackTime { node: self.nodes.child(it.node, OTHERS), ..it }));

        // A frame's stacks stay together, where the first of them was.
        let mut began = FxHashMap::default();
        for stack in &run {
            for frame in self.nodes.stack(stack.node) {
                let first_event = began.entry(frame).or_insert(u64::MAX);
                *first_event = stack.first_event.min(*first_event);
            }
        }
        run.sort_by_cached_key(|stack| {
            let mut order = Vec::from_iter(self.nodes.stack(stack.node).map(|frame| began[&frame]));
            order.reverse();
            order.push(stack.first_event);
            order
        });
        self.done.extend(run);
    }
}

impl Visitor for Chart {
    type CallState = usize;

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
    let (pass, mut counter, mut stacks) = (Pass::over(trace), EventCounter(0), Vec::new());
    for (process, thread) in trace.threads() {
        pass.selected_calls(process, thread, &mut counter)?;
    }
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
        stacks
            .extend(chart.done.iter().map(|it| (text(it.node), process.rate.ns(Ticks(it.ticks)))));
    }
    Ok((stacks, events_per_run == 1))
}
