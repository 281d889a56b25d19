//! All that runs inside a traced call: each thread's shadow stack, counters and event block, the ring of
//! full blocks, and the trampolines that lead to them.
//!
//! This crate is internal to luge and may change in any release. Its code may run in a signal handler or
//! in an allocator, so it never panics or waits without a limit. It has neither `std` nor `alloc`, so it
//! cannot allocate. What it needs from the layers above comes through [`callbacks`].
//!
//! Assembly reaches some statics by a PC-relative address, which a Rust `dylib` forbids for any that it
//! exports. So those statics are private, and each public function that uses one is `#[inline(never)]`.
//!
//! The crate is empty except on x86-64 and AArch64 Linux.
#![no_std]
#![cfg(all(
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_endian = "little",
    target_os = "linux"
))]
#![allow(
    named_asm_labels,
    reason = "Rust 1.89 objects even in naked functions, which are never copied"
)]

pub mod arch;
pub mod callbacks;
pub mod catalog_copies;
pub mod ids;
pub mod ledger;
pub mod overheads;
pub mod plan;
pub mod query_queue;
pub mod record;
pub mod ring;
pub mod session;
pub mod shared;
pub mod switches;
pub mod thread;
pub mod thread_list;
pub mod timing;
pub mod value;
pub mod wakers;
