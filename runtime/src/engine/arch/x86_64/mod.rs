//! The machine code of the recorder.
#![allow(unsafe_code)]

pub mod claim;
pub mod cpu;
pub mod debugger;
pub mod handled;
pub mod import;
mod probe;
mod slow;
pub mod tls;
pub mod trampoline;

pub use luge_patcher::own;
