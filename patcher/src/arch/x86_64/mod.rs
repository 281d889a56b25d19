//! All that is particular to x86-64: machine code, the reach of a jump, and the types of relocation.
//!
//! This module imports only [`crate::instruction`] and [`crate::stub_target`] from the rest of the crate.

pub(crate) mod back_edge;
pub(crate) mod code_pages;
pub(crate) mod decode;
pub(crate) mod detour;
pub(crate) mod form;
pub(crate) mod jump_table;
pub(crate) mod site_code;
pub(crate) mod sled;
pub(crate) mod stub;

/// How far a stub may lie from its site: the range of a 32-bit displacement, less a page to spare.
pub(crate) const JUMP_REACH: u64 = i32::MAX as u64 - 4096;
/// [`JUMP_REACH`], as error messages give it.
pub(crate) const JUMP_REACH_TEXT: &str = "2 GiB";

/// The relocation of a GOT slot that code reads directly.
pub(crate) const GLOB_DAT: u32 = 6;
/// The relocation of a GOT slot that the procedure linkage table jumps through.
pub(crate) const JUMP_SLOT: u32 = 7;
