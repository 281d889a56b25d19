//! What a recording needs to know of a ring file, which may be truncated at any time. In a process that has
//! never had one, all of this does nothing.

use luge_recorder::callbacks::THREAD_FILE;

pub const LOSS_WARNING: &str = "the ring file was truncated or overwritten while in use, so the calls \
    and messages that it held are lost, and calls that were open then are not counted. Recording went on \
    in memory, which does not outlive a kill. Keep log rotation away from the file";

/// Whether blocks lie in the pages of a file.
pub fn is_open() -> bool {
    THREAD_FILE.get().is_some_and(|file| file.is_open())
}

/// Whether the file is known to be lost.
pub fn is_lost() -> bool {
    THREAD_FILE.get().is_some_and(|file| file.is_lost())
}

/// Looks for a truncation, and returns whether the file is lost.
pub fn check() -> bool {
    THREAD_FILE.get().is_some_and(|file| file.check())
}

/// Like [`check`], for a thread of the program that is about to touch the file's pages. A fault would kill
/// the process if the thread had SIGBUS blocked.
pub fn guard_thread() {
    if is_open() {
        luge_sys::signals::unblock_bus_errors();
        check();
    }
}
