//! What the public API does on targets and in builds that cannot record.

use std::path::Path;

use luge_format::options::Options;

use crate::error::{Error, ErrorKind};
use crate::event::Handle;
use crate::summary::Summary;

fn unsupported<T>() -> Result<T, Error> {
    let message = "recording is unsupported in this build: it needs x86-64 or AArch64 Linux, \
                   without Miri or `--cfg luge_off`";
    Err(Error::new(ErrorKind::Unsupported, message))
}

pub(crate) fn start(_: &Options, _: Option<&Path>, _: bool) -> Result<u64, Error> {
    unsupported()
}

pub(crate) fn snapshot(_: u64, _: &Path) -> Result<(), Error> {
    unsupported()
}

pub(crate) fn stop(_: u64) -> Result<Summary, Error> {
    unsupported()
}

pub(crate) fn listen() -> Result<(), Error> {
    Ok(())
}

pub(crate) fn trigger(_: &str) {}

pub(crate) fn dump(_: &Path) -> Result<(), Error> {
    unsupported()
}

pub(crate) fn on_unwind(_: u64) {}

#[derive(Debug)]
pub(crate) enum Installation {}

pub(crate) fn install_handler(_: &str, _: Handle) -> Result<Installation, Error> {
    unsupported()
}

/// Does nothing, since this build never reads the environment.
#[doc(hidden)]
pub extern "C" fn ignore_environment() {}

/// Just does `work`, since this build traces nothing.
#[doc(hidden)]
pub fn as_own_code<T>(work: impl FnOnce() -> T) -> T {
    work()
}
