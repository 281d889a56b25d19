//! What outlives the process: its memory in a core dump, a ring file, and a dump at a crash.
#![allow(unsafe_code)]

pub mod crash;
pub mod dump;
mod handlers;
mod keeping;
mod panics;
mod ring_file;
pub mod truncation;

pub use super::files::Place;
pub use keeping::Keeping;
pub use panics::on_unwind;
pub use ring_file::RingFile;
