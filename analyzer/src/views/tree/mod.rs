//! Calls, merged by their stacks.

mod coverage;
mod merge;
mod nodes;

use std::fmt;

pub(crate) use coverage::{Coverage, Period};
pub(crate) use nodes::{Nodes, ROOT};
use serde::Serialize;

use crate::profile::Times;
use crate::table::{Table, write_line};
use crate::{Clock, Definition, Error, Health, SCHEMA, Split, Trace, text};

const FOLDED_NOTE: &str = "Deep recursion is folded into the outer calls of the same functions.";

/// Who called whom, and for how long, over all threads. It displays as an indented table.
///
/// A tree has every call, unless its warnings say otherwise. Its times are without luge's own cost. A call
/// that is still open counts up to the end of the trace. An async function's calls are its polls.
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
    /// Whether each row is followed by its callers. Then a row's calls and time are those of the
    /// function at depth 0, when it was reached that way.
    #[serde(rename = "reversed")]
    pub is_reversed: bool,
    /// The clock of `whole_ns`, and of each row's `total_ns` and `self_ns`.
    pub clock: Clock,
    /// The whole that shares are of: the time in all calls on the chosen threads and in the
    /// window. No choice of functions or of durations changes it.
    pub whole_ns: u64,
    /// How long those calls were off their processors; `None` if the trace does not say.
    pub off_cpu_ns: Option<u64>,
    /// Luge's own cost, which has been taken out of that whole.
    pub overhead_ns: u64,
    /// Whether some row also stands for deeper, recursive calls of its function.
    #[serde(rename = "folded")]
    pub has_folds: bool,
    /// Whether the tree is made of stored calls, and lacks short or counted ones for that reason.
    pub lacks_short_calls: bool,
    #[serde(skip)]
    pub(crate) is_of_stored_calls: bool,
}

/// One stack of a [`CallTree`].
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct TreeRow {
    /// How many callers the stack has. They are the nearest rows above of each lesser depth.
    pub depth: usize,
    /// The innermost function.
    pub name: String,
    /// Where the function was written, and whether its calls are polls.
    #[serde(flatten)]
    pub definition: Definition,
    /// The calls with this stack, unfinished ones included.
    pub calls: u64,
    /// How many of those were counted without the clock.
    pub counted_calls: u64,
    /// The time in those calls.
    pub total_ns: u64,
    /// The part of that outside the rows below it.
    pub self_ns: u64,
    /// The part of the calls' elapsed time that they were on a processor; `None` if the trace does not say.
    pub cpu_ns: Option<u64>,
    /// The same for their self time.
    pub self_cpu_ns: Option<u64>,
    /// Luge's own cost, which has been taken out of `total_ns`.
    pub overhead_ns: u64,
    /// Whether the calls' times are from samples, as some of them were counted.
    #[serde(rename = "estimated")]
    pub is_estimated: bool,
    /// Whether the self time is from samples. It also is if only some callees were counted.
    #[serde(rename = "self_estimated")]
    pub is_self_estimated: bool,
    /// Whether any of those calls was left without an exit, so that these times are guesses.
    #[serde(rename = "guessed")]
    pub is_guessed: bool,
}

impl TreeRow {
    /// Whether both of the row's times are inexact, even if they are not from samples.
    pub(crate) fn is_rough(&self) -> bool {
        self.is_guessed || text::is_rough(self.total_ns, self.overhead_ns)
    }
}

/// The time that shares are of, given the `nodes` of the calls that `trace` selects.
pub(crate) fn whole(trace: &Trace, nodes: &Nodes) -> Result<Times, Error> {
    Ok(match trace.filter.whole() {
        Some(filter) => Nodes::of(&trace.with_filter(filter))?.totals()[ROOT],
        None => nodes.totals()[ROOT],
    })
}

impl CallTree {
    /// The tree of `trace`.
    ///
    /// # Errors
    /// If its files can no longer be read.
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let nodes = Nodes::of(trace)?;
        Ok(Self::new(trace, &nodes, false, whole(trace, &nodes)?))
    }

    /// The part inside the functions that match `glob`, wherever they were called from.
    ///
    /// # Errors
    /// If no function matches, or the trace's files can no longer be read.
    pub fn callees(trace: &Trace, glob: &str) -> Result<Self, Error> {
        let is_wanted = trace.names().matching(glob)?;
        let nodes = Nodes::of(trace)?;
        Ok(Self::new(trace, &nodes.callees(&is_wanted), false, whole(trace, &nodes)?))
    }

    /// The functions that match `glob`, each followed by its callers, with their total times.
    ///
    /// # Errors
    /// As for [`callees`](Self::callees).
    pub fn callers(trace: &Trace, glob: &str) -> Result<Self, Error> {
        let is_wanted = trace.names().matching(glob)?;
        let nodes = Nodes::of(trace)?;
        Ok(Self::new(trace, &nodes.callers(&is_wanted), true, whole(trace, &nodes)?))
    }

    /// Every function followed by its callers, with their self times.
    ///
    /// # Errors
    /// If the trace's files can no longer be read.
    pub fn inverted(trace: &Trace) -> Result<Self, Error> {
        let nodes = Nodes::of(trace)?;
        let weights: Vec<_> = nodes.all.iter().map(|node| Some(node.times)).collect();
        Ok(Self::new(trace, &nodes.reversed(&weights), true, whole(trace, &nodes)?))
    }

    /// The trees of `split` as one, each under a row with its group's name. `trace` is their whole.
    pub fn joined(trace: &Trace, split: Split<Self>) -> Self {
        let is_reversed = split.groups.iter().any(|it| it.view.is_reversed);
        let mut joined = Self::new(trace, &Nodes::default(), is_reversed, Times::default());
        for group in split.groups {
            let view = &group.view;
            joined.whole_ns = joined.whole_ns.saturating_add(view.whole_ns);
            joined.overhead_ns = joined.overhead_ns.saturating_add(view.overhead_ns);
            joined.off_cpu_ns =
                joined.off_cpu_ns.zip(view.off_cpu_ns).map(|(a, b)| a.saturating_add(b));
            joined.has_folds |= view.has_folds;
            joined.lacks_short_calls |= view.lacks_short_calls;
            joined.is_of_stored_calls |= view.is_of_stored_calls;
            // The groups' warnings may differ in their figures, so those of the first that has more stand for all.
            if view.health.warnings.len() > joined.health.warnings.len() {
                joined.health.warnings.clone_from(&view.health.warnings);
            }
            if view.rows.is_empty() {
                continue;
            }
            let total_ns = view.total_ns();
            joined.rows.push(TreeRow { name: group.name, total_ns, ..TreeRow::default() });
            joined.rows.extend(
                group.view.rows.into_iter().map(|row| TreeRow { depth: row.depth + 1, ..row }),
            );
        }
        joined
    }

    pub(crate) fn new(trace: &Trace, nodes: &Nodes, is_reversed: bool, whole: Times) -> Self {
        let (totals, names) = (nodes.totals(), &trace.names().functions);
        let (clock, has_cpu_time) = (trace.clock(), trace.has_cpu_time());
        let row = |index: usize| {
            let (node, total) = (&nodes.all[index], totals[index]);
            TreeRow {
                depth: node.depth as usize - 1,
                name: names[node.function as usize].clone(),
                definition: trace.definition(node.function as usize).clone(),
                calls: node.calls,
                counted_calls: node.counted_calls,
                total_ns: total.by(clock),
                self_ns: node.times.by(clock),
                cpu_ns: has_cpu_time.then_some(total.cpu),
                self_cpu_ns: has_cpu_time.then_some(node.times.cpu),
                overhead_ns: total.overhead,
                is_estimated: node.counted_calls > 0 || (is_reversed && total.variance > 0.0),
                is_self_estimated: node.times.variance > 0.0,
                is_guessed: node.is_guessed,
            }
        };
        Self {
            schema: SCHEMA,
            health: nodes.coverage.health(trace),
            rows: nodes.in_order(names, clock).into_iter().map(row).collect(),
            is_reversed,
            clock,
            whole_ns: whole.by(clock),
            off_cpu_ns: has_cpu_time.then_some(whole.wall.saturating_sub(whole.cpu)),
            overhead_ns: whole.overhead.saturating_add(nodes.coverage.slow_paths),
            has_folds: nodes.coverage.has_folds,
            lacks_short_calls: nodes.coverage.lacks_short_calls(trace),
            is_of_stored_calls: nodes.coverage.is_of_stored_calls,
        }
    }

    /// Each stack whose total time `is_shown`, as frames joined by `;`, with its self time. The time of
    /// any other stack stays with its caller.
    pub(crate) fn folded_stacks(
        &self,
        frame: fn(&str) -> String,
        is_shown: impl Fn(u64) -> bool,
    ) -> impl Iterator<Item = (String, u64)> {
        let mut own_ns: Vec<_> = self.rows.iter().map(|row| row.self_ns).collect();
        let mut callers = Vec::new();
        for (index, row) in self.rows.iter().enumerate() {
            callers.truncate(row.depth);
            if let Some(&caller) = callers.last().filter(|_| !is_shown(row.total_ns)) {
                own_ns[caller] =
                    u64::saturating_add(own_ns[caller], std::mem::take(&mut own_ns[index]));
                callers.push(caller);
            } else {
                callers.push(index);
            }
        }
        let mut stack = Vec::new();
        self.rows.iter().zip(own_ns).filter_map(move |(row, own_ns)| {
            stack.truncate(row.depth);
            stack.push(frame(&row.name));
            (own_ns > 0).then(|| (stack.join(";"), own_ns))
        })
    }

    /// What stands below the tree's table.
    pub(crate) fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        notes.extend(
            (self.total_ns() < self.whole_ns)
                .then(|| text::whole_of_shares(self.whole_ns, "traced")),
        );
        notes.extend((self.clock == Clock::Cpu).then(|| text::waiting_left_out(self.off_cpu_ns)));
        notes.extend(
            self.rows.iter().any(|row| row.is_self_estimated).then(|| text::SAMPLED_NOTE.into()),
        );
        let is_any_rough =
            self.rows.iter().any(|row| text::is_rough(row.total_ns, row.overhead_ns));
        notes.extend(is_any_rough.then(|| text::ROUGH_NOTE.into()));
        notes.extend(self.has_folds.then(|| FOLDED_NOTE.into()));
        notes.extend(text::overhead(self.overhead_ns));
        notes
    }

    /// The time in all rows.
    pub fn total_ns(&self) -> u64 {
        self.rows.iter().map(|row| row.self_ns).fold(0, u64::saturating_add)
    }
}

impl fmt::Display for CallTree {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let whole = self.whole_ns;
        let (own, function) = if self.is_reversed {
            (None, "function, and its callers")
        } else {
            (Some("self"), "function")
        };
        let heading: Vec<_> =
            ["calls", "total", "total%"].into_iter().chain(own).chain([function]).collect();
        let mut table = Table::new(&heading, &["self", "total%"]);
        for row in &self.rows {
            let time = |ns, is_estimated| text::marked_duration(ns, is_estimated || row.is_rough());
            let total = time(row.total_ns, row.is_estimated);
            let first = [text::count(row.calls), total, text::share(row.total_ns, whole)];
            let own = own.map(|_| time(row.self_ns, row.is_self_estimated));
            let name =
                text::indent(row.depth) + &row.name + text::polls(row.definition.counts_polls);
            table.push(first.into_iter().chain(own).chain([name]));
        }
        table.write(f)?;
        let notes = self.notes();
        if !self.rows.is_empty() && !notes.is_empty() {
            writeln!(f)?;
            notes.iter().try_for_each(|note| write_line(f, note))?;
        }
        Ok(())
    }
}
