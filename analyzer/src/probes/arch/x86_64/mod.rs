//! All that planning needs to know of x86-64.

pub mod detour;
mod moving;
mod prologue;
pub mod survey;
