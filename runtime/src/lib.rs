//! A function tracer for Rust programs in production.
//!
//! [`instrument_sled`] leaves a nop at a function's entry and at each exit. A recording patches
//! those nops, in the running process, into jumps that time every call. The `luge` command turns
//! the trace into reports and flame graphs.
//!
//! ```
//! #[luge::instrument_sled]
//! fn checksum(bytes: &[u8]) -> u32 {
//!     bytes.iter().fold(0, |sum, &byte| sum.rotate_left(5) ^ u32::from(byte))
//! }
//! # assert_eq!(checksum(&[1, 2]), 34);
//! ```
//!
//! That is all a program needs for `luge record -- PROGRAM`. To record from inside it, see
//! `Recording`.
//!
//! While off, a function pays for two nops. While on, a call costs little more than two reads of
//! the clock. Luge has a thread only to stream, to listen, to copy messages, or to keep to a budget or
//! triggers. It installs a signal handler only for a crash dump or a dump signal.
//!
//! [`log!`] keeps messages in a *black box* that is always on, and that outlives a crash.
//!
//! # Features and targets
//!
//! A library should depend on luge with `default-features = false`. That leaves out the `runtime`
//! feature: the crate is then `no_std` and has sleds only, which the final program may record. Its
//! messages are kept if that program has the runtime. The features `log` and `tracing` feed the black
//! box from those crates.
//!
//! Luge records on x86-64 Linux. On any other target, under Miri, and with `--cfg luge_off` in
//! `RUSTFLAGS`, there are no sleds or messages, and starting a recording fails as unsupported.
#![cfg_attr(not(feature = "runtime"), no_std)]

#[cfg(feature = "alloc")]
extern crate alloc;

pub use luge_macros::{Loggable, instrument_sled};
#[cfg(feature = "log")]
pub use messages::from_log::Logger;
#[cfg(feature = "tracing")]
pub use messages::from_tracing::TracingLayer;
pub use messages::loggable::Loggable;
pub use messages::{Channel, Counter, Level};

#[cfg(feature = "runtime")]
#[cfg_attr(
    not(all(target_arch = "x86_64", target_os = "linux", not(miri), not(luge_off))),
    path = "unsupported.rs"
)]
#[allow(
    named_asm_labels,
    reason = "Rust 1.89 objects even in naked functions, which are never copied"
)]
mod engine;
#[cfg(feature = "runtime")]
mod error;
mod expose;
#[cfg(feature = "runtime")]
mod handler;
#[macro_use]
mod messages;
#[cfg(feature = "runtime")]
mod recording;
mod sleds;
#[cfg(feature = "runtime")]
mod summary;

#[cfg(feature = "runtime")]
pub use {
    error::{Error, ErrorKind},
    handler::{Event, Handler},
    luge_format::options::OnFull,
    recording::{Builder, Recording},
    summary::Summary,
};

/// Lets the `luge` command list, record and query this process while it runs.
///
/// It starts one sleeping thread, and opens a Unix socket that only the same user and root can
/// use. Nothing is patched or buffered until a client asks. Calling it again does nothing, and
/// neither does calling it where luge cannot record.
///
/// # Errors
/// If the socket or the thread cannot be made.
#[cfg(feature = "runtime")]
pub fn listen() -> Result<(), Error> {
    engine::listen(None)
}

/// Has a snapshot taken, if a flight recorder with a trigger or a snapshot folder is on and is not
/// in its cooldown. The snapshot holds the first 200 bytes of `why`.
///
/// It never waits or allocates, so it may be called from anywhere, even a signal handler.
#[cfg(feature = "runtime")]
pub fn trigger(why: &str) {
    engine::trigger(why);
}

/// Writes the black box to `path`, with what a flight recorder holds if one is on. No thread waits.
///
/// # Errors
/// If there is neither a channel nor a flight recorder, or the file cannot be written.
#[cfg(feature = "runtime")]
pub fn dump(path: impl AsRef<std::path::Path>) -> Result<(), Error> {
    engine::dump(path.as_ref())
}

/// Runs the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/annotating.md")]
#[doc = include_str!("../../docs/recording.md")]
#[doc = include_str!("../../docs/live.md")]
#[doc = include_str!("../../docs/messages.md")]
#[doc = include_str!("../../docs/queries.md")]
struct Manual;

/// What the macros expand to. Nothing in here is stable.
#[doc(hidden)]
pub mod __private {
    pub use core::convert::identity;
    pub use core::future::Future;
    pub use core::option::Option::{None, Some};
    pub use core::result::Result::{Err, Ok};

    pub use luge_macros::{__instrument, __log, __unlinted_names};

    #[cfg(all(
        feature = "runtime",
        target_arch = "x86_64",
        target_os = "linux",
        not(miri),
        not(luge_off)
    ))]
    pub use crate::engine::{
        FORCE_RUST_PATHS, StandardLibrary, set_standard_library, set_start_postponed,
    };
    #[cfg(feature = "runtime")]
    pub use crate::engine::{as_own_code, ignore_environment};
    pub use crate::expose::Exposed;
    pub use crate::messages::loggable::{Address, Pen, code_of, loggable, require_plain};
    pub use crate::messages::on::exported::*;
    #[cfg(feature = "runtime")]
    pub use crate::recording::start_with_options;
    pub use crate::sleds::arch::init;
    pub use crate::sleds::awaiting::{Resume, Try};
    pub use crate::sleds::future::{Life, PollSleds, traced, traced_with_results};
    pub use crate::sleds::value::{RecordableValue, ToValue, Value};
    pub use crate::sleds::{Never, call_once};

    /// Imported by glob beside a container, so that its items may name the attribute bare.
    pub mod attribute {
        pub use crate::instrument_sled;
    }
}
