//! Finds the sleds in this process and switches them while other threads run through them.
//!
//! This crate is internal to luge and may change in any release. A *provider* finds sites in the
//! loaded [`Object`]s; a [`Patcher`] groups them by function and points each at whichever
//! [`Hook`] its caller picks. What a hook does is the caller's business.
//!
//! Code never loses execute permission and is never left writable. Stubs are never unmapped, and
//! objects with sites are never unloaded. The crate is empty except on x86-64 Linux.
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

#[path = "arch/x86_64/mod.rs"]
mod arch;
mod compiled;
mod dynamic;
mod error;
mod imports;
mod loops;
mod memory;
mod memory_file;
mod near;
mod needs;
mod object;
mod object_file;
mod patcher;
mod segment;
mod sleds;
mod slots;
mod text;

pub use error::Error;
pub use imports::{Imported, imports, is_linked_statically};
pub use needs::may_call_any;
pub use object::{Object, build_id, is_in_program, loaded, loads, pin_object_at};
pub use patcher::{Hook, Patcher, Skipped, Trampoline, disarm, find_obstacles, is_in_use};
