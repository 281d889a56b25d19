//! Traces in the formats of other tools. Give each function a buffered writer.

mod chrome;
pub(crate) mod folded;

pub use chrome::chrome;
pub use folded::folded;
