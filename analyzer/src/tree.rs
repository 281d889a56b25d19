//! Stored calls, merged by their stacks.

use std::fmt;

use luge_format::Ticks;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::replay::{Call, Fate, Visitor, replay};
use crate::trace::{Names, Symbol};
use crate::{Error, Health, SCHEMA, Trace, text};

/// Calls that nest deeper are merged into one row. Folded stacks grow with the square of depth.
const MAX_DEPTH: usize = 1024;
const ROOT: usize = 0;

/// Who called whom, and for how long, over all threads. It displays as an indented table.
///
/// It is made of stored calls, so a short call's time stays with its caller. A call that is still
/// open counts up to the end of the trace. An async function's calls are its polls.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CallTree {
    schema: u32,
    /// How long the trace is, and how whole.
    #[serde(flatten)]
    pub health: Health,
    /// Each stack, followed by those that continue it, longest-running first.
    #[serde(rename = "tree")]
    pub rows: Vec<TreeRow>,
}

/// One stack of a [`CallTree`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TreeRow {
    /// How many callers it has. They are the nearest rows above of each lesser depth.
    pub depth: usize,
    /// The innermost function.
    pub name: String,
    /// Its stored calls with this stack, unfinished ones included.
    pub calls: u64,
    /// The time in them.
    pub total_ns: u64,
    /// The part of that outside the rows below it.
    pub self_ns: u64,
}

#[derive(Default)]
struct Node {
    function: usize,
    parent: usize,
    depth: usize,
    calls: u64,
    self_ns: u64,
    total_ns: u64,
    /// Time not yet turned into nanoseconds, at the rate of the process being replayed.
    own: Ticks,
    /// The callee that it entered last, which is likely to be the next.
    last_child: usize,
    children: Vec<usize>,
}

struct Builder {
    nodes: Vec<Node>,
    by_caller: FxHashMap<(usize, usize), usize>,
    /// The nodes that have time in `own`.
    touched: Vec<usize>,
}

impl Visitor for Builder {
    type Mark = usize;

    #[inline]
    fn enter(&mut self, symbol: &Symbol, _: Ticks, caller: Option<usize>) -> usize {
        let parent = caller.unwrap_or(ROOT);
        let Node { depth, last_child, .. } = self.nodes[parent];
        let function = match depth {
            ..MAX_DEPTH => symbol.function,
            MAX_DEPTH => Names::DEEPER,
            _ => return parent,
        };
        if last_child != ROOT && self.nodes[last_child].function == function {
            return last_child;
        }
        let child = *self.by_caller.entry((parent, function)).or_insert_with(|| {
            let child = self.nodes.len();
            self.nodes.push(Node { function, parent, depth: depth + 1, ..Node::default() });
            self.nodes[parent].children.push(child);
            child
        });
        self.nodes[parent].last_child = child;
        child
    }

    #[inline]
    fn leave(&mut self, call: &Call, index: usize) {
        let node = &mut self.nodes[index];
        node.calls += u64::from(call.fate != Fate::Interrupted);
        if node.own == Ticks(0) && call.own != Ticks(0) {
            self.touched.push(index);
        }
        node.own.0 = node.own.0.saturating_add(call.own.0);
    }
}

impl CallTree {
    /// The tree of all of `trace`.
    ///
    /// # Errors
    /// If its files can no longer be read.
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let mut builder = Builder {
            nodes: vec![Node::default()],
            by_caller: FxHashMap::default(),
            touched: Vec::new(),
        };
        for process in &trace.processes {
            for thread in &process.threads {
                replay(trace, process, thread, &mut builder)?;
            }
            for index in builder.touched.drain(..) {
                let node = &mut builder.nodes[index];
                node.self_ns =
                    node.self_ns.saturating_add(process.rate.ns(std::mem::take(&mut node.own)));
            }
        }
        let mut nodes = builder.nodes;
        // A callee's node always comes after its caller's.
        for index in (1..nodes.len()).rev() {
            let (parent, total_ns) =
                (nodes[index].parent, nodes[index].total_ns.saturating_add(nodes[index].self_ns));
            nodes[index].total_ns = total_ns;
            nodes[parent].total_ns = nodes[parent].total_ns.saturating_add(total_ns);
        }

        let name = |node: &Node| &trace.names.functions[node.function];
        let (mut rows, mut waiting) = (Vec::with_capacity(nodes.len()), vec![ROOT]);
        while let Some(index) = waiting.pop() {
            let node @ &Node { depth, calls, total_ns, self_ns, .. } = &nodes[index];
            if index != ROOT {
                rows.push(TreeRow {
                    depth: depth - 1,
                    name: name(node).clone(),
                    calls,
                    total_ns,
                    self_ns,
                });
            }
            let first = waiting.len();
            waiting.extend(&node.children);
            waiting[first..]
                .sort_by_key(|&it| (nodes[it].total_ns, std::cmp::Reverse(name(&nodes[it]))));
        }
        Ok(Self { schema: SCHEMA, health: trace.health().clone(), rows })
    }

    /// The time in all stored calls.
    pub fn total_ns(&self) -> u64 {
        self.rows.iter().map(|row| row.self_ns).fold(0, u64::saturating_add)
    }
}

impl fmt::Display for CallTree {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let whole = self.total_ns();
        let mut rows = vec![text::heading(&["calls", "total", "total%", "self", "function"])];
        rows.extend(self.rows.iter().map(|row| {
            vec![
                text::count(row.calls),
                text::duration(row.total_ns),
                text::share(row.total_ns, whole),
                text::duration(row.self_ns),
                text::indent(row.depth) + &row.name,
            ]
        }));
        text::table(f, &rows)
    }
}
