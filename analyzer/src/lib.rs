//! Reads luge traces and LLVM XRay's logs, and turns them into reports, call trees, flame graphs and exports.
//!
//! Open a [`Trace`], then ask for a view of it. A trace needs no binary, and can be read on any
//! system. It may be cut off or damaged: what is whole is used, and [`Trace::warnings`] says what
//! is not. Events stay on disk, so memory follows the number of functions and distinct stacks.
//!
//! | View | Answers |
//! |---|---|
//! | [`Report`], [`Histogram`] | What did each function cost? How are its calls spread? |
//! | [`CallTree`], [`FlameGraph`] | Who called whom? |
//! | [`Slowest`] | What happened in that one call? |
//! | [`Stacks`] | What was each thread in? |
//! | [`Log`] | What did it log? |
//! | [`Query`] | Anything else, in the query language |
//! | [`Diff`] | What changed? |
//! | [`export`] | The same, in another tool |
//!
//! [`Trace::select`] narrows what any view shows, and [`Split`] takes one for each host, process or
//! thread. Views serialise to the command's JSON. They display as its tables, within the width of
//! the format, as in `{:80}`. Work is spread over rayon's pool, and no result depends on its size.
//!
//! ```
//! use luge_analyzer::{Report, Trace};
//!
//! #[luge::instrument_sled(name = "work")]
//! fn work() {}
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("trace.luge");
//! let recording = luge::Recording::builder().stream(&path)?;
//! work();
//! recording.stop()?;
//!
//! let report = Report::of(&Trace::open([path])?)?;
//! assert_eq!((report.functions[0].name.as_str(), report.functions[0].calls), ("work", 1));
//! # Ok(())
//! # }
//! ```
#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod annotated;
#[doc(hidden)]
pub mod async_bodies;
mod binary;
mod debug_info;
mod diff;
mod error;
pub mod export;
mod file_kind;
mod flame;
mod generics;
mod log;
mod off_cpu;
mod query;
mod recover;
mod replay;
mod report;
mod short_name;
mod sled_choice;
mod sled_table;
mod slowest;
mod sources;
mod split;
mod stacks;
mod symbols;
#[doc(hidden)]
pub mod table;
#[doc(hidden)]
pub mod text;
mod trace;
mod tree;
mod value;
#[doc(hidden)]
pub mod warnings;

pub use binary::{ListedFunction, Listing};
pub use diff::{Breach, Diff, FunctionDiff, Rule};
pub use error::Error;
#[doc(hidden)]
pub use file_kind::FileKind;
pub use flame::{FlameGraph, Weight};
pub use log::{Batch, Level, Log, LogFilter, Message, Tail};
pub use query::{Aggregate, Answer, Asking, Gap, Heard, Peer, Printed, Query};
pub use recover::{Recovered, recover};
pub use report::{Bucket, FunctionReport, Futures, Histogram, Metric, ProcessReport, Report};
#[doc(hidden)]
pub use sled_choice::SledChoice;
pub use slowest::{CallRow, Condition, SlowCall, Slowest};
pub use sources::{Definition, append_sources};
pub use split::{Group, Split};
pub use stacks::{OpenCall, Stacks, ThreadStack};
pub use trace::{By, Health, OpenOptions, Selection, Shed, SkippedFunction, Trace};
pub use tree::{CallTree, TreeRow};
pub use value::{Value, Values};

/// The version of the JSON that every view serialises to. Fields are only ever added within one.
const SCHEMA: u32 = 1;
