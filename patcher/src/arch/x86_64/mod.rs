//! The machine code of sleds and stubs.

pub(crate) mod back_edge;
pub(crate) mod decode;
pub(crate) mod form;
pub(crate) mod sled;
pub(crate) mod stub;
