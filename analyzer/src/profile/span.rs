//! The part of a recording that a profile covers.
//!
//! A stream has its threads' trees as they were at the end of each *round*. So it can be cut only there.

use luge_format::Ticks;
use luge_format::contexts::{Activity, ContextTree, OF_ENDED_THREAD};

use crate::trace::{CallFilter, Process, SelectedProcess, Thread};
use crate::{Error, Trace};

/// A window is cut at rounds only if that moves each of its ends by at most one part in this many of it.
const MOST_MOVED: u64 = 4;

/// A stretch of a recording, from its start or a round to another round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// `None` stands for the start of the recording.
    pub start: Option<Ticks>,
    /// `None` stands for the end of the recording.
    pub end: Option<Ticks>,
}

/// Whether the stored calls of the `selected` threads are all of their calls.
fn stores_every_call(selected: &SelectedProcess) -> bool {
    let is_whole =
        |it: &&Thread| it.missing_blocks() == 0 && it.short_calls() == 0 && it.counted_calls() == 0;
    selected.threads.iter().all(is_whole)
}

fn has_counted_calls(selected: &SelectedProcess) -> bool {
    selected.threads.iter().any(|thread| thread.counted_calls() > 0)
}

impl Span {
    /// The span whose trees are the best account of what `filter` takes of a process. `None` if its stored
    /// calls are a better one, or the only one.
    pub fn for_filter(selected: &SelectedProcess, filter: &CallFilter) -> Option<Self> {
        let (process, window) = (selected.process, &filter.window_ns);
        if !process.has_trees() || filter.is_by_duration() {
            return None;
        } else if !filter.is_by_time() {
            return Some(Self { start: None, end: None });
        } else if stores_every_call(selected) {
            return None;
        }
        let (first_ns, last_ns) = (process.time_ns(process.start()), process.time_ns(process.end));
        let wanted = [window.start, window.end].map(|ns| ns.clamp(first_ns, last_ns.max(first_ns)));
        let nearest = |ns: u64, edge: (u64, Option<Ticks>)| {
            let rounds = process.rounds.iter().map(|&round| (process.time_ns(round), Some(round)));
            let (found_ns, round) =
                std::iter::once(edge).chain(rounds).min_by_key(|it| it.0.abs_diff(ns))?;
            (found_ns.abs_diff(ns) <= (wanted[1] - wanted[0]) / MOST_MOVED).then_some(round)
        };
        let is_cut = wanted != [first_ns, last_ns];
        if wanted[0] >= wanted[1]
            || (is_cut && process.described.flight && process.rounds.is_empty())
        {
            return None;
        }
        match (nearest(wanted[0], (first_ns, None)), nearest(wanted[1], (last_ns, None))) {
            (Some(start), Some(end)) => Some(Self { start, end }),
            // Stored calls would give the time of counted ones to whatever function was timed around them.
            _ if !process.described.flight && has_counted_calls(selected) => {
                let rounds = || process.rounds.iter().copied();
                let start = rounds().rfind(|&round| process.time_ns(round) <= wanted[0]);
                let end = rounds().find(|&round| process.time_ns(round) >= wanted[1]);
                Some(Self { start, end })
            }
            _ => None,
        }
    }

    /// When the span begins and ends, since the trace began.
    pub fn in_ns(self, process: &Process) -> std::ops::Range<u64> {
        let (start, end) = (self.start.unwrap_or(process.start()), self.end.unwrap_or(process.end));
        process.time_ns(start)..process.time_ns(end)
    }

    /// What the tree of `thread` gained during the span.
    pub(super) fn tree_of(
        self,
        trace: &Trace,
        process: &Process,
        thread: &Thread,
    ) -> Result<ContextTree, Error> {
        let last_round = process.rounds.last().copied().unwrap_or_default();
        let mut tree = tree_at(trace, process, thread, self.end, self.end.unwrap_or(last_round))?;
        if let Some(start) = self.start {
            let earlier = tree_at(trace, process, thread, Some(start), start)?;
            tree.summary.combine(earlier.summary, u64::saturating_sub);
            for (context, earlier) in tree.contexts.iter_mut().zip(earlier.contexts) {
                context.combine(earlier, u64::saturating_sub);
            }
        }
        Ok(tree)
    }
}

/// The last tree of `thread` that is not later than `until`. The call that is open in it goes on up to `now`.
fn tree_at(
    trace: &Trace,
    process: &Process,
    thread: &Thread,
    until: Option<Ticks>,
    now: Ticks,
) -> Result<ContextTree, Error> {
    let Some(block) = thread.trees.iter().rfind(|it| until.is_none_or(|until| it.time <= until))
    else {
        return Ok(ContextTree::default());
    };
    let Some(mut tree) = ContextTree::decode(trace.block_reader().read(block)?) else {
        return Ok(ContextTree::default());
    };
    if block.sequence == OF_ENDED_THREAD {
        return Ok(tree);
    }
    // A function that was unpatched may have returned unseen, so its calls end at the last event.
    let mut owner = tree.summary.owner as usize;
    while owner != 0 && process.partial.contains_key(&tree.contexts[owner].id) {
        let context = &mut tree.contexts[owner];
        context.timed = context.timed.saturating_sub(1);
        owner = context.caller as usize;
    }
    // A round leaves out the threads that have only waited since their last tree.
    let (idle, context) = (now.since(block.time).0, &mut tree.contexts[owner]);
    let open = tree.summary.open.0.saturating_add(idle).min(process.longest.0);
    context.own.0 = context.own.0.saturating_add(open);
    context.waited.0 =
        context.waited.0.saturating_add(tree.summary.open_waited.0).saturating_add(idle);
    if tree.summary.sample_count > 0 {
        let stalled = &mut context.samples.timed[Activity::Stalled as usize];
        *stalled = stalled.saturating_add(idle);
    }
    Ok(tree)
}
