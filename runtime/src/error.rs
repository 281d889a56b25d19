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

    /// The error for when the process cannot get `what` from the system.
    pub(crate) fn lacking(what: &str, cause: io::Error) -> Self {
        let remedy = "Raise the process's limits, or choose a smaller buffer";
        Self::new(ErrorKind::Io, format!("cannot get {what} to record with: {cause}. {remedy}"))
    }

    pub(crate) fn stopped() -> Self {
        let cause = "no recording is on: it has ended, or is the parent process's. Start one first";
        Self::new(ErrorKind::Stopped, cause)
    }

    /// The error for a request that needs a Cargo `feature` which this build lacks.
    pub(crate) fn left_out(feature: &str) -> Self {
        let remedy = format!("Add \"{feature}\" to the features of `luge` in Cargo.toml");
        let cause = format!("the program was built without luge's `{feature}` feature. {remedy}");
        Self::new(ErrorKind::Unsupported, cause)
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

/// Prints the readable message, because `unwrap` and a failed `main` use `Debug`.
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
