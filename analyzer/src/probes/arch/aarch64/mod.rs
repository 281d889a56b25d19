//! All that planning needs to know of AArch64.

pub mod detour;
mod moving;
pub mod survey;
