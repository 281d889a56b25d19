//! The functions of `luge.h`, which describes them.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use luge::Recording;

/// In the same object as `luge_start`, so that a linker which takes that takes the runtime's start.
#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".init_array")]
static INIT: extern "C" fn() = luge::__private::init;

const NONE_STARTED: &str = "`luge_start` has no recording on; call it first";

thread_local!(static ERROR: RefCell<CString> = RefCell::default());

/// It is held only for an instant, lest a forked child find it so.
fn recording() -> MutexGuard<'static, Option<Arc<Recording>>> {
    static RECORDING: Mutex<Option<Arc<Recording>>> = Mutex::new(None);
    RECORDING.lock().unwrap_or_else(PoisonError::into_inner)
}

fn status(work: impl FnOnce() -> Result<(), Box<dyn std::error::Error>>) -> c_int {
    luge::__private::as_own_code(|| {
        let Err(error) = work() else { return 0 };
        // It is gone if this thread is ending.
        let _ =
            ERROR.try_with(|it| it.replace(CString::new(error.to_string()).unwrap_or_default()));
        -1
    })
}

/// # Safety
/// `text` is null, or a C string that lasts for `'a`.
unsafe fn text<'a>(text: *const c_char) -> Result<&'a str, &'static str> {
    // SAFETY: the caller's promise.
    let text = if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } };
    text.to_str().map_err(|_| "the text is not UTF-8; give it as that")
}

/// # Safety
/// `options` is null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn luge_start(options: *const c_char) -> c_int {
    status(|| {
        // SAFETY: the caller's promise.
        let started = Arc::new(luge::__private::start_with_options(unsafe { text(options) }?)?);
        // One that the `luge` command has stopped is dropped, once the lock is free.
        let _earlier = recording().replace(started);
        Ok(())
    })
}

/// # Safety
/// `path` is null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn luge_snapshot(path: *const c_char) -> c_int {
    status(|| {
        let recording = recording().clone().ok_or(NONE_STARTED)?;
        // SAFETY: the caller's promise.
        Ok(recording.snapshot(unsafe { text(path) }?)?)
    })
}

/// If another thread is taking a snapshot, the recording stops when that is done.
#[unsafe(no_mangle)]
pub extern "C" fn luge_stop() -> c_int {
    status(|| {
        let recording = recording().take().ok_or(NONE_STARTED)?;
        Ok(Arc::into_inner(recording).map_or(Ok(()), |it| it.stop().map(drop))?)
    })
}

/// As `luge::listen`.
#[unsafe(no_mangle)]
pub extern "C" fn luge_listen() -> c_int {
    status(|| Ok(luge::listen()?))
}

/// It is empty if nothing has failed.
#[unsafe(no_mangle)]
pub extern "C" fn luge_error() -> *const c_char {
    luge::__private::as_own_code(|| {
        ERROR.try_with(|it| it.borrow().as_ptr()).unwrap_or(c"".as_ptr())
    })
}

/// For `rust_start.rs`, and so not in the header.
#[cfg(all(
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_endian = "little",
    target_os = "linux",
    not(luge_off)
))]
#[unsafe(no_mangle)]
pub extern "C" fn luge_set_standard_library(library: &'static luge::__private::StandardLibrary) {
    luge::__private::set_standard_library(library);
}

/// The first constructor of a Rust program that `luge build` links.
#[cfg(all(
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_endian = "little",
    target_os = "linux",
    not(luge_off)
))]
#[unsafe(no_mangle)]
pub extern "C" fn luge_postpone_start() {
    luge::__private::set_start_postponed(true);
}

/// The last constructor of such a program.
#[cfg(all(
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_endian = "little",
    target_os = "linux",
    not(luge_off)
))]
#[unsafe(no_mangle)]
pub extern "C" fn luge_resume_start() {
    luge::__private::set_start_postponed(false);
    luge::__private::init();
}
