//! Has tokio's tasks followed across their polls.
//!
//! The compiler's sleds do not show which future a poll is of, or whether that has ended. So tokio is compiled
//! from a copy of its sources, in which each spawned future gets the wrapper that the attribute would give it.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use tempfile::TempDir;

use super::unit::Unit;
use crate::rust_tools::sources;

/// The file that makes every task but the blocking jobs, and how it does that.
const TASK_LIST: &str = "runtime/task/list.rs";
const NEW_TASK: &str = "super::new_task(task,";
const NEW_TASK_WITH_SLEDS: &str = "super::new_task(crate::__private::with_sleds(task),";

/// A changed copy of tokio's sources.
pub struct TokioSources {
    /// The compiler's arguments for the copy.
    pub unit: Unit,
    original: PathBuf,
    copy: TempDir,
}

/// Fills `copy` with links to the files below `original`.
fn link_files(original: &Path, copy: &Path) -> io::Result<()> {
    fs::create_dir_all(copy)?;
    for entry in original.read_dir()? {
        let entry = entry?;
        let (from, to) = (entry.path(), copy.join(entry.file_name()));
        if from.is_dir() { link_files(&from, &to)? } else { symlink(from, to)? }
    }
    Ok(())
}

impl TokioSources {
    /// Makes the copy, if `unit` is a tokio that spawns its tasks in the known way.
    pub fn of(unit: &Unit) -> io::Result<Option<Self>> {
        let is_root = |word: &std::ffi::OsString| Path::new(word).ends_with("src/lib.rs");
        let is_tokio = env::var_os("CARGO_PKG_NAME").is_some_and(|name| name == "tokio");
        let Some(place) = unit.arguments.iter().position(is_root).filter(|_| is_tokio) else {
            return Ok(None);
        };
        let original = Path::new(&unit.arguments[place]).with_file_name("");
        let list = fs::read_to_string(original.join(TASK_LIST)).unwrap_or_default();
        if !list.contains(NEW_TASK) {
            return Ok(None);
        }
        let root = fs::read_to_string(original.join("lib.rs"))?;
        let copy = tempfile::tempdir_in(unit.file("", "").with_file_name(""))?;
        link_files(&std::path::absolute(&original)?, copy.path())?;
        for (file, text) in [
            (TASK_LIST, list.replace(NEW_TASK, NEW_TASK_WITH_SLEDS)),
            ("lib.rs", format!("{root}\nmod __private {{\n{}}}\n", sources::task_sleds())),
        ] {
            // Writing through the link would change the original.
            fs::remove_file(copy.path().join(file))?;
            fs::write(copy.path().join(file), text)?;
        }
        let mut unit = unit.clone();
        unit.arguments[place] = copy.path().join("lib.rs").into();
        let original: PathBuf = original.components().collect();
        unit.push(format!("--remap-path-prefix={}={}", copy.path().display(), original.display()));
        Ok(Some(Self { unit, original, copy }))
    }

    /// Has the list of what the crate depends on name the original files, since the copy is about to go.
    pub fn restore_dependencies(&self) -> io::Result<()> {
        let escaped = |path: &Path| path.to_string_lossy().replace(' ', "\\ ");
        let (list, copy) = (self.unit.file("", ".d"), escaped(self.copy.path()));
        let dependencies = fs::read_to_string(&list)?.replace(&copy, &escaped(&self.original));
        fs::write(list, dependencies)
    }
}
