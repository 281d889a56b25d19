//! Writing code through `/proc/self/mem`, which needs no mapping to be writable.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::error::Error;

/// The file is opened anew for each batch of writes, because after a `fork` it would write to the parent.
pub(super) struct MemoryFile(File);

impl MemoryFile {
    pub fn open() -> Result<Self, Error> {
        // A clone is never descriptor 0, 1 or 2, which the program may yet write to.
        let opened = File::options().write(true).open("/proc/self/mem");
        opened.and_then(|file| file.try_clone()).map(Self).map_err(Error::MemoryFile)
    }

    /// # Safety
    /// Storing `bytes` at `address` would be sound if the memory were writable, even a byte at a time.
    pub unsafe fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        self.0.write_all_at(bytes, address).map_err(Error::MemoryFile)
    }
}
