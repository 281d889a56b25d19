//! The commands that read a binary or a trace.

use std::path::Path;

use luge_analyzer::{CallTree, Listing, Report, Slowest, Trace, export, write_flame_graph};

use crate::cli::{Filter, Format, Traces};
use crate::{Result, output};

const NONE_STORED: &str = "the trace stores no such calls. If `luge report` counts some, they \
                           were all short: record again with `--min-duration 0`";

fn open(traces: &Traces) -> Result<Trace> {
    let stdin = Path::new("/dev/stdin");
    let trace =
        Trace::open(traces.files.iter().map(|it| if it == Path::new("-") { stdin } else { it }))?;
    trace.warnings().iter().for_each(output::warn);
    Ok(trace)
}

fn call_tree(trace: &Trace) -> Result<CallTree> {
    let tree = CallTree::of(trace)?;
    if tree.rows.is_empty() {
        output::warn(NONE_STORED);
    }
    Ok(tree)
}

pub fn list(binary: &Path, filter: &Filter, json: bool) -> Result {
    output::print(&Listing::of(binary)?.filter(&filter.only, &filter.skip)?, json)
}

pub fn report(traces: &Traces, json: bool) -> Result {
    let report = Report::of(&open(traces)?)?;
    if report.functions.is_empty() {
        output::warn(
            "the trace is empty: no traced function was called while it was recorded. Check the \
             filter against `luge list BINARY`, and that the program reached those functions",
        );
    }
    output::print(&report, json)
}

pub fn tree(traces: &Traces, slowest: Option<(usize, String)>, json: bool) -> Result {
    let trace = open(traces)?;
    let Some((count, glob)) = slowest else { return output::print(&call_tree(&trace)?, json) };
    let slowest = Slowest::of(&trace, count, &glob)?;
    if slowest.calls.is_empty() {
        output::warn(NONE_STORED);
    }
    output::print(&slowest, json)
}

pub fn flame(traces: &Traces, path: &Path, title: Option<String>) -> Result {
    let tree = CallTree::of(&open(traces)?)?;
    let title = title.unwrap_or_else(|| match &traces.files[..] {
        [only] => only.file_name().unwrap_or_default().to_string_lossy().into(),
        many => format!("{} traces", many.len()),
    });
    output::write_file(path, &traces.files, |out| write_flame_graph(&tree, &title, out))?;
    if path != Path::new("-") {
        output::tell("", format_args!("wrote `{}`; open it in a browser", path.display()));
    }
    Ok(())
}

pub fn export(traces: &Traces, format: Format, path: &Path) -> Result {
    let trace = open(traces)?;
    match format {
        Format::Chrome => {
            output::write_file(path, &traces.files, |out| export::chrome(&trace, out))
        }
        Format::Folded => {
            let tree = call_tree(&trace)?;
            output::write_file(path, &traces.files, |out| export::folded(&tree, out))
        }
    }
}
