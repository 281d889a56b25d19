//! A tree of stacks under construction.

use std::ops::Range;

use luge_format::Ticks;
use rustc_hash::FxHashMap;

use super::coverage::{Coverage, Period};
use crate::profile::Times;
use crate::replay::{Call, Ending, Entry, Visitor};
use crate::trace::{Clock, Names};

/// Calls that nest deeper are merged into one row. Folded stacks grow with the square of depth.
const MAX_DEPTH: u32 = 1024;
pub const ROOT: usize = 0;

#[derive(Clone, Copy, Default)]
pub struct Node {
    pub function: u32,
    /// A parent always comes before its callees.
    pub parent: u32,
    pub depth: u32,
    /// The callee that was entered last, and the sibling that was entered after this node last time. Both
    /// are likely to be entered next, which saves a look-up.
    last_child: u32,
    next_sibling: u32,
    /// Whether any of the node's calls was left without an exit.
    pub is_guessed: bool,
    pub calls: u64,
    /// How many of those calls were counted without the clock.
    pub counted_calls: u64,
    /// The node's self time: in ticks while one process is read, and in nanoseconds afterwards.
    pub times: Times,
    /// How long stored calls waited, while they are replayed.
    waited: u64,
}

impl Node {
    /// The self time of the stored calls that have been replayed.
    pub fn stored_times(&self) -> Times {
        Times::measured(self.times.wall, self.waited)
    }

    /// A node with just these times.
    pub fn of_times(times: Times) -> Self {
        Self { times, ..Self::default() }
    }
}

pub struct Nodes {
    pub all: Vec<Node>,
    by_caller: FxHashMap<(u32, u32), u32>,
    /// When the first of the calls began and the last ended: in ticks while one process is replayed,
    /// and afterwards in nanoseconds since the trace began.
    pub period: Period,
    pub coverage: Coverage,
}

impl Default for Nodes {
    fn default() -> Self {
        Self {
            all: vec![Node { function: u32::MAX, ..Node::default() }],
            by_caller: FxHashMap::default(),
            period: Period::default(),
            coverage: Coverage::default(),
        }
    }
}

impl Nodes {
    /// The node for `function` under `parent`, made if need be.
    pub fn child(&mut self, parent: usize, function: u32) -> usize {
        let (depth, parent) = (self.all[parent].depth + 1, parent as u32);
        *self.by_caller.entry((parent, function)).or_insert_with(|| {
            self.all.push(Node { function, parent, depth, ..Node::default() });
            self.all.len() as u32 - 1
        }) as usize
    }

    /// The same, but calls that nest too deep share one node.
    pub fn callee(&mut self, parent: usize, function: u32) -> usize {
        match self.all[parent].depth {
            ..MAX_DEPTH => self.child(parent, function),
            MAX_DEPTH => self.child(parent, Names::DEEPER as u32),
            _ => parent,
        }
    }

    /// Adds the calls and times of `other` to the node at `index`.
    pub fn add(&mut self, index: usize, other: Node) {
        let node = &mut self.all[index];
        node.calls = node.calls.saturating_add(other.calls);
        node.counted_calls = node.counted_calls.saturating_add(other.counted_calls);
        node.times += other.times;
        node.waited = node.waited.saturating_add(other.waited);
        node.is_guessed |= other.is_guessed;
    }

    /// `index` and its callers, innermost first.
    pub fn stack(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |&it| Some(self.all[it].parent as usize))
            .take_while(|&it| it != ROOT)
    }

    /// The innermost node that is on the stacks of both `a` and `b`.
    pub fn common_caller(&self, mut a: usize, mut b: usize) -> usize {
        // A caller's node always comes before its callees'.
        while a != b {
            (a, b) = (a.min(b), self.all[a.max(b)].parent as usize);
        }
        a
    }

    pub fn merge(mut self, mut other: Self) -> Self {
        if self.all.len() < other.all.len() {
            std::mem::swap(&mut self, &mut other);
        }
        self.period.cover(other.period);
        self.coverage.merge(other.coverage);
        let mut new_indexes = vec![ROOT];
        for node in &other.all[1..] {
            new_indexes.push(self.child(new_indexes[node.parent as usize], node.function));
            self.add(new_indexes[new_indexes.len() - 1], *node);
        }
        self
    }

    #[cold]
    fn find_callee(&mut self, parent: usize, function: u32) -> usize {
        let Node { depth, last_child, .. } = self.all[parent];
        let child = self.callee(parent, function);
        if depth >= MAX_DEPTH {
            return child;
        }
        if last_child as usize != ROOT {
            self.all[last_child as usize].next_sibling = child as u32;
        }
        self.all[parent].last_child = child as u32;
        child
    }

    /// The time in each node and its callees.
    pub fn totals(&self) -> Vec<Times> {
        let mut totals: Vec<_> = self.all.iter().map(|node| node.times).collect();
        for (index, node) in self.all.iter().enumerate().skip(1).rev() {
            let total = totals[index];
            totals[node.parent as usize] += total;
        }
        totals
    }

    /// The total of the node at `index`, among the `totals`. If its calls were timed, samples only share it out.
    pub fn total_of(&self, index: usize, totals: &[Times]) -> Times {
        let is_measured = self.all[index].counted_calls == 0;
        Times { variance: if is_measured { 0.0 } else { totals[index].variance }, ..totals[index] }
    }

    /// Each node followed by its callees, longest-running first, and then by name.
    pub fn in_order(&self, names: &[String], clock: Clock) -> Vec<usize> {
        let totals = self.totals();
        self.depth_first(|index| {
            (totals[index].by(clock), std::cmp::Reverse(&names[self.all[index].function as usize]))
        })
    }

    /// Each node followed by its callees, with the greatest `rank` first.
    pub fn depth_first<Rank: Ord>(&self, rank: impl Fn(usize) -> Rank) -> Vec<usize> {
        let all = &self.all;
        // Each node's callees lie together, the last to be shown first.
        let mut by_parent: Vec<_> = (1..all.len()).collect();
        by_parent.sort_unstable_by_key(|&it| (all[it].parent, rank(it)));
        let callees = |index: usize| {
            let start = |index| by_parent.partition_point(|&it| (all[it].parent as usize) < index);
            &by_parent[start(index)..start(index + 1)]
        };
        let (mut order, mut waiting) = (Vec::with_capacity(all.len()), callees(ROOT).to_vec());
        while let Some(index) = waiting.pop() {
            order.push(index);
            waiting.extend(callees(index));
        }
        order
    }

    /// A tree with no nodes, which covers the same.
    fn emptied(&self) -> Self {
        Self { period: self.period, coverage: self.coverage, ..Self::default() }
    }

    /// The outermost calls of the wanted functions, and all inside them.
    pub fn callees(&self, is_wanted: &[bool]) -> Self {
        let (mut callees, mut new_indexes) = (self.emptied(), vec![ROOT]);
        for node in &self.all[1..] {
            let parent = new_indexes[node.parent as usize];
            let is_inside = parent != ROOT || is_wanted[node.function as usize];
            new_indexes.push(if is_inside { callees.child(parent, node.function) } else { ROOT });
            if is_inside {
                callees.add(new_indexes[new_indexes.len() - 1], *node);
            }
        }
        callees
    }

    /// Each stack reversed, with its calls all along it and its `weights` at its end.
    pub fn reversed(&self, weights: &[Option<Times>]) -> Self {
        let mut reversed = self.emptied();
        for (index, &weight) in weights.iter().enumerate().skip(1) {
            let Some(weight) = weight else { continue };
            let outermost = self.stack(index).fold(ROOT, |callee, caller| {
                let node = reversed.child(callee, self.all[caller].function);
                reversed.add(node, Node { times: Times::default(), ..self.all[index] });
                node
            });
            reversed.add(outermost, Node::of_times(weight));
        }
        reversed
    }

    /// The wanted functions, each followed by its callers. The time of a recursive call counts
    /// under its own callers, and not again under those of the call around it.
    pub fn callers(&self, is_wanted: &[bool]) -> Self {
        let (totals, mut weights) = (self.totals(), vec![None; self.all.len()]);
        for (index, node) in
            self.all.iter().enumerate().skip(1).filter(|(_, it)| is_wanted[it.function as usize])
        {
            weights[index] = Some(self.total_of(index, &totals));
            if let Some(outer) =
                self.stack(index).skip(1).find(|&it| self.all[it].function == node.function)
            {
                weights[outer] = weights[outer].map(|it| it.without(totals[index]));
            }
        }
        self.reversed(&weights)
    }
}

impl Visitor for Nodes {
    type CallState = usize;

    #[inline(always)]
    fn enter(&mut self, entry: &Entry, caller: Option<usize>) -> usize {
        let (parent, function) = (caller.unwrap_or(ROOT), entry.symbol.function as u32);
        let last = self.all[parent].last_child as usize;
        let Node { function: of_last, next_sibling: next, .. } = self.all[last];
        if of_last == function {
            last
        } else if self.all[next as usize].function == function {
            self.all[parent].last_child = next;
            next as usize
        } else {
            self.find_callee(parent, function)
        }
    }

    #[inline(always)]
    fn leave(&mut self, call: &Call, index: usize) {
        self.period.cover(Period { start: call.seen_from.0, end: call.end.0 });
        let node = &mut self.all[index];
        node.calls += u64::from(!matches!(call.ending, Ending::Interrupted | Ending::Unknown));
        node.times.wall = node.times.wall.saturating_add(call.self_time.0);
        node.is_guessed |= call.is_guessed;
    }

    fn wait(&mut self, index: usize, stretch: Range<Ticks>) {
        let node = &mut self.all[index];
        node.waited = node.waited.saturating_add(stretch.end.since(stretch.start).0);
    }
}
