//! Stored calls, merged by their stacks.

mod nodes;

use std::fmt;

pub(crate) use nodes::{Nodes, Period, ROOT};
use serde::Serialize;

use crate::table::{Table, write_line};
use crate::{Definition, Error, Health, SCHEMA, Split, Trace, text};

/// Who called whom, and for how long, over all threads. It displays as an indented table.
///
/// A tree is made of stored calls, so a short call's time stays with its caller. A call that is still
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
    /// Whether each row is followed by its callers. Then a row's calls and time are those of the
    /// function at depth 0, when it was reached that way.
    #[serde(rename = "reversed")]
    pub is_reversed: bool,
    /// The whole that shares are of: the time in all stored calls on the chosen threads and in the
    /// window. No choice of functions or of durations changes it.
    pub whole_ns: u64,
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
    /// The stored calls with this stack, unfinished ones included.
    pub calls: u64,
    /// The time in those calls.
    pub total_ns: u64,
    /// The part of that outside the rows below it.
    pub self_ns: u64,
    /// Whether any of those calls was left without an exit, so that these times are guesses.
    #[serde(rename = "guessed")]
    pub is_guessed: bool,
}

/// The time that shares are of, given the `nodes` of the calls that `trace` selects.
fn whole_ns(trace: &Trace, nodes: &Nodes) -> Result<u64, Error> {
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
        Ok(Self::new(trace, &nodes, false, whole_ns(trace, &nodes)?))
    }

    /// The part inside the functions that match `glob`, wherever they were called from.
    ///
    /// # Errors
    /// If no function matches, or the trace's files can no longer be read.
    pub fn callees(trace: &Trace, glob: &str) -> Result<Self, Error> {
        let is_wanted = trace.names().matching(glob)?;
        let nodes = Nodes::of(trace)?;
        Ok(Self::new(trace, &nodes.callees(&is_wanted), false, whole_ns(trace, &nodes)?))
    }

    /// The functions that match `glob`, each followed by its callers, with their total times.
    ///
    /// # Errors
    /// As for [`callees`](Self::callees).
    pub fn callers(trace: &Trace, glob: &str) -> Result<Self, Error> {
        let is_wanted = trace.names().matching(glob)?;
        let nodes = Nodes::of(trace)?;
        Ok(Self::new(trace, &nodes.callers(&is_wanted), true, whole_ns(trace, &nodes)?))
    }

    /// Every function followed by its callers, with their self times.
    ///
    /// # Errors
    /// If the trace's files can no longer be read.
    pub fn inverted(trace: &Trace) -> Result<Self, Error> {
        let nodes = Nodes::of(trace)?;
        let weights: Vec<_> = nodes.all.iter().map(|node| Some(node.self_time)).collect();
        Ok(Self::new(trace, &nodes.reversed(&weights), true, whole_ns(trace, &nodes)?))
    }

    /// The trees of `split` as one, each under a row with its group's name. `trace` is their whole.
    pub fn joined(trace: &Trace, split: Split<Self>) -> Self {
        let is_reversed = split.groups.iter().any(|it| it.view.is_reversed);
        let whole_ns = split.groups.iter().map(|it| it.view.whole_ns).fold(0, u64::saturating_add);
        let mut joined = Self::new(trace, &Nodes::default(), is_reversed, whole_ns);
        for group in split.groups.into_iter().filter(|it| !it.view.rows.is_empty()) {
            let total_ns = group.view.total_ns();
            joined.rows.push(TreeRow { name: group.name, total_ns, ..TreeRow::default() });
            joined.rows.extend(
                group.view.rows.into_iter().map(|row| TreeRow { depth: row.depth + 1, ..row }),
            );
        }
        joined
    }

    fn new(trace: &Trace, nodes: &Nodes, is_reversed: bool, whole_ns: u64) -> Self {
        let (totals, all, names) = (nodes.totals(), &nodes.all, &trace.names().functions);
        let row = |index: usize| TreeRow {
            depth: all[index].depth as usize - 1,
            name: names[all[index].function as usize].clone(),
            definition: trace.definition(all[index].function as usize).clone(),
            calls: all[index].calls,
            total_ns: totals[index],
            self_ns: all[index].self_time,
            is_guessed: all[index].is_guessed,
        };
        let rows = nodes.in_order(names).into_iter().map(row).collect();
        let health = trace.health().of_stored_calls();
        Self { schema: SCHEMA, health, rows, is_reversed, whole_ns }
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
            let time = |ns| text::marked_duration(ns, row.is_guessed);
            let first =
                [text::count(row.calls), time(row.total_ns), text::share(row.total_ns, whole)];
            let own = own.map(|_| time(row.self_ns));
            let name =
                text::indent(row.depth) + &row.name + text::polls(row.definition.counts_polls);
            table.push(first.into_iter().chain(own).chain([name]));
        }
        table.write(f)?;
        if !self.rows.is_empty() && self.total_ns() < whole {
            writeln!(f)?;
            write_line(f, &text::whole_of_shares(whole, "traced"))?;
        }
        Ok(())
    }
}
