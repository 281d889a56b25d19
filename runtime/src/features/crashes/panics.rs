//! A dump when a panic ends the process.

use std::sync::Once;

use luge_recorder::record;
use luge_sys::{OwnCode, process};

use super::{dump_file, panic_log};
use crate::host::program;
use crate::host::standard_library::PANIC_TEXT_BYTES;

/// The exit status of a Rust program whose `main` panicked.
const STATUS: i32 = 101;

extern "C" fn on_panic(text: &[u8; PANIC_TEXT_BYTES], len: usize) {
    if dump_file::is_armed() {
        // A reader can then tell what the thread was in, however quickly that unwinds.
        record::store_open_calls();
        let _own = OwnCode::enter();
        panic_log::note(text, len);
    }
}

fn dump_at_exit() {
    dump_file::write(format_args!("exit status {STATUS}, as after a panic"), true);
}

#[cfg(target_env = "gnu")]
fn watch_exit() {
    extern "C" fn check(status: std::ffi::c_int, _: *mut std::ffi::c_void) {
        if status == STATUS {
            dump_at_exit();
        }
    }
    process::at_exit_with_status(check);
}

/// Registers the exit handler. Only glibc passes it the exit status, so here the status has to be searched
/// for.
#[cfg(not(target_env = "gnu"))]
fn watch_exit() {
    extern "C" fn dump_after_panic() {
        // The search can match a value that is not the status, so a match counts only after a panic.
        if panic_log::has_any() {
            dump_at_exit();
        }
    }
    luge_sys::handler_for_status!(check, STATUS, dump_after_panic);
    process::at_exit(check);
}

/// From now on, panics are noted, and one that ends the process is dumped.
pub fn watch() {
    static ONCE: Once = Once::new();
    // The hook cannot be changed during a panic.
    let library = program::standard_library();
    if !(library.is_panicking)() {
        ONCE.call_once(|| {
            (library.listen_to_panics)(on_panic);
            watch_exit();
        });
    }
}
