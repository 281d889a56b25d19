//! The places in the program that can be patched: their ids, who wants each, and switching them.
//!
//! A site has up to three *consumers*: the recording, queries, and the program's handlers.
#![cfg(all(
    feature = "record",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_endian = "little",
    target_os = "linux",
    not(miri),
    not(luge_off)
))]

pub mod arming;
mod claim;
pub mod fork_gate;
pub mod functions;
pub mod imports;
pub mod partial;
pub mod plans;
pub mod selection;
pub mod skipped;
pub mod spans;
pub mod wakes;
