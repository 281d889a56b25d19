//! The machine code of the recorder.
#![allow(unsafe_code)]

pub mod claim;
pub mod cpu;
pub mod handled;
mod slow;
pub mod tls;
pub mod trampoline;
