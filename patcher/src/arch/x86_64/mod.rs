//! The machine code of sleds and stubs.

pub(crate) mod form;
pub mod own;
pub(crate) mod sled;
pub(crate) mod stub;
