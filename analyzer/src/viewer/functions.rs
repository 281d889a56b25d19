//! The table of functions, and the page of one.

use serde::Serialize;

use super::question::for_tree;
use super::recent::Recent;
use crate::profile::Times;
use crate::views::tree::{self, Nodes};
use crate::{Bucket, CallTree, Error, FunctionReport, Report, Trace, TreeRow, text};

const ENDED_NOTE: &str = "These are the calls that ended in the range, each as a whole. The flame graph cuts calls \
                          at the range's edges instead.";

/// What has been added up of one scope.
pub struct Summary {
    trace: Trace,
    report: Report,
    histograms: Vec<Vec<Bucket>>,
    /// The tree, and the time that its shares are of.
    tree: Recent<(), (Nodes, Times)>,
}

#[derive(Serialize)]
pub struct Table {
    columns: Vec<&'static str>,
    rows: Vec<Row>,
    warnings: Vec<String>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Row {
    function: usize,
    /// What follows the function's name, such as `[partial]`.
    marks: String,
    /// Each column's text, as `luge report` has it, and its number.
    cells: Vec<(String, Option<u64>)>,
    /// The share of the whole that is the function's self time.
    share: f64,
}

#[derive(Serialize)]
pub struct FunctionPage {
    /// A table with just the function's own row, or none if it was not called.
    table: Table,
    buckets: Vec<Bucket>,
    /// The calls of the first bucket, if those were too short to be stored.
    short_calls: u64,
    counted_calls: u64,
    missing_calls: u64,
    callers: Vec<Neighbour>,
    callees: Vec<Neighbour>,
}

/// The calls between the function and another.
#[derive(Serialize)]
struct Neighbour {
    function: usize,
    calls: u64,
    total: String,
    /// Their share of the function's total.
    share: f64,
}

impl Summary {
    pub fn of(trace: Trace) -> Result<Self, Error> {
        let (report, histograms) = Report::with_histograms(&trace)?;
        Ok(Self { trace, report, histograms, tree: Recent::default() })
    }

    pub fn table(&self) -> Table {
        self.table_of(self.report.functions.iter())
    }

    fn table_of<'a>(&self, functions: impl Iterator<Item = &'a FunctionReport>) -> Table {
        let (report, metrics) = (&self.report, self.report.metrics());
        let row = |function: &FunctionReport| Row {
            function: self.trace.names().index_of(&function.name).unwrap_or_default(),
            marks: function.marked_name().split_off(function.name.len()),
            cells: metrics.iter().map(|&it| (report.cell(function, it), it.of(function))).collect(),
            share: function.self_ns as f64 / report.whole_ns.max(1) as f64,
        };
        let is_of_ended = report.is_finished_only && self.trace.filter.window_ns != (0..u64::MAX);
        Table {
            columns: metrics.iter().map(|metric| metric.name()).collect(),
            rows: functions.map(row).collect(),
            warnings: report.health.warnings.clone(),
            notes: is_of_ended
                .then(|| ENDED_NOTE.into())
                .into_iter()
                .chain(report.notes())
                .collect(),
        }
    }

    pub fn function(&self, function: usize) -> Result<FunctionPage, Error> {
        let (trace, names) = (&for_tree(&self.trace), self.trace.names());
        let tree = self.tree.get(&(), || {
            let nodes = Nodes::of(trace)?;
            tree::whole(trace, &nodes).map(|whole| (nodes, whole))
        })?;
        let (nodes, whole) = (&tree.0, tree.1);
        let is_wanted = Vec::from_iter((0..names.functions.len()).map(|it| it == function));
        let neighbours = |nodes: Nodes, is_reversed| {
            let tree = CallTree::new(trace, &nodes, is_reversed, whole);
            let total_ns = tree.rows.first().map_or(0, |own| own.total_ns).max(1);
            let neighbour = |row: &TreeRow| Neighbour {
                function: names.index_of(&row.name).unwrap_or_default(),
                calls: row.calls,
                total: text::marked_duration(row.total_ns, row.is_estimated || row.is_rough()),
                share: row.total_ns as f64 / total_ns as f64,
            };
            tree.rows.iter().filter(|row| row.depth == 1).map(neighbour).collect()
        };
        let own = self.report.functions.iter().find(|it| it.name == names.functions[function]);
        Ok(FunctionPage {
            table: self.table_of(own.into_iter()),
            buckets: self.histograms.get(function).cloned().unwrap_or_default(),
            short_calls: own.map_or(0, |it| it.short_calls),
            counted_calls: own.map_or(0, |it| it.counted_calls),
            missing_calls: own.map_or(0, |it| it.missing_calls),
            callers: neighbours(nodes.callers(&is_wanted), true),
            callees: neighbours(nodes.callees(&is_wanted), false),
        })
    }
}
