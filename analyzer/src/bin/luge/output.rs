//! Results to standard output or a file, and everything else to standard error.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use luge_analyzer::Error;
use serde::Serialize;

use crate::Result;

pub fn tell(level: &str, message: impl Display) {
    let message = luge_format::printable(&message.to_string());
    let _ = writeln!(io::stderr(), "luge: {level}{message}");
}

pub fn warn(message: impl Display) {
    tell("warning: ", message);
}

pub fn fail(error: &(dyn std::error::Error + 'static)) {
    tell("error: ", error);
    if let Some(Error::Query { excerpt, .. }) = error.downcast_ref() {
        let _ = writeln!(io::stderr(), "{excerpt}");
    }
}

/// Whether the reader of our output has had enough, as `head` does.
pub fn is_closed_pipe(error: &(dyn std::error::Error + 'static)) -> bool {
    matches!(error.downcast_ref(), Some(Error::Write(cause)) if cause.kind() == io::ErrorKind::BrokenPipe)
}

/// How wide a line of standard output may be. Nothing is cut for a file or a pipe.
fn columns() -> u16 {
    let asked = std::env::var("COLUMNS")
        .ok()
        .and_then(|it| it.parse().ok())
        .filter(|_| io::stdout().is_terminal());
    asked.or_else(|| Some(terminal_size::terminal_size_of(io::stdout())?.0.0)).unwrap_or(u16::MAX)
}

pub fn print(view: &(impl Display + Serialize), json: bool) -> Result {
    let mut out = BufWriter::new(io::stdout().lock());
    let is_styled = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
    let width = columns().into();
    let written = if json {
        serde_json::to_writer(&mut out, view).map_err(io::Error::from).and_then(|()| writeln!(out))
    } else if is_styled {
        write!(out, "{view:#width$}")
    } else {
        write!(out, "{view:width$}")
    };
    Ok(written.and_then(|()| out.flush()).map_err(Error::Write)?)
}

/// Refuses to send binary data to `path` if that is a terminal's standard output.
pub fn refuse_terminal(path: &Path) -> Result {
    if path == Path::new("-") && io::stdout().is_terminal() {
        return Err("the output is binary; name a file with `-o`, or send it to a pipe".into());
    }
    Ok(())
}

pub fn cannot_write(path: &Path, cause: &io::Error) -> String {
    let remedy = match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
            "Make room, or choose another disk"
        }
        io::ErrorKind::NotFound => "Create its folder first",
        io::ErrorKind::BrokenPipe => "Keep its reader running",
        _ => "Choose a file that you may write",
    };
    format!("cannot write `{}`: {cause}. {remedy}", path.display())
}

/// Has `write` fill `path`, where `-` is standard output. It is never one of the `inputs`, and a
/// file that is there already stays until the new one is whole.
pub fn write_file(
    path: &Path,
    inputs: &[PathBuf],
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<(), Error>,
) -> Result {
    if path == Path::new("-") {
        return Ok(write(&mut BufWriter::new(io::stdout()))?);
    }
    let is_special = path.metadata().is_ok_and(|it| !it.is_file());
    let is_input =
        |input: &PathBuf| input.is_file() && same_file::is_same_file(input, path).unwrap_or(false);
    if !is_special && inputs.iter().any(is_input) {
        return Err(format!(
            "`{}` is the trace itself, or its program; choose another output",
            path.display()
        )
        .into());
    }
    let replace = || {
        if is_special || !path.exists() {
            let file = File::create(path)?;
            return write(&mut BufWriter::new(file))
                .inspect_err(|_| _ = is_special || std::fs::remove_file(path).is_ok());
        }
        let target = path.canonicalize()?;
        let new = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(&target))?;
        new.as_file().set_permissions(target.metadata()?.permissions())?;
        write(&mut BufWriter::new(new.as_file()))?;
        Ok(new.persist(target).map(drop).map_err(io::Error::from)?)
    };
    replace().map_err(|error| match error {
        Error::Write(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            cannot_write(path, &cause).into()
        }
        other => other.into(),
    })
}
