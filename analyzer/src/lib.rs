//! Reads luge traces, and turns them into reports, call trees, flame graphs and exports.
//!
//! Open a [`Trace`], then ask for a view of it. A trace needs no binary, and can be read on any
//! system. It may be cut off or damaged: what is whole is used, and [`Trace::warnings`] says what
//! is not. Events stay on disk, so memory follows the number of functions and distinct stacks.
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

mod binary;
mod error;
pub mod export;
mod flame;
mod replay;
mod report;
mod slowest;
mod text;
mod trace;
mod tree;
mod value;

pub use binary::{ListedFunction, Listing};
pub use error::Error;
pub use flame::write_flame_graph;
pub use report::{FunctionReport, Futures, ProcessReport, Report};
pub use slowest::{CallRow, SlowCall, Slowest};
pub use trace::{Health, Shed, Trace};
pub use tree::{CallTree, TreeRow};
pub use value::{Value, Values};

/// The version of the JSON that every view serialises to. Fields are only ever added within one.
const SCHEMA: u32 = 1;
