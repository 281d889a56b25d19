//! All that a trace's files hold, which every selection from the trace shares.

use std::sync::{Arc, OnceLock};

use super::{Process, StoredSources, TraceFile};
use crate::binary::LinesByBuild;

/// Is told how many of how many bytes have been read.
pub(crate) type Progress = Arc<dyn Fn(u64, u64) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Store {
    pub files: Vec<TraceFile>,
    pub sources: StoredSources,
    /// The lines of all symbols, once they have been looked up.
    pub lines: OnceLock<LinesByBuild>,
    /// In order of starting.
    pub processes: Vec<Process>,
    pub damaged_blocks: u64,
    /// How many recordings lack their first block.
    pub recordings_without_start: u64,
    pub progress: Option<Progress>,
}
