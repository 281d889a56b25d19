//! The primitives that are particular to the processor. They import nothing of luge's.

pub mod cpu;
mod exit_status;
pub mod own_mark;
pub mod stack;
pub mod tls;
pub(crate) mod trial;
