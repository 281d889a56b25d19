//! Edits that `luge build` makes to a program's table of sleds, after linking.

pub mod annotated;
pub mod async_bodies;
mod sled_choice;
mod small_functions;

pub use sled_choice::SledChoice;
