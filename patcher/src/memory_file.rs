//! Writing code through `/proc/self/mem`, which needs no mapping to be writable.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::Error;

/// It is opened for each batch: one kept over a `fork` would write to the parent.
pub(crate) struct MemoryFile(File);

impl MemoryFile {
    pub fn open() -> Result<Self, Error> {
        // A clone is never descriptor 0, 1 or 2, which the program may yet write to.
        let opened = File::options().write(true).open("/proc/self/mem");
        opened.and_then(|file| file.try_clone()).map(Self).map_err(Error::MemoryFile)
    }

    /// # Safety
    /// Nothing relies on what lies at `address` for the length of `bytes`.
    pub unsafe fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        self.0.write_all_at(bytes, address).map_err(Error::MemoryFile)
    }
}
