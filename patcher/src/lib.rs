//! Finds the sleds in this process and switches them while other threads run through them.
//!
//! This crate is internal to luge and may change in any release. A *site* is an address that can be
//! patched: a sled, a slot of a global offset table (GOT), or the start of a probed function. A [`Patcher`] groups the sites of the
//! loaded [`Object`]s by function, and points each site at whichever [`Hook`] its caller picks.
//!
//! | Module | Job |
//! |---|---|
//! | `arch` | Encodes, decodes and stores machine code |
//! | `loader` | Lists the loaded objects, keeps them loaded, and reads their memory |
//! | `attribute`, `xray` | Read an object's tables of sleds |
//! | `allocator` | Says which imports and probes could deadlock `malloc` |
//! | `code` | Makes every write to code, to a GOT and to a waker's table |
//! | `patcher` | Numbers the functions, and decides which of them can be patched |
//!
//! Only `arch`, `loader` and `code` use `unsafe`.
//!
//! Code never loses execute permission and is never left writable. Stubs are never unmapped, and
//! objects with sites are never unloaded. The crate is empty except on x86-64 and AArch64 Linux.
#![cfg(all(
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_endian = "little",
    target_os = "linux"
))]

mod allocator;
#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64/mod.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64/mod.rs")]
mod arch;
mod attribute;
mod code;
mod discovery;
mod error;
mod functions;
mod instruction;
mod known_wakers;
mod loader;
mod object_file;
mod patcher;
mod process;
mod stub_target;
mod xray;

pub use code::{CloneThunks, Hook, WakeThunks};
pub use discovery::{Imported, ProbedObject, imports, objects_with_sleds, probed_object};
pub use error::Error;
pub use loader::Object;
pub use patcher::{
    Patcher, Skipped, disarm, find_obstacles, is_in_use, redirect_known_wakers, redirect_wakes,
    restore_wakes,
};
pub use process::{
    build_id, is_in_program, is_linked_statically, loaded, loads, may_call_any, pin_object_at,
};
