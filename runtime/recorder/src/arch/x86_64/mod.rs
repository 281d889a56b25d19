//! The trampolines: what a patched sled leads to.
#![allow(unsafe_code)]

mod apx;
mod calibration;
mod counting;
mod entry_points;
mod handled;
mod import_calls;
mod import_frames;
mod import_values;
mod slow;
mod trampoline;
mod wake_thunks;

pub use calibration::calibrate;
pub use counting::counting_trampoline;
pub use handled::handler_trampoline;
pub use import_calls::own_allocations;
pub use import_frames::{end_unwound_calls, prepare_threads};
pub use import_values::{ImportLayout, MAX_IMPORT_ARGUMENTS, ValueType};
pub use trampoline::{exit_keeping_flags, import_trampoline, trampoline};
pub use wake_thunks::wake_thunk;
