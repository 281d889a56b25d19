//! Traces in the formats of other tools. Give each function a buffered writer.
//!
//! Each exports what the trace [selects](crate::Trace::select): [`folded`] and [`pprof`] its tree of all calls,
//! and the others its stored calls. None holds an end without its beginning. Timelines hold messages and
//! counters too.

mod chrome;
mod counters;
mod csv;
mod ctf;
mod folded;
mod parquet;
mod perfetto;
mod pprof;
mod rows;
mod time_order;
mod tracks;
mod xray;

pub use self::chrome::chrome;
pub use self::counters::counters;
pub use self::csv::csv;
pub use self::ctf::ctf;
pub use self::folded::folded;
pub use self::parquet::parquet;
pub use self::perfetto::perfetto;
pub use self::pprof::pprof;
#[doc(hidden)]
pub use self::tracks::health as timeline_health;
pub use self::xray::{xray, xray_instr_map};
