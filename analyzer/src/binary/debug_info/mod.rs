//! Reads DWARF, the debug information of a program or library.
//!
//! Nothing here is an error. Debug information that is absent, damaged or too large tells nothing.

mod file;
mod lines;
mod units;

pub(crate) use file::DebugInfo;
pub(crate) use units::{Subprogram, Units};
