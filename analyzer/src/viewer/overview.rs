//! What the page needs to know before any view: the trace's length, and the names of its functions.

use luge_format::printable;
use serde::Serialize;

use crate::{Clock, Definition, Trace, short_name, text};

/// The crates that are folded away together, as `std`.
const STANDARD_CRATES: [&str; 3] = ["std", "core", "alloc"];

#[derive(Serialize)]
pub struct Overview<'a> {
    title: &'a str,
    duration_ns: u64,
    /// When the trace began by the wall clock, in words.
    began: String,
    processes: Vec<String>,
    has_cpu_time: bool,
    /// The clock that the page starts with.
    clock: Clock,
    /// The earlier and the later trace that can be compared.
    comparison: Option<&'a [String; 2]>,
    functions: Vec<Function<'a>>,
}

#[derive(Serialize)]
struct Function<'a> {
    /// The whole name, and then ever shorter ones.
    names: Vec<String>,
    #[serde(rename = "crate")]
    crate_name: String,
    #[serde(flatten)]
    definition: &'a Definition,
}

/// The crate or outermost namespace of the function called `name`; empty if it has none.
pub fn crate_of(name: &str) -> String {
    let module = short_name::module(name);
    let first = module.split("::").next().unwrap_or_default();
    if STANDARD_CRATES.contains(&first) { "std".into() } else { first.into() }
}

pub fn of<'a>(
    trace: &'a Trace,
    title: &'a str,
    comparison: Option<&'a [String; 2]>,
) -> Overview<'a> {
    let function = |(name, definition): (&String, _)| {
        let mut names = short_name::forms(&printable(name));
        // The whole name and the three shortest are enough.
        names.drain(1..names.len().saturating_sub(3).max(1));
        Function { names, crate_name: crate_of(name), definition }
    };
    Overview {
        title,
        duration_ns: trace.health().duration_ns,
        began: trace.wall_ns(0).map(text::wall_time).unwrap_or_default(),
        processes: trace.processes().iter().map(|it| it.process.label()).collect(),
        has_cpu_time: trace.has_cpu_time(),
        clock: trace.for_graph().clock(),
        comparison,
        functions: trace.names().functions.iter().zip(trace.definitions()).map(function).collect(),
    }
}
