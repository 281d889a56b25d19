//! The machine code of the recorder.
#![allow(unsafe_code)]

pub mod claim;
pub mod cpu;
pub mod tls;
pub mod trampoline;
