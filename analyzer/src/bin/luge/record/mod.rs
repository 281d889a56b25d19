//! `luge record`: runs a command with `LUGE_OPTIONS` set, which its descendants inherit.

mod destination;
mod drain;
mod notices;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use luge_format::options::{Mode, OnFull, Options, VARIABLE};

use self::destination::Destination;
pub use self::drain::act_as_drain;
use self::drain::{Drain, Drained};
use self::notices::{Listener, NoticeSummary};
use crate::cli::Record;
use crate::launching::{shell_status, socket_folder, spawn, write_bits_for_descendants};
use crate::probing::Launch;
use crate::sys::signals;
use crate::{Result, output, settings};

/// The exit status when luge failed, and not the command.
pub const FAILED: u8 = 125;

/// Returns the status to exit with.
pub fn run(arguments: Record) -> Result<u8> {
    let Record { output, settings, command, .. } = arguments;
    let options = settings::resolve_stream(settings, OnFull::Wait)?;
    let recording = Recording::prepare(options, &output, Some(&command[0]))?;
    let mut child = Command::new(&command[0]);
    child.args(&command[1..]).envs(recording.variables());
    let obstacle = recording.launch.obstacle.clone();
    Ok(recording.run(&mut child)?.complain(|_| {
        let cause = obstacle.unwrap_or_else(|| {
            format!(
                "neither `{}` nor anything that it ran has sleds and luge's runtime. Build it with \
                 `luge build`, put `#[luge::instrument_sled]` on the functions to trace, or name some with \
                 `--probe`. A setuid program, or one whose environment is cleared, cannot be recorded this way",
                command[0].display()
            )
        });
        format!("nothing was traced: {cause}")
    }))
}

/// A recording whose processes have yet to start.
pub struct Recording {
    _folder: tempfile::TempDir,
    listener: Listener,
    destination: Destination,
    options: String,
    max_size: Option<u64>,
    launch: Launch,
}

pub struct Recorded {
    /// The command's exit status.
    pub status: u8,
    /// The trace's file, if anything was traced.
    pub trace: Option<PathBuf>,
    summary: NoticeSummary,
}

impl Recording {
    /// If the command's `program` is given, it gets the runtime in case it has none.
    pub fn prepare(settings: Options, output: &Path, program: Option<&OsStr>) -> Result<Self> {
        let folder = socket_folder()?;
        let launch = Launch::prepare(&settings, program, folder.path())?;
        let listener = Listener::bind(folder.path())?;
        let destination = Destination::open(output, folder.path())?;
        let options = Options {
            mode: Some(Mode::Stream),
            output: Some(luge_format::path::escape(destination.path_for_programs())),
            append: true,
            probes: Vec::new(),
            notify: Some(listener.path().into()),
            max_size: settings.max_size.or_else(|| Some(settings::default_max_size(output))),
            ..settings
        };
        let max_size = options.max_size;
        let options = options.to_text().ok_or("an option holds a NUL")?;
        Ok(Self { _folder: folder, listener, destination, options, max_size, launch })
    }

    /// The variables that make a process a part of this recording.
    pub fn variables(&self) -> Vec<(OsString, OsString)> {
        [&self.launch.variables[..], &[(VARIABLE.into(), self.options.clone().into())]].concat()
    }

    /// Runs `child`, and ends the recording when that has ended.
    pub fn run(self, child: &mut Command) -> Result<Recorded> {
        let Self { _folder, listener, mut destination, options, max_size, launch: _launch } = self;
        if destination.is_stdout() {
            child.stdout(std::io::stderr());
        }
        let drain = Drain::start(&options);
        let forwarding = signals::Forwarding::start();
        let mut child = spawn(child)?;
        forwarding.to(child.id());
        destination.started(child.id());
        let listening = listener.listen(child.id());
        let status = shell_status(child.wait()?);
        drop(forwarding);

        let drained = drain.map_or(Drained::Wholly, Drain::finish);
        let summary = listening.finish();
        let (written, path) = destination.finish(summary.traced_any(), max_size)?;
        if drained == Drained::Killed && summary.traced_any() {
            return Err(
                "luge's process that wrote the trace was killed, so the trace is cut off".into()
            );
        } else if let Some(failure) = summary.failure() {
            return Err(failure.into());
        } else if summary.traced_any() {
            output::note(written);
        }
        if drained == Drained::SoFar {
            output::note("a traced process is still running, and the trace grows until it ends");
        }
        Ok(Recorded { status, trace: summary.traced_any().then_some(path), summary })
    }
}

impl Recorded {
    /// Says why the trace is not of what was asked for, if it is not, and returns the status to exit with.
    /// If no process had sleds, `explain_silence` is told whether any had the runtime, and says why.
    pub fn complain(&self, explain_silence: impl FnOnce(bool) -> String) -> u8 {
        let complaints = self.summary.complaints(explain_silence);
        complaints.iter().for_each(|complaint| output::tell("error: ", complaint));
        // A command that failed, such as a build, says more than that there was nothing to trace.
        if self.status == 0 && !complaints.is_empty() { FAILED } else { self.status }
    }
}
