//! The views of a trace. Each is made by replaying the trace, displays as a table and serialises to JSON.

pub mod diff;
pub mod flame;
pub mod listing;
pub mod log;
pub mod query;
pub mod report;
pub mod slowest;
pub mod split;
pub mod stacks;
pub mod tree;
pub mod wait_report;
