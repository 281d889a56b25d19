//! Where functions were written.
//!
//! A function with the attribute brings its file and line along. For one with the compiler's sleds, a
//! trace has the build and the address, and the debug information of that build has the rest.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A line of a source file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SourceLine {
    pub file: Arc<str>,
    /// From 1.
    pub line: u32,
}

/// What a view says of a function beside its name. In JSON, these are fields of the function's row.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Definition {
    /// The function's source file. `None` if that is unknown, or the row stands for functions from several
    /// places.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<Arc<str>>,
    /// The line of the function's declaration in that file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// Whether the function is the body of an `async fn` or an `async` block with the compiler's sleds.
    /// Each of its calls is then one poll, and nothing says how many futures there were.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub counts_polls: bool,
}

impl Definition {
    pub(crate) fn source(&self) -> Option<SourceLine> {
        Some(SourceLine { file: self.file.clone()?, line: self.line? })
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}
