//! The two clocks by which views can show time.

use serde::{Deserialize, Serialize};

/// Which time a view shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Clock {
    /// Elapsed time, which includes waiting.
    #[default]
    Wall,
    /// Time on a processor.
    Cpu,
}
