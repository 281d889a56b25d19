//! The trampolines: what a patched sled leads to.
//!
//! The files in `x86_64/` and `aarch64/` hold the machine code. Those beside this one serve both.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
#[path = "x86_64/apx.rs"]
mod apx;
mod calibration;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/counting.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/counting.rs")]
mod counting;
mod entry_points;
mod handled;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/handler_code.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/handler_code.rs")]
mod handler_code;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/import_calls.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/import_calls.rs")]
mod import_calls;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/import_frames.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/import_frames.rs")]
mod import_frames;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/import_registers.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/import_registers.rs")]
mod import_registers;
mod import_values;
mod offsets;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/samples.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/samples.rs")]
mod samples;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/slow.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/slow.rs")]
mod slow;
mod thread_exit;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/thunk_code.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/thunk_code.rs")]
mod thunk_code;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/trampoline.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/trampoline.rs")]
mod trampoline;
mod wake_thunks;

pub use calibration::calibrate;
pub use counting::counting_trampoline;
pub use handler_code::handler_trampoline;
pub use import_values::{ImportLayout, MAX_IMPORT_ARGUMENTS, ValueType, own_allocations};
pub use thread_exit::{end_unwound_calls, prepare_threads};
pub use trampoline::{exit_keeping_flags, import_trampoline, trampoline};
pub use wake_thunks::wake_thunk;
