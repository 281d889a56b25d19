//! Each function's times and counted calls, from a tree of all calls.

use crate::profile::Times;
use crate::views::tree::{Nodes, ROOT};

/// One function's part of a tree.
#[derive(Clone, Copy, Default)]
pub struct InTree {
    /// The calls that began, and how many of those were counted without the clock.
    pub calls: u64,
    pub counted_calls: u64,
    pub own: Times,
    /// The time in the function's outermost calls.
    pub total: Times,
}

/// The part of each of the trace's `functions` in `nodes`.
pub fn by_function(nodes: &Nodes, functions: usize) -> Vec<InTree> {
    let (totals, mut parts) = (nodes.totals(), vec![InTree::default(); functions]);
    // The nodes from the root to the one at hand, and how many of them each function has.
    let (mut path, mut on_path) = (Vec::<usize>::new(), vec![0u32; functions]);
    for index in nodes.depth_first(|index| index) {
        let node = &nodes.all[index];
        while path.last().is_some_and(|&last| last != node.parent as usize && last != ROOT) {
            on_path[nodes.all[path.pop().unwrap_or(ROOT)].function as usize] -= 1;
        }
        let part = &mut parts[node.function as usize];
        part.calls = part.calls.saturating_add(node.calls);
        part.counted_calls = part.counted_calls.saturating_add(node.counted_calls);
        part.own += node.times;
        if on_path[node.function as usize] == 0 {
            part.total += nodes.total_of(index, &totals);
        }
        on_path[node.function as usize] += 1;
        path.push(index);
    }
    parts
}
