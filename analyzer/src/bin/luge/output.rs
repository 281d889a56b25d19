//! Results to standard output or a file, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anstream::{AutoStream, ColorChoice};
use luge_analyzer::Error;
use serde::Serialize;
use terminal_size::{Height, Width, terminal_size_of};

use crate::Result;
use crate::private::{self, Mode, OutputKind};

pub fn tell(level: &str, message: impl Display) {
    let message = luge_format::printable(&message.to_string());
    let _ = writeln!(io::stderr(), "luge: {level}{message}");
}

pub fn note(message: impl Display) {
    tell("", message);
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

/// How wide a line on `stream` may be. Nothing is cut for a file or a pipe.
fn columns(stream: &impl IsTerminal, size: Option<(Width, Height)>) -> usize {
    let asked = std::env::var("COLUMNS").ok().and_then(|it| it.parse().ok());
    let asked = asked.filter(|_| stream.is_terminal());
    asked.or(size.map(|(Width(width), _)| width)).unwrap_or(u16::MAX).into()
}

fn write_table(
    out: &mut impl Write,
    view: &impl Display,
    colours: ColorChoice,
    width: usize,
) -> io::Result<()> {
    match colours {
        ColorChoice::Never => write!(out, "{view:width$}"),
        _ => write!(out, "{view:#width$}"),
    }
}

pub fn print(view: &(impl Display + Serialize), json: bool) -> Result {
    let mut out = BufWriter::new(io::stdout().lock());
    let written = if json {
        serde_json::to_writer(&mut out, view).map_err(io::Error::from).and_then(|()| writeln!(out))
    } else {
        let width = columns(&io::stdout(), terminal_size_of(io::stdout()));
        write_table(&mut out, view, AutoStream::choice(&io::stdout()), width)
    };
    Ok(written.and_then(|()| out.flush()).map_err(Error::Write)?)
}

/// Prints a table while standard output belongs to another program.
#[cfg(target_os = "linux")]
pub fn print_on_stderr(view: &impl Display) {
    let width = columns(&io::stderr(), terminal_size_of(io::stderr()));
    let mut out = BufWriter::new(io::stderr().lock());
    let _ = write_table(&mut out, view, AutoStream::choice(&io::stderr()), width);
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
        io::ErrorKind::ResourceBusy => "Choose another file",
        io::ErrorKind::BrokenPipe => "Keep its reader running",
        _ => "Choose a file that you may write",
    };
    format!("cannot write `{}`: {cause}. {remedy}", path.display())
}

/// Has `write` fill `path`, where `-` is standard output. A file is for its owner alone, and allows no
/// more than the `sources` that it is made from.
pub fn write_file(
    path: &Path,
    sources: &[PathBuf],
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<(), Error>,
) -> Result {
    if path == Path::new("-") {
        return Ok(write(&mut BufWriter::new(io::stdout()))?);
    }
    let sources: Vec<_> = sources.iter().map(|it| crate::reading::source(it).into()).collect();
    write_with_mode(path, Mode::for_output(path, &sources), write)
}

/// Writes `bytes` as [`write_file`] does.
pub fn write_bytes(path: &Path, sources: &[PathBuf], bytes: &[u8]) -> Result {
    write_file(path, sources, |out| Ok(out.write_all(bytes).and_then(|()| out.flush())?))
}

/// Has `write` fill `path`, which gets this `mode`.
pub fn write_with_mode(
    path: &Path,
    mode: Mode,
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<(), Error>,
) -> Result {
    replace(path, mode, write).map_err(|error| match error {
        Error::Write(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            cannot_write(path, &cause).into()
        }
        other => other.into(),
    })
}

/// Has `write` fill a new file of this `mode` at `path`. A file that is there already stays until the
/// new one is whole, and whoever has it open never sees the new content.
fn replace(
    path: &Path,
    mode: Mode,
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<(), Error>,
) -> Result<(), Error> {
    let OutputKind::File(path) = OutputKind::of(path)? else {
        return write(&mut BufWriter::new(private::open_stream(path)?));
    };
    let create = |path: &Path| mode.options().write(true).create_new(true).open(path);
    if !path.exists() {
        let written = write(&mut BufWriter::new(create(&path)?));
        return written.inspect_err(|_| _ = std::fs::remove_file(&path));
    }
    let new = tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), create)?;
    write(&mut BufWriter::new(new.as_file()))?;
    new.persist(path).map_err(io::Error::from)?;
    Ok(())
}
