//! The commands that stand in for Cargo's.
//!
//! Each runs Cargo's command of the same name once, with the user's arguments. Cargo in turn runs this
//! program as its [`wrapper`] of `rustc`, and as its [`runner`] of programs.

mod building;
mod clib;
mod graph;
mod plan;
mod project;
mod runner;
mod running;
mod tasks;
mod unit;
mod wrapper;

use std::ffi::OsString;
use std::path::Path;

pub use building::build;
pub use clib::clib;
pub use running::run;

use crate::Result;

/// The status with which Cargo ends when it fails.
pub const CARGO_FAILED: u8 = 101;

/// Acts as the wrapper or the runner, if the command line `words` calls this program by either's name.
/// Returns the status to exit with.
pub fn act_for_cargo(words: &[OsString]) -> Option<Result<u8>> {
    let (link, arguments) = words.split_first()?;
    match Path::new(link).file_name()?.to_str()? {
        wrapper::NAME => Some(wrapper::run(arguments)),
        runner::NAME => Some(runner::run(link.as_ref(), arguments)),
        _ => None,
    }
}
