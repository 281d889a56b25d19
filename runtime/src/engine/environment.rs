//! The recording that `LUGE_OPTIONS` starts before `main`, and how it tells of trouble.

use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::path::{self, Path};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use luge_format::notice::Notice;
use luge_format::options::{Mode, Options, VARIABLE};

use super::control::{self, NO_SLEDS};
use super::os::memory::Scratch;
use super::os::{self, OwnCode, signals};
use super::output::{self, Target};
use super::selection::Chosen;
use super::trigger::Folders;
use super::{allocator, black_box, live};
use crate::Error;

static IS_IGNORED: AtomicBool = AtomicBool::new(false);
static IS_POSTPONED: AtomicBool = AtomicBool::new(false);
static HAS_RESUMED: AtomicBool = AtomicBool::new(false);
static IS_STARTING: AtomicBool = AtomicBool::new(false);
/// Set if the variable asked for a recording: the socket of `luge record`, if that is listening.
static LISTENER: OnceLock<Option<String>> = OnceLock::new();

/// Keeps `LUGE_OPTIONS` from starting a recording, if an earlier constructor calls it.
#[doc(hidden)]
pub extern "C" fn ignore_environment() {
    IS_IGNORED.store(true, Relaxed);
}

/// While this is set, constructors leave `LUGE_OPTIONS` to a later one.
#[doc(hidden)]
pub fn set_start_postponed(is_postponed: bool) {
    IS_POSTPONED.store(is_postponed, Relaxed);
    HAS_RESUMED.store(!is_postponed, Relaxed);
}

/// Whether `luge build` linked the file that holds the runtime, and that file's constructors have run.
pub fn has_resumed_start() -> bool {
    HAS_RESUMED.load(Relaxed)
}

/// Whether the variable is being acted on, which is in a constructor.
pub fn is_starting() -> bool {
    IS_STARTING.load(Relaxed)
}

/// Whether the variable asked for a recording, so that there is no caller to return an error to.
pub fn has_started_recording() -> bool {
    LISTENER.get().is_some()
}

pub fn start_from_environment() {
    super::lifecycle::register_early();
    let _own = OwnCode::new();
    let Some(text) = std::env::var_os(VARIABLE) else { return };
    // Only once, however often the constructor runs.
    if IS_POSTPONED.load(Relaxed) || IS_IGNORED.swap(true, Relaxed) || os::is_privileged() {
        return;
    }
    match text.to_str().ok_or("it is not UTF-8".into()).and_then(Options::parse) {
        Ok(options) => {
            if options.proc_mem {
                let _ = control::lock().map(|mut control| control.selection.use_proc_mem(true));
            }
            IS_STARTING.store(true, Relaxed);
            if options.mode.is_some() {
                LISTENER.get_or_init(|| options.notify.clone());
                start(&options).unwrap_or_else(|error| report_failure(&error));
            }
            if !options.rules.is_empty() {
                let routed = black_box::require().and_then(|it| it.route(&options.rules, None));
                routed.map(drop).unwrap_or_else(|error| print(&error.to_string()));
            }
            if let Some(path) = &options.query {
                live::answer_query_at(path.as_ref());
            }
            IS_STARTING.store(false, Relaxed);
            if let Some(path) = &options.listen {
                let path = path.as_deref().map(|path| output::expand(path.as_ref()));
                live::listen(path.as_deref()).unwrap_or_else(|error| print(&error.to_string()));
            }
        }
        Err(cause) => print(&format!("{VARIABLE} is ignored, and nothing is traced: {cause}")),
    }
}

fn start(options: &Options) -> Result<(), Error> {
    let output = options.output.as_deref().map(Path::new);
    let stream = output.filter(|_| options.mode == Some(Mode::Stream));
    allocator::prepare_for(&options.imports);
    let mut control = control::lock_with_objects(&options.imports)?;
    let (_, chosen) =
        control.start(options, stream.map(Target::File), Folders::default(), &|_| Ok(()))?;
    if let Some(running) = &mut control.running {
        running.is_from_environment = true;
        // The program may change its working directory before it exits.
        running.save_to =
            output.filter(|_| stream.is_none()).and_then(|it| path::absolute(it).ok());
    }
    report_start(&chosen, true);
    Ok(())
}

/// Tells what the filter took, at the start or when a library has been loaded.
pub fn report_start(chosen: &Chosen, is_first: bool) {
    let (functions, misses) = (chosen.functions.count() as u64, chosen.misses.clone());
    // A black box is worth recording by itself.
    let extra = u64::from(black_box::service().is_some());
    let (available, functions) = (chosen.available as u64 + extra, functions + extra);
    if !notify(&Notice::Started { available, functions, misses }) && is_first {
        match available {
            0 => print(NO_SLEDS),
            _ => chosen.misses.iter().for_each(|(_, miss)| print(miss)),
        }
    }
    // `luge record` finds them in the trace.
    if !matches!(LISTENER.get(), Some(Some(_))) {
        chosen.warnings.iter().for_each(|warning| print(warning));
    }
}

/// Tells, once, that the trace which the variable asked for is missing or cut short.
pub fn report_failure(error: &Error) {
    static IS_TOLD: AtomicBool = AtomicBool::new(false);
    // The trace itself says that late processes are left out, and there may be thousands of them.
    let is_alone = is_starting() && matches!(LISTENER.get(), Some(None));
    if output::is_left_out() && !is_alone {
        return;
    }
    let text = error.to_string();
    if LISTENER.get().is_some() && !IS_TOLD.swap(true, Relaxed) && !notify(&Notice::Failed(text)) {
        print(&error.to_string());
    }
}

fn notify(notice: &Notice) -> bool {
    let Some(Some(listener)) = LISTENER.get() else { return false };
    let send = || {
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(Duration::from_secs(2)))?;
        socket.send_to(&notice.encode(std::process::id()), listener)
    };
    send().is_ok()
}

/// Prints a line without allocating or taking a lock, as a signal handler must.
pub fn print_from_anywhere(message: std::fmt::Arguments) {
    let mut line = Scratch::new();
    output::put_text(&mut line, format_args!("luge: {message}\n"));
    let _ = signals::without_raising(|| os::write(libc::STDERR_FILENO, line.bytes()?));
}

fn print(message: &str) {
    let line = format!("luge: {}\n", luge_format::printable(message));
    let _ = signals::without_raising(|| io::stderr().write_all(line.as_bytes()));
}
