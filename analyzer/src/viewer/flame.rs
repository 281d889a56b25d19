//! The frames of a flame graph, which the page lays out itself.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::overview::crate_of;
use super::question::{FlameOptions, Scope, for_tree};
use super::recent::Recent;
use crate::trace::CallFilter;
use crate::{By, CallTree, Error, Split, Trace};

const MOST_FRAMES: usize = 150_000;

type OpenTraces = Box<dyn Fn() -> Result<[Trace; 2], Error> + Send + Sync>;

/// An earlier and a later trace, which are opened when they are first needed.
pub struct Comparison {
    pub(super) names: [String; 2],
    open: OpenTraces,
    traces: Recent<(), [Trace; 2]>,
}

impl Comparison {
    /// The comparison of the traces with these `names`, which `open` gives.
    pub fn new(names: [String; 2], open: OpenTraces) -> Self {
        Self { names, open, traces: Recent::default() }
    }

    /// The two traces.
    ///
    /// # Errors
    /// If either cannot be opened.
    pub fn traces(&self) -> Result<Arc<[Trace; 2]>, Error> {
        self.traces.get(&(), &self.open)
    }
}

/// The frames in columns, since there may be very many. Each frame is followed by those above it.
#[derive(Default, Serialize)]
pub struct Flame {
    depth: Vec<usize>,
    /// The index of a function; from the number of functions on, that of one of the `other_names`.
    name: Vec<usize>,
    calls: Vec<u64>,
    total_ns: Vec<u64>,
    self_ns: Vec<u64>,
    /// Has 1 if the total is inexact, and 2 if the self time is.
    inexact: Vec<u8>,
    /// In a comparison, each frame's total and self time in the earlier trace.
    before_ns: Vec<[u64; 2]>,
    /// The names of threads, and of functions that only the earlier trace has.
    other_names: Vec<String>,
    whole_ns: u64,
    warnings: Vec<String>,
    notes: Vec<String>,
}

#[derive(Clone, Copy, Default)]
struct Frame {
    depth: usize,
    name: usize,
    calls: u64,
    total_ns: u64,
    self_ns: u64,
    inexact: u8,
    before_ns: [u64; 2],
}

/// The frames of one tree, or of two that are laid over each other.
struct Frames<'a> {
    trace: &'a Trace,
    /// The root is first.
    all: Vec<Frame>,
    /// The frames above each, in order of their coming.
    above: Vec<Vec<usize>>,
    by_parent_and_name: FxHashMap<(usize, usize), usize>,
    other_names: FxHashMap<String, usize>,
}

impl<'a> Frames<'a> {
    fn new(trace: &'a Trace) -> Self {
        let (by_parent_and_name, other_names) = Default::default();
        Self {
            trace,
            all: vec![Frame::default()],
            above: vec![Vec::new()],
            by_parent_and_name,
            other_names,
        }
    }

    fn number(&mut self, name: &str) -> usize {
        let names = self.trace.names();
        let next = names.functions.len() + self.other_names.len();
        names.index_of(name).unwrap_or_else(|| *self.other_names.entry(name.into()).or_insert(next))
    }

    fn add(&mut self, tree: &CallTree, is_before: bool) {
        let mut stack = vec![0];
        for row in &tree.rows {
            stack.truncate(row.depth + 1);
            let (parent, name, next) =
                (stack[stack.len() - 1], self.number(&row.name), self.all.len());
            let index = *self.by_parent_and_name.entry((parent, name)).or_insert(next);
            if index == next {
                self.all.push(Frame { depth: row.depth, name, ..Frame::default() });
                self.above.push(Vec::new());
                self.above[parent].push(index);
            }
            let frame = &mut self.all[index];
            if is_before {
                frame.before_ns = [row.total_ns, row.self_ns];
            } else {
                (frame.calls, frame.total_ns, frame.self_ns) =
                    (row.calls, row.total_ns, row.self_ns);
            }
            frame.inexact |= u8::from(row.is_estimated || row.is_rough())
                | u8::from(row.is_self_estimated || row.is_rough()) << 1;
            stack.push(index);
        }
    }

    /// Fills `flame` with at most so many of the widest frames.
    fn write(self, most_frames: usize, is_compared: bool, flame: &mut Flame) {
        let width = |frame: &Frame| frame.total_ns.max(frame.before_ns[0]);
        let mut widths = Vec::from_iter(self.all[1..].iter().map(width));
        let mut too_narrow = 0;
        if widths.len() > most_frames {
            too_narrow = *widths.select_nth_unstable_by(most_frames, |a, b| b.cmp(a)).1;
            let least = crate::text::duration(too_narrow);
            flame.notes.push(format!("Frames of {least} or less are not drawn."));
        }
        let mut waiting = Vec::from_iter(self.above[0].iter().rev());
        while let Some(&index) = waiting.pop() {
            let frame = self.all[index];
            if width(&frame) > too_narrow {
                flame.depth.push(frame.depth);
                flame.name.push(frame.name);
                flame.calls.push(frame.calls);
                flame.total_ns.push(frame.total_ns);
                flame.self_ns.push(frame.self_ns);
                flame.inexact.push(frame.inexact);
                flame.before_ns.extend(is_compared.then_some(frame.before_ns));
                waiting.extend(self.above[index].iter().rev());
            }
        }
        let mut other_names = Vec::from_iter(self.other_names);
        other_names.sort_by_key(|&(_, number)| number);
        flame.other_names =
            other_names.iter().map(|(name, _)| luge_format::printable(name)).collect();
    }
}

/// `trace` without the functions of the `folded` crates.
fn without_crates(trace: &Trace, folded: &[String]) -> Trace {
    if folded.is_empty() {
        return trace.clone();
    }
    let is_kept = |(function, name): (usize, &String)| {
        trace.filter.takes_function(function) && !folded.contains(&crate_of(name))
    };
    let functions = Some(trace.names().functions.iter().enumerate().map(is_kept).collect());
    trace.with_filter(CallFilter { functions, ..trace.filter.clone() })
}

fn tree(trace: &Trace, scope: &Scope, options: &FlameOptions) -> Result<CallTree, Error> {
    let trace = without_crates(&scope.of(trace)?, &options.folded);
    let view = |trace: &Trace| match options.inverted {
        true => CallTree::inverted(&for_tree(trace)),
        false => CallTree::of(&for_tree(trace)),
    };
    // The threads of two runs have other ids.
    match options.by_thread && !options.compared {
        true => Ok(CallTree::joined(&trace, Split::of(&trace, &By::Thread, view)?)),
        false => view(&trace),
    }
}

pub fn of(
    trace: &Trace,
    scope: &Scope,
    options: &FlameOptions,
    comparison: Option<&Comparison>,
) -> Result<Flame, Error> {
    let (mut frames, mut flame) = (Frames::new(trace), Flame::default());
    let mut earlier = None;
    let shown = match comparison.filter(|_| options.compared) {
        Some(comparison) => {
            let [before, after] = &*comparison.traces()?;
            let before = earlier.insert(tree(before, &scope.timeless(), options)?);
            let of_before = |warning| format!("in {}, {warning}", comparison.names[0]);
            flame.warnings.extend(before.health.warnings.iter().map(of_before));
            tree(after, &scope.timeless(), options)?
        }
        None => tree(trace, scope, options)?,
    };
    frames.add(&shown, false);
    earlier.iter().for_each(|before| frames.add(before, true));
    (flame.whole_ns, flame.notes) = (shown.whole_ns, shown.notes());
    flame.warnings.extend(shown.health.warnings);
    frames.write(
        options.frames.unwrap_or(MOST_FRAMES).min(MOST_FRAMES),
        earlier.is_some(),
        &mut flame,
    );
    Ok(flame)
}
