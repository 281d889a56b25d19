//! An empty file that a process opens while it is root, to hold its crash dump once it is not.
//!
//! The process and its forked children share one lock on the file. Whoever finds it still empty and
//! unlocked removes it.

use std::fs::{File, Metadata};
use std::io;
use std::time::SystemTime;

use super::access::is_in_use;
use super::directory::{Directory, HeldFile, Name};

/// The time of modification that tells a reserve from any other empty file.
const MARK: SystemTime = SystemTime::UNIX_EPOCH;

pub struct Reserve {
    pub name: Name,
    file: HeldFile,
}

impl Reserve {
    /// Takes over a `file` that has just been created under that `name`.
    pub fn new(file: &File, name: Name) -> io::Result<Self> {
        file.try_lock_shared()?;
        file.set_modified(MARK)?;
        Ok(Self { name, file: HeldFile::new(file)? })
    }

    /// The file, unless the program has closed its descriptor or somebody has removed it.
    pub fn file(&self) -> Option<&File> {
        use std::os::unix::fs::MetadataExt;
        self.file.get().filter(|file| file.metadata().is_ok_and(|it| it.nlink() > 0))
    }

    /// Whether no dump has been written to the reserve.
    pub fn is_unused(&self) -> bool {
        self.file().is_some_and(|file| file.metadata().is_ok_and(|it| is_unused(&it)))
    }

    /// Closes the file, and removes it unless it holds a dump or another process may yet need it.
    pub fn release(mut self, directory: &Directory) {
        self.file.close();
        remove_if_abandoned(directory, &self.name);
    }
}

/// Whether `metadata` describes a reserve to which no dump has been written.
pub fn is_unused(metadata: &Metadata) -> bool {
    metadata.is_file() && metadata.len() == 0 && metadata.modified().is_ok_and(|it| it == MARK)
}

pub fn remove_if_abandoned(directory: &Directory, name: &Name) {
    if let Some(file) = directory.open_if_private(name)
        && file.metadata().is_ok_and(|it| is_unused(&it))
        && !is_in_use(&file)
    {
        let _ = directory.remove(name);
    }
}
