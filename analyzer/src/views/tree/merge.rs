//! Builds the tree of a trace: from the threads' own trees where it can, and otherwise from stored calls.

use luge_format::Ticks;
use luge_format::contexts::{BY_FUNCTION, ROOT as ROOT_CONTEXT};
use rayon::prelude::*;

use super::coverage::Period;
use super::nodes::{Node, Nodes, ROOT};
use crate::profile::{Caller, Profile, Span, remove_overhead};
use crate::replay::{Chunk, Pass};
use crate::trace::{Names, Process, SelectedProcess};
use crate::{Error, Trace};

impl Nodes {
    /// Adds a thread's `profile`. The time of a function that the trace's filter leaves out stays with its caller.
    fn add_profile(&mut self, trace: &Trace, process: &Process, profile: &Profile) {
        let Profile { summary, contexts, times } = profile;
        self.coverage.slow_paths = self.coverage.slow_paths.saturating_add(summary.slow_paths.0);
        // A context that has nothing in the span is needed only as a caller.
        let mut is_needed =
            Vec::from_iter(contexts.iter().zip(times).map(|(context, times)| {
                context.timed > 0 || context.counted > 0 || times.wall > 0
            }));
        for (number, context) in contexts.iter().enumerate().rev() {
            is_needed[context.caller as usize] |= is_needed[number];
        }
        let mut indexes = vec![ROOT; contexts.len()];
        for (number, context) in contexts.iter().enumerate() {
            if number == ROOT_CONTEXT as usize || !is_needed[number] {
                continue;
            }
            let caller = indexes[context.caller as usize];
            let mut node = Node::of_times(times[number]);
            let function = trace.names().symbol(process, context.id).function;
            if number == BY_FUNCTION as usize {
                self.coverage.was_full = true;
                indexes[number] = self.callee(caller, Names::OUTER as u32);
            } else if trace.filter.takes_function(function) {
                indexes[number] = self.callee(caller, function as u32);
                node.calls = context.timed.saturating_add(context.counted);
                (node.counted_calls, node.is_guessed) = (context.counted, context.is_guessed);
                self.coverage.has_folds |= context.is_folded;
            } else {
                indexes[number] = caller;
            }
            if indexes[number] != ROOT {
                self.add(indexes[number], node);
            }
        }
    }

    /// The nodes of the stored calls of some threads, with times in ticks.
    fn of_stored_calls(pass: &Pass, selected: &SelectedProcess) -> Result<Self, Error> {
        let process = selected.process;
        let visit =
            |nodes: &mut Self, chunk: Chunk| pass.selected_calls(process, chunk, nodes).map(drop);
        let may_start = |_: &_, _: &_| !pass.trace.filter.is_by_time();
        let mut nodes = Pass::sum_chunks(selected, may_start, Self::default, visit, Self::merge)?;
        let caller =
            |node: &Node| Caller { number: node.parent as usize, timed: node.calls, counted: 0 };
        let callers = Vec::from_iter(nodes.all.iter().map(caller));
        let mut times = Vec::from_iter(nodes.all.iter().map(Node::stored_times));
        remove_overhead(&mut times, &callers, process.calibration);
        nodes.all.iter_mut().zip(times).for_each(|(node, times)| node.times = times);
        nodes.coverage.is_of_stored_calls = !selected.threads.is_empty();
        Ok(nodes)
    }

    /// The nodes of one process, with times in nanoseconds. They cover `span` if there is one.
    pub fn of_span(
        pass: &Pass,
        selected: &SelectedProcess,
        span: Option<Span>,
    ) -> Result<Self, Error> {
        let (process, trace) = (selected.process, pass.trace);
        let (profiled, threads): (Vec<_>, Vec<_>) = selected
            .threads
            .iter()
            .partition(|thread| span.is_some() && selected.is_in_trees(thread));
        let mut nodes = Self::of_stored_calls(pass, &SelectedProcess { process, threads })?;
        if !nodes.period.is_empty() {
            nodes.period.start = process.time_ns(Ticks(nodes.period.start));
            nodes.period.end = process.time_ns(Ticks(nodes.period.end));
        }
        if let Some(span) = span {
            for thread in profiled {
                nodes.add_profile(trace, process, &Profile::of(trace, process, thread, span)?);
            }
            let covered = span.in_ns(process);
            let covered = Period { start: covered.start, end: covered.end };
            nodes.period.cover(covered);
            if trace.filter.is_by_time() {
                nodes.coverage.window.cover(covered);
                nodes.coverage.longest_round_ns = process.longest_round_ns();
            }
        }
        nodes.all.iter_mut().for_each(|node| node.times = node.times.in_ns(process.rate));
        nodes.coverage.slow_paths = process.rate.ns(Ticks(nodes.coverage.slow_paths));
        Ok(nodes)
    }

    /// The nodes of one process, with times in nanoseconds.
    pub fn of_process(pass: &Pass, selected: &SelectedProcess) -> Result<Self, Error> {
        // A snapshot of only the last part has a tree of the whole recording.
        let is_cut = pass.trace.filter.cuts_snapshots && selected.process.window_start > Ticks(0);
        Self::of_span(
            pass,
            selected,
            Span::for_filter(selected, &pass.trace.filter).filter(|_| !is_cut),
        )
    }

    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let pass = Pass::over(trace);
        let each =
            trace.processes().into_par_iter().map(|selected| Self::of_process(&pass, &selected));
        each.try_reduce(Self::default, |a, b| Ok(a.merge(b)))
    }
}
