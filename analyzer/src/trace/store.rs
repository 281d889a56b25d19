//! All that a trace's files hold, which every selection from the trace shares.

use std::sync::Arc;

use super::{Process, StoredSources, TraceFile};

/// Is told how many of how many bytes have been read.
pub(crate) type Progress = Arc<dyn Fn(u64, u64) + Send + Sync>;

pub(crate) struct Store {
    pub files: Vec<TraceFile>,
    pub sources: StoredSources,
    /// In order of starting.
    pub processes: Vec<Process>,
    pub damaged_blocks: u64,
    /// How many recordings lack their first block.
    pub headless: u64,
    pub progress: Option<Progress>,
}
