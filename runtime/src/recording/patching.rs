//! The one way to get sleds patched: finding them, claiming the process, and hearing of new libraries.

use luge_sys::OwnCode;
use luge_sys::arch::cpu;

use super::control::{self, Control, ControlGuard};
use super::start::Request;
use super::{callbacks, feature, lifecycle};
use crate::error::{Error, ErrorKind};
use crate::sites::imports::ImportFilter;
use crate::sites::selection::{Consumer, Found, Matches};

const ALREADY_RECORDING: &str = "this process is being recorded already, perhaps by `luge record`, \
    `luge start` or `LUGE_OPTIONS`; there can be only one recording at a time";
const PATCHED_BY_ANOTHER: &str =
    "another copy of luge in this process has patched it; stop its recording first";

/// Takes the control lock, with every loaded object's sleds known, and its sites for `imports`.
pub fn lock_with_objects(imports: &ImportFilter) -> Result<ControlGuard, Error> {
    luge_patcher::pin_object_at((on_object_loaded as *const ()).addr());
    let found = Found::now(imports);
    let mut control = control::lock()?;
    control.selection.adopt(found, imports);
    Ok(control)
}

pub fn require_processor() -> Result<(), Error> {
    if cpu::features().can_record {
        return Ok(());
    }
    let cause = format!("this processor is unsupported: tracing needs {}", cpu::REQUIREMENTS);
    Err(Error::new(ErrorKind::Unsupported, cause))
}

/// Gets the process ready for the sleds that `consumer` will want, until `Selection::remove_consumer`.
/// `control` is from [`lock_with_objects`], or that function has been called before.
pub fn add_consumer(control: &mut Control, consumer: Consumer) -> Result<(), Error> {
    require_processor()?;
    if !control.selection.add_consumer(consumer, on_object_loaded) {
        let cause =
            if consumer == Consumer::Recording { ALREADY_RECORDING } else { PATCHED_BY_ANOTHER };
        return Err(Error::new(ErrorKind::AlreadyRecording, cause));
    }
    let _ = luge_recorder::callbacks::CALLBACKS.set(&callbacks::CALLBACKS);
    lifecycle::prepare();
    luge_recorder::shared::prepare();
    Ok(())
}

/// Starts a recording under `control`, and releases that lock. Returns the recording's id, and what its
/// filter takes.
pub fn start(mut control: ControlGuard, request: Request) -> Result<(u64, Matches), Error> {
    let is_from_environment = request.is_from_environment;
    control.stop_inherited();
    if control.is_recording() {
        return Err(Error::new(ErrorKind::AlreadyRecording, ALREADY_RECORDING));
    }
    add_consumer(&mut control, Consumer::Recording)?;
    let started = control.start(request)?;
    drop(control);
    // A library that another thread loaded meanwhile found no claim to announce itself to.
    if !is_from_environment {
        on_object_loaded();
    }
    Ok(started)
}

/// Called by the constructor of each object with sleds that is loaded while this copy has the claim.
extern "C" fn on_object_loaded() {
    let _own = OwnCode::enter();
    let imports = control::lock().and_then(|control| Ok(control.recording()?.imports().clone()));
    if let Ok(mut control) = lock_with_objects(&imports.unwrap_or_default()) {
        control.cover_new_objects();
    }
    feature::all().for_each(|feature| feature.on_object_loaded());
}
