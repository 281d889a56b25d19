//! System calls and processor instructions, behind safe functions. Nothing here knows of tracing.
//!
//! This crate is internal to luge and may change in any release. Without the feature `std` it cannot
//! allocate, so all of it may run in a signal handler, in an allocator, or in a forked child. No function
//! of that part is a cancellation point. The crate is empty except on x86-64 and AArch64 Linux.
#![cfg_attr(not(feature = "std"), no_std)]
#![cfg(all(
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_endian = "little",
    target_os = "linux"
))]
#![allow(unsafe_code, reason = "wrapping unsafe calls is this crate's job")]
#![allow(
    named_asm_labels,
    reason = "Rust 1.89 objects even in naked functions, which are never copied"
)]

pub mod address_space;
pub mod arch;
pub mod barrier;
pub mod buffer;
pub mod clock;
#[cfg(feature = "std")]
pub mod descriptor;
mod errno;
pub mod liveness;
pub mod lock;
pub mod memory;
mod own_code;
pub mod peek;
pub mod perf;
pub mod proc_status;
pub mod process;
pub mod seccomp;
pub mod shared_file;
pub mod signal_chain;
pub mod signals;
#[cfg(feature = "std")]
pub mod socket;
pub mod spare_stack;
#[cfg(feature = "std")]
pub mod thread;
mod trial;
pub mod wait;

pub use arch::cpu::PAGE_BYTES;
pub use errno::Errno;
pub use own_code::{OwnCode, as_own_code, set_own_code};
pub use process::OnlyThread;
