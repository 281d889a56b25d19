//! Each traced thread's state: its layout, its memory, and what other threads may do with it.
//!
//! Only the thread writes to its state, and only while it is *busy*. Others read it under the
//! [`handshake`], which is why every field is atomic.

#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64/attach.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64/attach.rs")]
pub(crate) mod attach;
mod capture;
pub(crate) mod file_pages;
pub mod handshake;
pub(crate) mod mapping;
mod recent_calls;
pub(crate) mod records;
pub mod registry;
pub mod sampling;
pub(crate) mod scratch;
pub mod shared_pages;
pub(crate) mod state;
pub(crate) mod totals;
pub(crate) mod tree;
pub(crate) mod tree_capture;
pub(crate) mod tree_index;
pub(crate) mod word;

pub use file_pages::ROOM_BYTES;
pub use state::Thread;
pub use totals::{Sums, Totals};
pub use tree::Tree;
pub use tree_capture::{CpuReading, Moment};

/// The atomics and fence that [`handshake`] uses. The model check replaces them with loom's.
mod sync {
    pub use core::sync::atomic::{AtomicBool, AtomicU8, compiler_fence as owner_fence};
}
