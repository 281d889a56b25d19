//! What a message is made of. This module needs only `core`.
#![allow(dead_code, reason = "a build that keeps no messages needs only a part")]

mod level;
pub(crate) mod statement;
pub(crate) mod values;

pub use level::Level;
