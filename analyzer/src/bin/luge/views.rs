//! The commands that read a binary or a trace, and show it.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use luge_analyzer::probes::ProbedFile;
use luge_analyzer::warnings::Abridged;
use luge_analyzer::{
    CallTree, Clock, Diff, Error, FlameGraph, Health, Histogram, Listing, Report, Slowest, Split,
    Stacks, Trace, WaitReport,
};
use serde::Serialize;

use crate::cli::{self, ListFilter, Order, Traces};
use crate::reading::Sources;
use crate::{Result, output, reading};

/// The exit status when a rule of `diff` is broken.
const RULE_BROKEN: u8 = 3;
pub const NONE_STORED: &str = "the trace stores no such calls. If `luge report` counts some, they \
                               were all short: record again with `--min-duration 0`";
const NONE_CALLED: &str = "the trace is empty: no such function was called while it was recorded. \
                           Check the filters against `luge list BINARY`, and that the program \
                           reached those functions. A subscriber's own filter may hide spans of `tracing`";
const NO_FUTURES: &str = "the trace has no whole future of those functions. `luge stacks` lists those that are \
                          still pending. A trace from `--no-waits` or an earlier release has none";

pub fn list(binary: &Path, filter: &ListFilter, json: bool) -> Result {
    let (of_sleds, everything) = (Listing::of(binary), ["*".to_owned()]);
    let listing = match (of_sleds, &filter.probe[..]) {
        (Ok(listing), []) => listing,
        (Ok(listing), globs) => listing.with_probes(&[&ProbedFile::open(binary)?], globs)?,
        (Err(cause), globs) => {
            // A file whose sleds cannot be read is no file without sleds.
            let is_plain = |file: &ProbedFile| {
                matches!(&cause, Error::Binary { problem, .. } if problem.starts_with("has no sleds"))
                    && file.has_symbols()
            };
            let file = ProbedFile::open(binary).ok().filter(is_plain).ok_or(cause)?;
            Listing::of_functions(Vec::new())
                .with_probes(&[&file], if globs.is_empty() { &everything } else { globs })?
        }
    };
    print_listing(listing, filter, json)
}

pub fn print_listing(listing: Listing, filter: &ListFilter, json: bool) -> Result {
    let listing = listing.filter(&filter.globs.only, &filter.globs.skip)?;
    output::print(&if filter.merge_generics { listing.merge_generics() } else { listing }, json)
}

/// Prints `view`, or one for each group. `notes` gives its health, and what to say if it is empty.
fn show<V: Display + Serialize>(
    traces: &Traces,
    json: bool,
    view: impl Fn(&Trace) -> Result<V, Error>,
    notes: fn(&V) -> (&Health, Option<&'static str>),
) -> Result {
    let trace = reading::open(&traces.files, &traces.reading, Sources::only_in_json(json))?;
    let warn = |views: Vec<&V>| {
        let mut seen = BTreeSet::new();
        let warnings = views.iter().flat_map(|view| &notes(view).0.warnings);
        let warnings: Vec<_> = warnings.filter(|&warning| seen.insert(warning)).cloned().collect();
        // One view's warnings are abridged already, but each of many groups may have its own.
        let shown =
            if views.len() > 1 { Abridged::of(&warnings, "--json").shown } else { warnings };
        shown.into_iter().for_each(output::warn);
        // A view is called empty only if every group is.
        if let Some(Some(note)) = views.iter().map(|view| notes(view).1).min() {
            if traces.reading.has_window() {
                let lasted = luge_analyzer::text::duration(trace.health().duration_ns);
                output::warn(format_args!(
                    "the window has no such calls; widen `--since` and `--until`. The trace lasts {lasted}"
                ));
            } else {
                output::warn(note);
            }
        }
    };
    match &traces.by {
        None => output::print(&view(&trace).inspect(|it| warn(vec![it]))?, json),
        Some(by) => {
            let split = Split::of(&trace, by, view)?;
            warn(split.groups.iter().map(|group| &group.view).collect());
            output::print(&split, json)
        }
    }
}

pub fn report(cli::Report { sort, top, histogram, waits, json, traces }: &cli::Report) -> Result {
    if let Some(glob) = waits {
        let view = |trace: &Trace| WaitReport::of(trace, glob);
        return show(traces, *json, view, |it| {
            (&it.health, it.functions.is_empty().then_some(NO_FUTURES))
        });
    }
    if let Some(glob) = histogram {
        return show(traces, *json, |trace| Histogram::of(trace, glob), |it| (&it.health, None));
    }
    let view = |trace: &Trace| {
        let mut report = Report::of(trace)?;
        match sort {
            Some(Order::Name) => report.functions.sort_by(|a, b| a.name.cmp(&b.name)),
            Some(Order::Most(metric)) => report.sort_by(*metric),
            None => {}
        }
        report.keep_first(top.map_or(usize::MAX, Into::into));
        Ok(report)
    };
    show(traces, *json, view, |it| (&it.health, it.functions.is_empty().then_some(NONE_CALLED)))
}

pub fn tree(
    arguments @ cli::Tree { callees, callers, conditions, json, traces, .. }: &cli::Tree,
) -> Result {
    if let Some((count, glob)) = arguments.slowest().unwrap_or_else(|mistake| cli::misuse(&mistake))
    {
        let view = |trace: &Trace| Slowest::of(trace, count, glob, conditions);
        return show(traces, *json, view, |it| {
            (&it.health, it.calls.is_empty().then_some(NONE_STORED))
        });
    }
    let view = |trace: &Trace| match (callees, callers) {
        (Some(glob), _) => CallTree::callees(trace, glob),
        (_, Some(glob)) => CallTree::callers(trace, glob),
        _ => CallTree::of(trace),
    };
    show(traces, *json, view, |it| (&it.health, it.rows.is_empty().then_some(NONE_STORED)))
}

pub fn stacks(traces: &Traces, json: bool) -> Result {
    show(traces, json, Stacks::of, |it| (&it.health, None))
}

/// One tree, with any groups of `traces` at its root.
pub fn one_tree(
    trace: &Trace,
    traces: &Traces,
    view: fn(&Trace) -> Result<CallTree, Error>,
) -> Result<CallTree, Error> {
    match &traces.by {
        Some(by) => Ok(CallTree::joined(trace, Split::of(trace, by, view)?)),
        None => view(trace),
    }
}

/// Repeats none of the warnings that the user `has_seen`.
pub fn flame(
    cli::Flame { output: path, title, inverted, time_order, diff, weight, waits, traces }: &cli::Flame,
    has_seen: &[String],
) -> Result {
    let warn = |warnings: &[String]| {
        warnings.iter().filter(|it| !has_seen.contains(it)).for_each(output::warn);
    };
    let open = |files: &[_]| reading::open(files, &traces.reading, Sources::Shown);
    let tree = |trace: &Trace| {
        let view = if *inverted { CallTree::inverted } else { CallTree::of };
        one_tree(trace, traces, view).inspect(|tree| warn(&tree.health.warnings))
    };
    let trace = open(&traces.files)?;
    if *time_order || !weight.is_empty() {
        if trace.clock() == Clock::Cpu {
            cli::misuse(
                "`--time-order` draws elapsed time, and `--weight` none; leave out `--clock cpu`",
            );
        }
        warn(&trace.health().of_stored_calls().warnings);
    }
    let graph = match (diff, waits) {
        (_, Some(glob)) => {
            let report = WaitReport::of(&trace, glob)?;
            warn(&report.health.warnings);
            if report.functions.is_empty() {
                return Err(NO_FUTURES.into());
            }
            FlameGraph::of_waits(&report)
        }
        (Some(before), _) => {
            let before = open(std::slice::from_ref(before))?;
            let mut both = [before.for_graph(), trace.for_graph()];
            if both[0].clock() != both[1].clock() {
                both = [before, trace];
            }
            FlameGraph::of_change(&tree(&both[0])?, &tree(&both[1])?)
        }
        _ if !weight.is_empty() => FlameGraph::weighted(&trace, weight)?,
        _ if *time_order => FlameGraph::in_time_order(&trace)?,
        _ => FlameGraph::of(&tree(&trace.for_graph())?),
    };
    warn(graph.warnings());
    let graph = graph.title(&title.clone().unwrap_or_else(|| match &traces.files[..] {
        [only] => only.file_name().unwrap_or_default().to_string_lossy().into(),
        many => format!("{} traces", many.len()),
    }));
    let sources: Vec<_> = traces.files.iter().chain(diff).cloned().collect();
    output::write_file(path, &sources, |out| graph.write(out))?;
    if path != Path::new("-") {
        output::note(format_args!("wrote `{}`; open it in a browser", path.display()));
    }
    Ok(())
}

pub fn diff(arguments @ cli::Diff { fail_if, json, reading, .. }: &cli::Diff) -> Result<u8> {
    let [before, after] = arguments.sides().unwrap_or_else(|mistake| cli::misuse(mistake));
    let read = |path: &PathBuf| {
        let report = reading::report(path, reading, Sources::only_in_json(*json))?;
        for warning in &report.health.warnings {
            output::warn(format_args!("`{}`: {warning}", path.display()));
        }
        Ok::<_, Error>(report)
    };
    let read_all = |paths: &[PathBuf]| paths.iter().map(read).collect::<Result<Vec<_>, _>>();
    let mut diff = Diff::among(read_all(before)?, read_all(after)?)?;
    fail_if.iter().try_for_each(|rule| diff.check(rule))?;
    // A reader that has had enough must not turn a failure into a pass.
    output::print(&diff, *json)
        .or_else(|error| if output::is_closed_pipe(&*error) { Ok(()) } else { Err(error) })?;
    if diff.breaches.is_empty() {
        return Ok(0);
    }
    output::note(format_args!("functions that break a rule: {}", diff.breaches.len()));
    Ok(RULE_BROKEN)
}
