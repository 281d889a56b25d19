//! All that is particular to AArch64: machine code, the reach of a jump, and the types of relocation.
//!
//! This module imports only [`crate::instruction`] and [`crate::stub_target`] from the rest of the crate.

pub(crate) mod back_edge;
pub(crate) mod code_pages;
pub(crate) mod decode;
pub(crate) mod detour;
mod edge;
pub(crate) mod form;
pub(crate) mod jump_table;
pub(crate) mod site_code;
pub(crate) mod sled;
pub(crate) mod stub;

/// How far a stub may lie from its site: the range of a `b`, less that of a conditional branch. A moved
/// conditional branch then still reaches its target.
pub(crate) const JUMP_REACH: u64 = (128 << 20) - (1 << 20) - 4096;
/// [`JUMP_REACH`], as error messages give it.
pub(crate) const JUMP_REACH_TEXT: &str = "127 MiB";

/// The relocation of a GOT slot that code reads directly.
pub(crate) const GLOB_DAT: u32 = 1025;
/// The relocation of a GOT slot that the procedure linkage table jumps through.
pub(crate) const JUMP_SLOT: u32 = 1026;
