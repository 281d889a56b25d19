//! A tree of stacks under construction.

use luge_format::Ticks;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::replay::{Call, Entry, Fate, Pass, Span, Visitor};
use crate::trace::{Names, Part};
use crate::{Error, Trace};

/// Calls that nest deeper are merged into one row. Folded stacks grow with the square of depth.
const MAX_DEPTH: u32 = 1024;
pub const ROOT: usize = 0;

#[derive(Clone, Copy, Default)]
pub struct Node {
    pub function: u32,
    /// It always comes before its callees.
    pub parent: u32,
    pub depth: u32,
    /// The callee that it entered last, and the one that came after this one then. They are likely
    /// to be the next.
    last_child: u32,
    next_sibling: u32,
    /// Whether any of its calls was left without an exit.
    pub is_guessed: bool,
    pub calls: u64,
    /// In ticks while one process is replayed, and in nanoseconds afterwards.
    pub own: u64,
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
    fn add(&mut self, index: usize, Node { calls, own, is_guessed, .. }: Node) {
        let node = &mut self.all[index];
        (node.calls, node.own) = (node.calls.saturating_add(calls), node.own.saturating_add(own));
        node.is_guessed |= is_guessed;
    }

    /// `index` and its callers, innermost first.
    pub fn stack(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |&it| Some(self.all[it].parent as usize))
            .take_while(|&it| it != ROOT)
    }

    fn merge(mut self, mut other: Self) -> Self {
        if self.all.len() < other.all.len() {
            std::mem::swap(&mut self, &mut other);
        }
        self.period.cover(other.period);
        let mut places = vec![ROOT];
        for node in &other.all[1..] {
            places.push(self.child(places[node.parent as usize], node.function));
            self.add(places[places.len() - 1], *node);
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

    /// Those of one process, with times in nanoseconds.
    pub fn of_process(pass: &Pass, part: &Part) -> Result<Self, Error> {
        let visit =
            |nodes: &mut Self, span: Span| pass.selected_calls(part.process, span, nodes).map(drop);
        let mut nodes = Pass::sum_spans(
            part,
            |_, _| !pass.trace.filter.is_by_time(),
            Self::default,
            visit,
            Self::merge,
        )?;
        nodes.all.iter_mut().for_each(|node| node.own = part.process.rate.ns(Ticks(node.own)));
        if !nodes.period.is_empty() {
            nodes.period.start = part.process.time_ns(Ticks(nodes.period.start));
            nodes.period.end = part.process.time_ns(Ticks(nodes.period.end));
        }
        Ok(nodes)
    }

    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let pass = Pass::over(trace);
        let each = trace.parts().into_par_iter().map(|part| Self::of_process(&pass, &part));
        each.try_reduce(Self::default, |a, b| Ok(a.merge(b)))
    }

    /// The time in each node and its callees.
    pub fn totals(&self) -> Vec<u64> {
        let mut totals: Vec<_> = self.all.iter().map(|node| node.own).collect();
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
        let (mut callees, mut places) = (Self::default(), vec![ROOT]);
        for node in &self.all[1..] {
            let parent = places[node.parent as usize];
            let is_inside = parent != ROOT || is_wanted[node.function as usize];
            places.push(if is_inside { callees.child(parent, node.function) } else { ROOT });
            if is_inside {
                callees.add(places[places.len() - 1], *node);
            }
        }
        callees
    }

    /// Each stack reversed, with its calls all along it and its `weights` at its end.
    pub fn reversed(&self, weights: &[Option<u64>]) -> Self {
        let mut reversed = Self::default();
        for (index, weight) in
            weights.iter().enumerate().skip(1).filter_map(|(at, it)| Some((at, (*it)?)))
        {
            let outermost = self.stack(index).fold(ROOT, |callee, caller| {
                let place = reversed.child(callee, self.all[caller].function);
                reversed.add(place, Node { own: 0, ..self.all[index] });
                place
            });
            reversed.add(outermost, Node { own: weight, ..Node::default() });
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
    type Mark = usize;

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
        let calls = u64::from(!matches!(call.fate, Fate::Interrupted | Fate::Unknown));
        self.add(
            index,
            Node { calls, own: call.own.0, is_guessed: call.is_guessed, ..Node::default() },
        );
    }
}
