//! The process's one recording: starting it, gathering its blocks, and stopping it, however the process goes on.
//!
//! The writer thread and traced threads run much of this. Those threads must not allocate, because a thread
//! that is inside a traced allocator may be waiting for them.
#![cfg(all(
    feature = "record",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_endian = "little",
    target_os = "linux",
    not(miri),
    not(luge_off)
))]

mod callbacks;
pub mod catalog;
pub mod collection;
pub mod collector;
pub mod control;
pub mod current;
pub mod drained;
pub mod environment;
pub mod feature;
pub mod flight;
pub mod lifecycle;
pub mod message_store;
pub mod overflow;
pub mod patching;
pub mod ring_file;
pub mod sampler;
pub mod start;
mod stream;
mod switches;
pub mod trees;
pub mod watch;
pub mod writer;
