//! The recorder. `docs/architecture.md` explains how its parts fit.
//!
//! Code in [`thread`] runs inside traced calls, perhaps in a signal handler or an allocator. It
//! must not allocate, panic, or wait for a lock. The same holds for whatever the writer thread
//! calls, because a traced thread may be waiting for it.

mod allocator;
#[path = "arch/x86_64/mod.rs"]
mod arch;
mod arguments;
mod arming;
pub(crate) mod black_box;
mod budget;
mod catalog;
mod collector;
mod control;
mod desk;
mod environment;
mod evidence;
mod files;
pub(crate) mod handlers;
mod imports;
mod launch;
mod lifecycle;
mod live;
mod memory_copy;
mod os;
mod output;
mod overflow;
mod partial;
mod program;
pub(crate) mod query;
mod refilter;
mod ring;
mod selection;
mod session;
mod shortcut;
mod size_limit;
mod skipped;
mod standard_library;
mod thread;
mod trigger;
mod watch;
mod writer;

pub(crate) use control::{dump, on_unwind, snapshot, start, stop};
pub(crate) use environment::start_from_environment;
pub use environment::{ignore_environment, set_start_postponed};
pub(crate) use live::listen;
pub use os::as_own_code;
pub use program::set_standard_library;
pub use standard_library::StandardLibrary;
pub use thread::FORCE_RUST_PATHS;
pub(crate) use trigger::trigger;
