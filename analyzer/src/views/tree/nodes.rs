//! A tree of stacks under construction.

use luge_format::Ticks;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::replay::{Call, Chunk, Ending, Entry, Pass, Visitor};
use crate::trace::{Names, SelectedProcess};
use crate::{Error, Trace};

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
    /// In ticks while one process is replayed, and in nanoseconds afterwards.
    pub self_time: u64,
}

/// A stretch of time that grows to cover others.
#[derive(Clone, Copy)]
pub struct Period {
    pub start: u64,
    pub end: u64,
}

impl Period {
    pub const EMPTY: Self = Self { start: u64::MAX, end: 0 };

    pub fn is_empty(self) -> bool {
        self.start > self.end
    }

    #[inline]
    pub fn cover(&mut self, other: Self) {
        self.start = self.start.min(other.start);
        self.end = self.end.max(other.end);
    }
}

pub struct Nodes {
    pub all: Vec<Node>,
    by_caller: FxHashMap<(u32, u32), u32>,
    /// When the first of the calls began and the last ended: in ticks while one process is replayed,
    /// and afterwards in nanoseconds since the trace began.
    pub period: Period,
}

impl Default for Nodes {
    fn default() -> Self {
        Self {
            all: vec![Node { function: u32::MAX, ..Node::default() }],
            by_caller: FxHashMap::default(),
            period: Period::EMPTY,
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

    #[inline]
    fn add(&mut self, index: usize, Node { calls, self_time, is_guessed, .. }: Node) {
        let node = &mut self.all[index];
        node.calls += calls;
        node.self_time = node.self_time.saturating_add(self_time);
        node.is_guessed |= is_guessed;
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

    fn merge(mut self, mut other: Self) -> Self {
        if self.all.len() < other.all.len() {
            std::mem::swap(&mut self, &mut other);
        }
        self.period.cover(other.period);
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
        let child = match depth {
            ..MAX_DEPTH => self.child(parent, function),
            MAX_DEPTH => return self.child(parent, Names::DEEPER as u32),
            _ => return parent,
        };
        if last_child as usize != ROOT {
            self.all[last_child as usize].next_sibling = child as u32;
        }
        self.all[parent].last_child = child as u32;
        child
    }

    /// The nodes of one process, with times in nanoseconds.
    pub fn of_process(pass: &Pass, selected: &SelectedProcess) -> Result<Self, Error> {
        let visit = |nodes: &mut Self, chunk: Chunk| {
            pass.selected_calls(selected.process, chunk, nodes).map(drop)
        };
        let may_start = |_: &_, _: &_| !pass.trace.filter.is_by_time();
        let mut nodes = Pass::sum_chunks(selected, may_start, Self::default, visit, Self::merge)?;
        for node in &mut nodes.all {
            node.self_time = selected.process.rate.ns(Ticks(node.self_time));
        }
        if !nodes.period.is_empty() {
            nodes.period.start = selected.process.time_ns(Ticks(nodes.period.start));
            nodes.period.end = selected.process.time_ns(Ticks(nodes.period.end));
        }
        Ok(nodes)
    }

    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let pass = Pass::over(trace);
        let each =
            trace.processes().into_par_iter().map(|selected| Self::of_process(&pass, &selected));
        each.try_reduce(Self::default, |a, b| Ok(a.merge(b)))
    }

    /// The time in each node and its callees.
    pub fn totals(&self) -> Vec<u64> {
        let mut totals: Vec<_> = self.all.iter().map(|node| node.self_time).collect();
        for (index, node) in self.all.iter().enumerate().skip(1).rev() {
            totals[node.parent as usize] =
                totals[node.parent as usize].saturating_add(totals[index]);
        }
        totals
    }

    /// Each node followed by its callees, longest-running first, and then by name.
    pub fn in_order(&self, names: &[String]) -> Vec<usize> {
        let (totals, all) = (self.totals(), &self.all);
        // Each node's callees lie together, the last to be shown first.
        let mut by_parent: Vec<_> = (1..all.len()).collect();
        by_parent.sort_unstable_by_key(|&it| {
            (all[it].parent, totals[it], std::cmp::Reverse(&names[all[it].function as usize]))
        });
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

    /// The outermost calls of the wanted functions, and all inside them.
    pub fn callees(&self, is_wanted: &[bool]) -> Self {
        let (mut callees, mut new_indexes) = (Self::default(), vec![ROOT]);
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
    pub fn reversed(&self, weights: &[Option<u64>]) -> Self {
        let mut reversed = Self::default();
        for (index, &weight) in weights.iter().enumerate().skip(1) {
            let Some(weight) = weight else { continue };
            let outermost = self.stack(index).fold(ROOT, |callee, caller| {
                let node = reversed.child(callee, self.all[caller].function);
                reversed.add(node, Node { self_time: 0, ..self.all[index] });
                node
            });
            reversed.add(outermost, Node { self_time: weight, ..Node::default() });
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
            weights[index] = Some(totals[index]);
            if let Some(outer) =
                self.stack(index).skip(1).find(|&it| self.all[it].function == node.function)
            {
                weights[outer] = weights[outer].map(|it| it.saturating_sub(totals[index]));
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
        let calls = u64::from(!matches!(call.ending, Ending::Interrupted | Ending::Unknown));
        let (self_time, is_guessed) = (call.self_time.0, call.is_guessed);
        self.add(index, Node { calls, self_time, is_guessed, ..Node::default() });
    }
}
