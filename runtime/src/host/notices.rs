//! Tells of a recording that `LUGE_OPTIONS` asked for, which has no caller to return an error to. The notices
//! go to `luge record` if that is listening, and otherwise to standard error.

use std::fmt;
use std::os::unix::net::UnixDatagram;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use luge_format::notice::Notice;
use luge_sys::buffer::MappedBuffer;
use luge_sys::{descriptor, signals};

use super::start_up;
use crate::error::Error;

/// Set if `LUGE_OPTIONS` asked for a recording: the socket of `luge record`, if that is listening.
static LISTENER: OnceLock<Option<String>> = OnceLock::new();
/// Whether this process found a stream's file so far past its size limit that it wrote nothing.
static IS_LEFT_OUT: AtomicBool = AtomicBool::new(false);

/// Notes that `LUGE_OPTIONS` has asked for a recording. `listener` is the socket of `luge record`.
pub fn begin(listener: Option<String>) {
    LISTENER.get_or_init(|| listener);
}

/// Whether `LUGE_OPTIONS` asked for a recording.
pub fn are_wanted() -> bool {
    LISTENER.get().is_some()
}

/// Whether `luge record` started this process.
pub fn has_listener() -> bool {
    matches!(LISTENER.get(), Some(Some(_)))
}

pub fn set_left_out(is_left_out: bool) {
    IS_LEFT_OUT.store(is_left_out, Relaxed);
}

/// Reports, once, that the trace which `LUGE_OPTIONS` asked for is missing or cut short.
pub fn report_failure(error: &Error) {
    static IS_TOLD: AtomicBool = AtomicBool::new(false);
    // The trace itself says that late processes are left out, and there may be thousands of them.
    let is_alone = start_up::is_starting() && !has_listener();
    if !are_wanted() || (IS_LEFT_OUT.load(Relaxed) && !is_alone) || IS_TOLD.swap(true, Relaxed) {
        return;
    }
    if !send(&Notice::Failed(error.to_string())) {
        print(&error.to_string());
    }
}

/// Sends `notice` to `luge record`, and returns whether that succeeded.
pub fn send(notice: &Notice) -> bool {
    let Some(Some(listener)) = LISTENER.get() else { return false };
    let send = || {
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(Duration::from_secs(2)))?;
        socket.send_to(&notice.encode(std::process::id()), listener)
    };
    send().is_ok()
}

/// Prints a line without allocating or taking a lock, as a signal handler must.
pub fn print_from_anywhere(message: fmt::Arguments) {
    let mut line = MappedBuffer::new();
    line.put_text(format_args!("luge: {message}\n"));
    let _ = signals::without_raising(|| descriptor::write(libc::STDERR_FILENO, line.bytes()?));
}

/// Prints a line, with any control characters escaped.
pub fn print(message: &str) {
    print_from_anywhere(format_args!("{}", luge_format::printable(message)));
}
