//! The paths that users give, and what they are told when one cannot be written.

use std::io;
use std::io::ErrorKind::*;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use luge_sys::process;

use crate::error::{Error, ErrorKind};

/// `path`, with its `%` codes replaced.
pub fn expand(path: &Path) -> PathBuf {
    let (pid, host) = (std::process::id(), process::host_name());
    let expand = |text| luge_format::path::expand(text, pid, &host, SystemTime::now()).into();
    path.to_str().map_or_else(|| path.into(), expand)
}

pub fn explain(path: &Path, cause: &io::Error) -> Error {
    let remedy = match cause.kind() {
        FileTooLarge if cause.raw_os_error().is_none() => {
            "Raise `max_size`, or choose another file"
        }
        Other => "Choose another file",
        StorageFull | QuotaExceeded | FileTooLarge => {
            "Make room, or store less with a longer minimum duration or a filter"
        }
        NotFound => "Create its folder first",
        OutOfMemory => "Raise the process's limit on memory",
        BrokenPipe | TimedOut => "Keep its reader running until the recording ends",
        _ if cause.raw_os_error() == Some(libc::ENXIO) => "Start the pipe's reader first",
        _ if cause.raw_os_error() == Some(libc::EBADF) => {
            "The program closed luge's descriptor; start the recording after it has done so"
        }
        _ => "Choose a file that this user may write",
    };
    let path = path.display();
    Error::new(ErrorKind::Io, format!("cannot write to `{path}`: {cause}. {remedy}"))
}
