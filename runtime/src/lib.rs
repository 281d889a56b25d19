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
//! The attribute is all a program needs for `luge record -- PROGRAM`. To record from inside the program, see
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
//! A library should depend on luge with `default-features = false`. The crate is then `no_std` and has
//! sleds only, which the final program may record. Its messages are kept if that program keeps messages.
//!
//! The default feature, `runtime`, has all that a program can do. A smaller program takes `record`, which
//! is `Recording`, `LUGE_OPTIONS` and `luge record`, and adds any of `budget`, `crashes`, `handlers`,
//! `imports`, `live`, `messages`, `queries` and `triggers`. The features `log` and `tracing` feed the black
//! box from those crates, and `tracing` also takes spans for calls.
//!
//! Luge records on x86-64 and AArch64 Linux. On any other target, under Miri, and with `--cfg luge_off`
//! in `RUSTFLAGS`, there are no sleds or messages, and starting a recording fails as unsupported.
#![cfg_attr(not(feature = "record"), no_std)]
#![cfg_attr(
    not(all(
        feature = "runtime",
        feature = "drain",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        target_endian = "little",
        target_os = "linux",
        not(miri),
        not(luge_off)
    )),
    allow(dead_code, unused_imports, reason = "the layers have parts that only some features use")
)]
#![allow(
    named_asm_labels,
    reason = "Rust 1.89 objects even in naked functions, which are never copied"
)]

#[cfg(feature = "alloc")]
extern crate alloc;

#[macro_use]
mod api;
mod drain;
#[cfg(feature = "record")]
mod error;
#[cfg(feature = "record")]
mod event;
mod expose;
mod features;
mod host;
mod loggable;
mod output;
mod recording;
mod sites;
mod sleds;
#[cfg(feature = "record")]
mod summary;

#[cfg(feature = "log")]
pub use api::messages::from_log::Logger;
#[cfg(feature = "tracing")]
pub use api::messages::from_tracing::TracingLayer;
pub use api::messages::{Channel, Counter};
pub use loggable::Level;
pub use loggable::values::Loggable;
pub use luge_macros::{Loggable, instrument_sled};
#[cfg(feature = "record")]
pub use {
    api::handler::Handler,
    api::recording::{Builder, Recording},
    error::{Error, ErrorKind},
    event::Event,
    luge_format::options::{OnFull, Timing},
    summary::Summary,
};

/// Lets the `luge` command list, record and query this process while it runs.
///
/// This starts one sleeping thread, and opens a Unix socket that only the same user and root can use. Nothing
/// is patched or buffered until a client asks. Calling it again does nothing, and neither does calling it
/// where luge cannot record.
///
/// # Errors
/// If the socket or the thread cannot be made.
#[cfg(feature = "record")]
pub fn listen() -> Result<(), Error> {
    api::runtime::listen()
}

/// Asks for a snapshot, if a flight recorder with a trigger or a snapshot folder is on and is not in its
/// cooldown. The snapshot holds the first 200 bytes of `why`.
///
/// This function never allocates, so it may be called from anywhere, even a signal handler. It does not wait
/// for the snapshot, except in a forked child, where the calling thread writes it.
#[cfg(feature = "record")]
pub fn trigger(why: &str) {
    api::runtime::trigger(why);
}

/// Writes the black box to `path`, with what a flight recorder holds if one is on. No thread waits.
///
/// # Errors
/// If there is neither a channel nor a flight recorder, or the file cannot be written.
#[cfg(feature = "record")]
pub fn dump(path: impl AsRef<std::path::Path>) -> Result<(), Error> {
    api::runtime::dump(path.as_ref())
}

/// Runs the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/annotating.md")]
#[doc = include_str!("../../docs/recording.md")]
#[doc = include_str!("../../docs/live.md")]
#[doc = include_str!("../../docs/messages.md")]
#[doc = include_str!("../../docs/queries.md")]
#[doc = include_str!("../../docs/waits.md")]
struct Manual;

/// What the macros expand to. Nothing in here is stable.
#[doc(hidden)]
pub mod __private {
    pub use core::convert::identity;
    pub use core::future::Future;
    pub use core::option::Option::{None, Some};
    pub use core::result::Result::{Err, Ok};

    pub use luge_macros::{__instrument, __log, __unlinted_names};

    pub use crate::api::constructor::init;
    pub use crate::api::messages::on::exported::*;
    #[cfg(feature = "record")]
    pub use crate::api::{
        recording::start_with_options,
        runtime::{as_own_code, ignore_environment},
    };
    #[cfg(all(
        feature = "drain",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        target_endian = "little",
        target_os = "linux",
        not(miri),
        not(luge_off)
    ))]
    pub use crate::drain::Drain;
    pub use crate::expose::Exposed;
    pub use crate::loggable::values::{Address, Pen, code_of, loggable, require_plain};
    pub use crate::sleds::awaiting::{Resume, Try};
    pub use crate::sleds::future::{Life, PollSleds, traced, traced_with_results};
    pub use crate::sleds::value::{RecordableValue, ToValue, Value};
    pub use crate::sleds::{Never, call_once};
    #[cfg(all(
        feature = "record",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        target_endian = "little",
        target_os = "linux",
        not(miri),
        not(luge_off)
    ))]
    pub use {
        crate::host::program::set_standard_library, crate::host::standard_library::StandardLibrary,
        crate::host::start_up::set_start_postponed, luge_recorder::record::FORCE_RUST_PATHS,
        luge_recorder::timing,
    };

    /// Imported by glob beside a container, so that its items may name the attribute bare.
    pub mod attribute {
        pub use crate::instrument_sled;
    }
}
