//! What sleds need of this processor.
#![allow(unsafe_code)]

#[macro_use]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/instructions.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/instructions.rs")]
mod instructions;
pub(crate) mod peer;
mod site;
