//! Who may use, and who is using, the files that the runtime writes.

use std::fs::File;

use luge_sys::process;

pub const FILE_MODE: u32 = 0o600;
pub const FOLDER_MODE: u32 = 0o700;

/// Whether a file or link of this `owner` is safe from other users: it is the process's own, or root's.
pub fn is_trusted(owner: u32) -> bool {
    owner == 0 || owner == process::effective_user()
}

/// The device and inode, which tell one file from all others.
pub fn identity(metadata: &std::fs::Metadata) -> (u64, u64) {
    use std::os::unix::fs::MetadataExt;
    (metadata.dev(), metadata.ino())
}

/// Whether a process holds a lock on the file. If none does, the caller now holds one.
pub fn is_in_use(file: &File) -> bool {
    matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock))
}
