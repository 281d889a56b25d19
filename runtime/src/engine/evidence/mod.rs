//! What outlives the process: its memory in a core dump, a ring file, and a dump at a crash.
#![allow(unsafe_code)]

pub mod crash;
pub mod dump;
mod handlers;
mod keeping;
mod panics;
mod place;
mod ring_file;

pub use keeping::Keeping;
pub use panics::on_unwind;
pub use place::Place;
pub use ring_file::RingFile;
