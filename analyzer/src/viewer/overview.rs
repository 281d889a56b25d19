//! What the page needs to know before any view: the trace's length, and the names of its functions.

use luge_format::printable;
use serde::Serialize;

use crate::{Clock, Definition, Trace, short_name, text};

/// The crates that are folded away together, as `std`.
const STANDARD_CRATES: [&str; 3] = ["std", "core", "alloc"];
const BUILT_IN_TYPES: &str =
    "u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64 bool char str";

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
    /// The range that the page starts with.
    pub range_ns: Option<[u64; 2]>,
    /// Whether the command's options leave out functions or calls.
    is_filtered: bool,
}

#[derive(Serialize)]
struct Function<'a> {
    /// The whole name, and then ever shorter ones.
    names: Vec<String>,
    #[serde(rename = "crate")]
    crate_name: String,
    /// Whether trees count the function's polls.
    is_polled: bool,
    #[serde(flatten)]
    definition: &'a Definition,
}

/// The crate or outermost namespace of the function called `name`; empty if it has none.
pub fn crate_of(name: &str) -> String {
    let module = short_name::module(name);
    let first = module.split("::").next().unwrap_or_default();
    let is_built_in =
        first.starts_with(['[', '(', '&', '*']) || BUILT_IN_TYPES.split(' ').any(|it| it == first);
    if STANDARD_CRATES.contains(&first) || is_built_in { "std".into() } else { first.into() }
}

pub fn of<'a>(
    trace: &'a Trace,
    title: &'a str,
    comparison: Option<&'a [String; 2]>,
) -> Overview<'a> {
    let mut is_polled = Vec::from_iter(trace.definitions().iter().map(|it| it.counts_polls));
    for symbol in trace.names().symbols() {
        is_polled[symbol.function] |= symbol.is_async;
    }
    let function = |((name, definition), is_polled): ((&String, _), bool)| {
        let mut names = short_name::forms(&printable(name));
        // The whole name and the three shortest are enough.
        names.drain(1..names.len().saturating_sub(3).max(1));
        Function { names, crate_name: crate_of(name), is_polled, definition }
    };
    Overview {
        title,
        duration_ns: trace.health().duration_ns,
        began: trace.wall_ns(0).map(text::wall_time).unwrap_or_default(),
        processes: trace.processes().iter().map(|it| it.process.label()).collect(),
        has_cpu_time: trace.has_cpu_time(),
        clock: trace.for_graph().clock(),
        comparison,
        range_ns: None,
        is_filtered: trace.filter.functions.is_some() || trace.filter.is_by_time(),
        functions: trace
            .names()
            .functions
            .iter()
            .zip(trace.definitions())
            .zip(is_polled)
            .map(function)
            .collect(),
    }
}
