//! How the runtime creates, replaces and removes files.
//!
//! They hold arguments and messages, so each new file and folder is for its owner alone.

mod directory;
mod entry;
mod folder;
mod named;
mod pattern;
mod place;
mod reserve;
mod series;
mod snapshots;

pub use directory::HeldFile;
pub use folder::{Folder, Folders};
pub use named::{Purpose, open_named};
pub use place::Place;
pub use snapshots::SnapshotFolder;

const FILE_MODE: u32 = 0o600;
const FOLDER_MODE: u32 = 0o700;

/// Whether a file or link of this `owner` is safe from other users: it is the process's own, or root's.
fn is_trusted(owner: u32) -> bool {
    owner == 0 || owner == directory::effective_user()
}

/// The device and inode, which tell one file from all others.
pub fn identity(metadata: &std::fs::Metadata) -> (u64, u64) {
    use std::os::unix::fs::MetadataExt;
    (metadata.dev(), metadata.ino())
}

/// Creates a file in the working directory, without allocating.
pub fn create_here(name: std::fmt::Arguments) -> std::io::Result<std::fs::File> {
    directory::Directory::open(c".")?.create(&directory::Name::new(name)?)
}
