//! `luge record`: runs a command with `LUGE_OPTIONS` set, which its descendants inherit.

mod destination;
mod notices;
pub mod signals;

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use luge_format::options::{Mode, OnFull, Options, VARIABLE};

use self::destination::Destination;
use self::notices::Listener;
use crate::cli::Record;
use crate::{Result, output, settings};

/// The exit status when luge failed, and not the command.
pub const FAILED: u8 = 125;

/// A socket's path must be short, which one under `TMPDIR` need not be.
pub fn socket_folder() -> Result<tempfile::TempDir> {
    let folder = tempfile::Builder::new()
        .prefix("luge-")
        .tempdir_in("/tmp")
        .or_else(|_| tempfile::tempdir());
    Ok(folder.map_err(|cause| format!("cannot make a temporary folder: {cause}. Set `TMPDIR`"))?)
}

pub fn spawn(command: &mut Command) -> Result<std::process::Child> {
    Ok(command.spawn().map_err(|cause| {
        format!(
            "cannot run `{}`: {cause}. Check its path; one in this folder needs `./`",
            command.get_program().display()
        )
    })?)
}

pub fn as_a_shell_has_it(status: std::process::ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// Returns the status to exit with.
pub fn run(arguments: Record) -> Result<u8> {
    let Record { output, settings, command, .. } = arguments;
    let settings = settings::resolve_stream(settings, OnFull::Wait)?;
    self::command(Command::new(&command[0]).args(&command[1..]), settings, &output)
        .map(|it| it.status)
}

pub struct Recorded {
    /// To exit with.
    pub status: u8,
    /// Its file, if anything was traced.
    pub trace: Option<PathBuf>,
}

pub fn command(child: &mut Command, settings: Options, output: &Path) -> Result<Recorded> {
    let folder = socket_folder()?;
    let listener = Listener::bind(folder.path())?;
    let mut destination = Destination::open(output, folder.path())?;
    let options = Options {
        mode: Some(Mode::Stream),
        output: Some(luge_format::path::escape(destination.path_for_programs())),
        append: true,
        notify: Some(listener.path().into()),
        ..settings
    };

    child.env(VARIABLE, options.to_text().ok_or("an option holds a NUL")?);
    if destination.is_stdout() {
        child.stdout(std::io::stderr());
    }
    let forwarding = signals::Forwarding::start();
    let program = child.get_program().display().to_string();
    let mut child = spawn(child)?;
    forwarding.to(child.id());
    destination.started(child.id());
    let listening = listener.listen(child.id());
    let status = child.wait()?;
    drop(forwarding);

    let heard = listening.finish();
    let written = destination.finish(heard.traced_any());
    let status = as_a_shell_has_it(status);
    let (written, path) = written?;
    if let Some(failure) = heard.failure() {
        return Err(failure.into());
    }
    if heard.traced_any() {
        output::tell("", written);
    }
    let complaints = heard.complaints(&program);
    complaints.iter().for_each(|complaint| output::tell("error: ", complaint));
    // A command that failed, such as a build, says more than that there was nothing to trace.
    let status = if status == 0 && !complaints.is_empty() { FAILED } else { status };
    Ok(Recorded { status, trace: heard.traced_any().then_some(path) })
}
