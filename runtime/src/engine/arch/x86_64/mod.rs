//! The machine code of the recorder.
#![allow(unsafe_code)]

mod apx;
pub mod claim;
pub mod cpu;
pub mod debugger;
#[cfg(not(target_env = "gnu"))]
pub mod exit_status;
pub mod handled;
pub mod import;
mod probe;
mod slow;
pub mod tls;
pub mod trampoline;

pub use luge_patcher::own;
