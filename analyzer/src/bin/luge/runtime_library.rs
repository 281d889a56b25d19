//! The runtime as a shared library, for processes that have none of their own.

use std::path::PathBuf;

use tempfile::TempDir;

use crate::Result;
use crate::rust_tools::{self, runtime::SHARED_LIBRARY};

pub struct RuntimeLibrary {
    pub path: PathBuf,
    /// Holds the library if the user's cache cannot be written.
    _folder: Option<TempDir>,
}

impl RuntimeLibrary {
    /// The library that lies beside this command, or else the one that Cargo compiles into the user's cache.
    pub fn find() -> Result<Self> {
        let beside = std::env::current_exe()?.with_file_name(SHARED_LIBRARY);
        if beside.is_file() {
            return Ok(Self { path: beside, _folder: None });
        }
        let folder = tempfile::tempdir()?;
        let built = rust_tools::c_runtime(folder.path()).map_err(|cause| {
            format!(
                "this needs luge's runtime, and there is no `{}`. Copy it there from `luge clib` on a machine \
                 that has Rust. It could not be built here: {cause}",
                beside.display()
            )
        })?;
        Ok(Self { path: built.join(SHARED_LIBRARY), _folder: Some(folder) })
    }
}
