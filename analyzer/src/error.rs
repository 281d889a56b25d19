use std::io;
use std::path::PathBuf;

/// Why a file could not be read or a view not be made. Its text names the cause and remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is described by its message")]
pub enum Error {
    #[error("cannot read `{}`: {cause}. Check its name and permissions", path.display())]
    #[non_exhaustive]
    Read { path: PathBuf, cause: io::Error },

    #[error(
        "`{}` is empty. Record a trace with `luge record -- PROGRAM`, on a disk that has room",
        path.display()
    )]
    #[non_exhaustive]
    Empty { path: PathBuf },

    #[error("`{}` is not a luge trace. {remedy}", path.display())]
    #[non_exhaustive]
    NotATrace { path: PathBuf, remedy: &'static str },

    #[error(
        "`{}` has format version {version}, and this luge reads up to {}. Install a newer luge",
        path.display(),
        luge_format::block::VERSION
    )]
    #[non_exhaustive]
    NewerFormat { path: PathBuf, version: u16 },

    #[error(
        "the start of the trace, which gives the rate of its clock, is missing or damaged. \
         Use the whole file, or record again"
    )]
    NoProcess,

    #[error("nothing can be recovered from `{}`. {remedy}", path.display())]
    #[non_exhaustive]
    NothingToRecover { path: PathBuf, remedy: &'static str },

    #[error("`{}` {problem}", path.display())]
    #[non_exhaustive]
    Binary { path: PathBuf, problem: &'static str },

    #[error("`{}` is a log of LLVM XRay's, but {problem}", path.display())]
    #[non_exhaustive]
    XRay { path: PathBuf, problem: &'static str },

    #[error("`{}` is not what `luge report --json` prints: {cause}. Save it again", path.display())]
    #[non_exhaustive]
    NotAReport { path: PathBuf, cause: String },

    #[error("{0}")]
    #[non_exhaustive]
    NoMatch(String),

    #[error("{0}")]
    #[non_exhaustive]
    Invalid(String),

    /// `excerpt` is two lines: that of the program, and a mark below the mistake.
    #[error("line {line}, column {column}: {message}")]
    #[non_exhaustive]
    Query { message: String, line: usize, column: usize, excerpt: String },

    #[error("cannot judge `{rule}`: {cause}")]
    #[non_exhaustive]
    Undecided { rule: String, cause: String },

    #[error(
        "the trace stores no such calls to draw. If `luge report` counts some, they were all short: \
         record again with `--min-duration 0`"
    )]
    NoCalls,

    #[error("cannot write the output: {0}")]
    Write(#[from] io::Error),
}
