use std::{fmt, io};

/// Why a recording could not start, be saved or end whole. Its text names the cause and remedy.
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// This target, build or processor cannot record.
    Unsupported,
    /// The process has a recording already.
    AlreadyRecording,
    /// There are no sleds, or the filter takes none of them.
    NothingToTrace,
    /// An option is out of range, or does not suit the recording's mode.
    InvalidOption,
    /// The system would not let the code be patched.
    Patch,
    /// The trace could not be written, or memory or a thread could not be had.
    Io,
    /// The recording has ended, or belongs to the process that this one was forked from.
    Stopped,
}

impl Error {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// What kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Readable, because this is what `unwrap` and a failed `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error.kind {
            ErrorKind::Unsupported => Self::new(io::ErrorKind::Unsupported, error),
            _ => Self::other(error),
        }
    }
}
