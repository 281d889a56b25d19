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
//! | [`Stacks`] | What was each thread in, and what was each future waiting for? |
//! | [`WaitReport`] | Where did an async function's futures wait? |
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

mod append_sources;
mod binary;
mod cursor;
mod error;
pub mod export;
mod post_link;
#[doc(hidden)]
pub mod probes;
mod profile;
mod read;
mod replay;
mod short_name;
#[doc(hidden)]
pub mod table;
#[doc(hidden)]
pub mod text;
mod trace;
mod value;
mod viewer;
mod views;
mod waits;
#[doc(hidden)]
pub mod warnings;

pub use append_sources::append_sources;
pub use binary::Definition;
pub use binary::processor::Processor;
pub use error::Error;
#[doc(hidden)]
pub use post_link::{SledChoice, annotated, async_bodies};
pub use read::{FileKind, OpenOptions, Recovered, recover};
pub use trace::{By, Clock, Health, Selection, Shed, SkippedFunction, Trace};
pub use value::{Value, Values};
#[doc(hidden)]
pub use viewer::{Comparison, Viewer};
pub use views::diff::{Breach, Change, Diff, FunctionDiff, Rule};
pub use views::flame::{FlameGraph, Weight};
pub use views::listing::{ListedFunction, Listing, Probing};
pub use views::log::{Batch, Level, Log, LogFilter, Message, Tail};
pub use views::query::{Aggregate, Answer, Gap, Printed, Query, QueryClient, Reported, SiteNames};
pub use views::report::{
    Bucket, FunctionReport, Futures, Histogram, Metric, ProcessReport, Report,
};
pub use views::slowest::{CallRow, Condition, SlowCall, Slowest};
pub use views::split::{Group, Split};
pub use views::stacks::{OpenCall, PendingFuture, Stacks, ThreadStack};
pub use views::tree::{CallTree, TreeRow};
pub use views::wait_report::{FutureState, FutureTimes, WaitReport, WaitRow};
pub use waits::{Activity, Await, Party, Wait, Waker, WakerKind};

/// The version of the JSON that every view serialises to. Fields are only ever added within one.
const SCHEMA: u32 = 1;
