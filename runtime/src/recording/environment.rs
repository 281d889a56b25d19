//! What `LUGE_OPTIONS` starts before `main`.

use std::path::{self, Path};

use luge_format::options::{Mode, Options, VARIABLE};
use luge_sys::{OwnCode, process};

use super::start::Request;
use super::{control, feature, lifecycle, patching};
use crate::error::Error;
use crate::host::{notices, start_up};
use crate::output::Target;
use crate::sites::imports::ImportFilter;
use crate::sites::plans;

/// Acts on `LUGE_OPTIONS`, if it is set and this is the first constructor that may.
pub fn start_from_environment() {
    lifecycle::register_early();
    let _own = OwnCode::enter();
    let Some(text) = std::env::var_os(VARIABLE) else { return };
    if !start_up::take_environment() || process::is_privileged() {
        return;
    }
    let mut options = match text.to_str().ok_or("it is not UTF-8".into()).and_then(Options::parse) {
        Ok(options) => options,
        Err(cause) => {
            return notices::print(&format!(
                "{VARIABLE} is ignored, and nothing is traced: {cause}"
            ));
        }
    };
    if let Some(number) = plans::receive_from_launcher()
        && let Some(plans) = plans::get(number)
    {
        let own_object = || luge_patcher::pin_object_at((start as *const ()).addr());
        if !plans.idle_runtime.is_empty()
            && own_object().is_some_and(|it| it.name() == plans.idle_runtime)
        {
            return;
        }
        options.plans = (!plans.is_empty()).then_some(number);
    }
    if options.proc_mem {
        let _ = control::lock().map(|mut control| control.selection.use_proc_mem(true));
    }
    if options.mode.is_some() {
        start_up::set_starting(true);
        notices::begin(options.notify.clone());
        start(&options).unwrap_or_else(|error| notices::report_failure(&error));
        start_up::set_starting(false);
    }
    for feature in feature::all() {
        feature.on_environment(&options).unwrap_or_else(|error| notices::print(&error.to_string()));
    }
}

fn start(options: &Options) -> Result<(), Error> {
    let output = options.output.as_deref().map(Path::new);
    let stream = output.filter(|_| options.mode == Some(Mode::Stream));
    feature::all().for_each(|feature| feature.before_environment(options));
    let request = Request {
        accept: &|_| Ok(()),
        is_from_environment: true,
        // The program may change its working directory before it exits.
        save_to: output.filter(|_| stream.is_none()).and_then(|path| path::absolute(path).ok()),
        ..Request::new(options, stream.map(Target::File))
    };
    patching::start(patching::lock_with_objects(&ImportFilter::of(options))?, request).map(drop)
}
