//! The primitives that are particular to the processor. They import nothing of luge's.
//!
//! Each file in `x86_64/` has a twin in `aarch64/`, which offers the same names to the rest of luge.

#[cfg_attr(target_arch = "x86_64", path = "x86_64/cpu.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/cpu.rs")]
pub mod cpu;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/exit_status.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/exit_status.rs")]
mod exit_status;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/own_mark.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/own_mark.rs")]
pub mod own_mark;
#[cfg(feature = "std")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/poll.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/poll.rs")]
pub(crate) mod poll;
#[cfg(target_arch = "aarch64")]
#[path = "aarch64/signal_frame.rs"]
pub mod signal_frame;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/stack.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/stack.rs")]
pub mod stack;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/thread_pointer.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/thread_pointer.rs")]
pub mod thread_pointer;
pub mod tls;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/trial.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/trial.rs")]
pub(crate) mod trial;

/// A system call and its first three arguments. The others are zero.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct SystemCall {
    pub number: core::ffi::c_long,
    pub arguments: [usize; 3],
}

/// What the processor can do.
#[derive(Clone, Copy)]
pub struct Features {
    /// Whether the processor has all that [`cpu::REQUIREMENTS`] names.
    pub can_record: bool,
    /// Whether the clock runs at one rate in every power state.
    pub has_invariant_clock: bool,
}
