//! How far the program's constructors have got with `LUGE_OPTIONS`.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

/// Only a file that `luge build` has linked postpones the start, until its own constructors have run.
const NEVER_POSTPONED: u8 = 0;
const POSTPONED: u8 = 1;
const RESUMED: u8 = 2;

static POSTPONEMENT: AtomicU8 = AtomicU8::new(NEVER_POSTPONED);
static IS_IGNORED: AtomicBool = AtomicBool::new(false);
static IS_STARTING: AtomicBool = AtomicBool::new(false);

/// Keeps `LUGE_OPTIONS` from starting a recording, if an earlier constructor calls this.
#[doc(hidden)]
pub extern "C" fn ignore_environment() {
    IS_IGNORED.store(true, Relaxed);
}

/// While the start is postponed, constructors leave `LUGE_OPTIONS` to a later one.
#[doc(hidden)]
pub fn set_start_postponed(is_postponed: bool) {
    POSTPONEMENT.store(if is_postponed { POSTPONED } else { RESUMED }, Relaxed);
}

/// Whether `luge build` linked the file that holds the runtime, and that file's constructors have run.
pub fn has_resumed() -> bool {
    POSTPONEMENT.load(Relaxed) == RESUMED
}

/// Whether the caller is the one to act on `LUGE_OPTIONS`, however often the constructor runs.
pub fn take_environment() -> bool {
    POSTPONEMENT.load(Relaxed) != POSTPONED && !IS_IGNORED.swap(true, Relaxed)
}

pub fn set_starting(is_starting: bool) {
    IS_STARTING.store(is_starting, Relaxed);
}

/// Whether a constructor is acting on `LUGE_OPTIONS` now.
pub fn is_starting() -> bool {
    IS_STARTING.load(Relaxed)
}
