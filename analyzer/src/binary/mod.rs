//! What the file of a program or library says of its functions: their sleds, names and source lines.

mod builds;
pub mod debug_info;
pub mod generics;
pub mod processor;
pub mod sled_table;
mod source_line;
pub mod symbols;

pub(crate) use builds::{Builds, Declared, LinesByBuild};
pub use source_line::Definition;
pub(crate) use source_line::SourceLine;
