//! Gives processes the plans for their probes, and a runtime if they have none.

mod launch;
mod mapped;

pub use self::launch::Launch;
pub use self::mapped::{FileCache, has_runtime_library};
