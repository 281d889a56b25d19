//! What the public API does in a build that can record.

use std::path::Path;
use std::time::Duration;

use luge_format::options::Options;
use luge_sys::OwnCode;
pub use luge_sys::as_own_code;

use crate::error::Error;
use crate::event::Handle;
use crate::features;
#[cfg(feature = "handlers")]
pub(crate) use crate::features::handlers::Installation;
pub use crate::host::start_up::ignore_environment;
use crate::output::Target;
use crate::recording::start::{Request, require_matches};
use crate::recording::{control, environment, patching};
use crate::sites::imports::ImportFilter;
use crate::sites::selection::Matches;
use crate::summary::Summary;

pub(crate) fn start_from_environment() {
    features::register_all();
    environment::start_from_environment();
}

/// Starts a recording, and returns its id.
pub(crate) fn start(
    options: &Options,
    stream: Option<&Path>,
    allow_empty: bool,
) -> Result<u64, Error> {
    features::register_all();
    let accept = &|matches: &Matches| {
        let hint = "If plugins will bring the functions, call `allow_empty`";
        let accepted = if allow_empty { Ok(()) } else { require_matches(matches) };
        accepted.map_err(|error| Error::new(error.kind(), format!("{error}. {hint}")))
    };
    let request = Request { accept, ..Request::new(options, stream.map(Target::File)) };
    let (id, _) =
        patching::start(patching::lock_with_objects(&ImportFilter::of(options))?, request)?;
    Ok(id)
}

pub(crate) fn snapshot(id: u64, path: &Path) -> Result<(), Error> {
    let _own = OwnCode::enter();
    control::lock()?.recording_with_id(id)?.snapshot(Target::File(path), Duration::MAX)
}

pub(crate) fn stop(id: u64) -> Result<Summary, Error> {
    let _own = OwnCode::enter();
    control::stop(id)
}

pub(crate) fn dump(path: &Path) -> Result<(), Error> {
    let _own = OwnCode::enter();
    control::lock()?.dump(Target::File(path), Duration::MAX)
}

/// Notes that a panic is dropping the recording with this `id`.
pub(crate) fn on_unwind(id: u64) {
    let _own = OwnCode::enter();
    if let Ok(control) = control::lock()
        && let Ok(recording) = control.recording_with_id(id)
    {
        recording.on_unwind();
    }
}

pub(crate) fn listen() -> Result<(), Error> {
    features::register_all();
    #[cfg(feature = "live")]
    return features::live::listen(None);
    #[cfg(not(feature = "live"))]
    Err(Error::left_out("live"))
}

/// Asks for a snapshot. Does nothing without the feature `triggers`, as no recording can then have a trigger.
#[cfg_attr(not(feature = "triggers"), expect(unused_variables))]
pub(crate) fn trigger(why: &str) {
    #[cfg(feature = "triggers")]
    features::triggers::trigger(why);
}

#[cfg(not(feature = "handlers"))]
#[derive(Debug)]
pub(crate) enum Installation {}

#[cfg_attr(not(feature = "handlers"), expect(unused_variables))]
pub(crate) fn install_handler(glob: &str, handle: Handle) -> Result<Installation, Error> {
    features::register_all();
    #[cfg(feature = "handlers")]
    return features::handlers::install(glob, handle);
    #[cfg(not(feature = "handlers"))]
    Err(Error::left_out("handlers"))
}
