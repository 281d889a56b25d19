//! How the runtime creates, replaces and removes files.
//!
//! The files hold arguments and messages, so each new file and folder is for its owner alone.

mod access;
mod directory;
mod entry;
mod folder;
mod named;
mod paths;
mod pattern;
mod place;
mod reserve;
mod series;
mod snapshots;

pub use directory::HeldFile;
pub use folder::{Folder, Folders};
pub use named::{Purpose, open_named};
pub use paths::{expand, explain};
pub use place::Place;
pub use snapshots::SnapshotFolder;

/// Creates a file in the working directory, without allocating.
pub fn create_here(name: std::fmt::Arguments) -> std::io::Result<std::fs::File> {
    directory::Directory::open(c".")?.create(&directory::Name::new(name)?)
}
