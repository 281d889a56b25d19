//! A sparse file in memory, which one process makes and others map parts of, with no descriptor open.

use crate::arch::cpu::PAGE_BYTES;
use crate::errno::Errno;
use crate::memory::{Mapping, READ_WRITE};
use crate::seccomp::UnusualCall;

/// One inaccessible page of a file's shared mapping, from which any part of the file can be mapped.
/// Forked children inherit it.
pub struct FileHandle(Mapping);

impl FileHandle {
    /// Makes a handle for the file that `descriptor` has open. Core dumps leave out the parts mapped from it,
    /// which are mostly holes.
    pub fn new(descriptor: libc::c_int) -> Result<Self, Errno> {
        let page = Mapping::of_file(descriptor, PAGE_BYTES)?;
        if !UnusualCall::DontDump.is_safe() {
            return Err(Errno(libc::EPERM));
        }
        // SAFETY: the page is this function's own, and nothing reads it.
        let is_ready = unsafe {
            libc::mprotect(page.as_ptr().cast(), PAGE_BYTES, libc::PROT_NONE) == 0
                && libc::madvise(page.as_ptr().cast(), PAGE_BYTES, libc::MADV_DONTDUMP) == 0
        };
        if is_ready { Ok(Self(page)) } else { Err(Errno::last()) }
    }

    /// Maps `len` bytes from `offset` on. Both are whole pages.
    ///
    /// For an instant, this takes `offset + len` bytes of address space.
    pub fn map(&self, offset: usize, len: usize) -> Result<Mapping, Errno> {
        let page = self.0.as_ptr().cast();
        // SAFETY: with an old size of zero, `mremap` makes a new mapping of the same file, from the same
        // offset on, and of any length. All that follows is about the new mapping alone.
        unsafe {
            // After `mlockall`, each new mapping would be locked too, and so be filled.
            if UnusualCall::Munlock.is_safe() {
                libc::munlock(page, PAGE_BYTES);
            }
            let start = libc::mremap(page, 0, offset + len, libc::MREMAP_MAYMOVE);
            if start == libc::MAP_FAILED {
                return Err(Errno::last());
            }
            let mut part = Mapping::from_raw(start.cast(), offset + len);
            drop(part.split_off_front(offset));
            match libc::mprotect(part.as_ptr().cast(), len, READ_WRITE) {
                0 => Ok(part),
                _ => Err(Errno::last()),
            }
        }
    }
}

/// Has core dumps include `part`, which [`FileHandle::map`] has made. A dump fills the part's holes.
pub fn include_in_core_dumps(part: core::ops::Range<usize>) {
    if UnusualCall::DoDump.is_safe() {
        // SAFETY: the advice changes no contents.
        unsafe { libc::madvise(part.start as _, part.len(), libc::MADV_DODUMP) };
    }
}

/// Creates a file in memory that is `bytes` long and all holes. Its size is sealed.
#[cfg(feature = "std")]
pub fn create(bytes: u64) -> std::io::Result<std::fs::File> {
    use std::os::fd::{AsRawFd, FromRawFd};
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name is a C string, and the descriptor is new.
    let file = match unsafe { libc::memfd_create(c"luge".as_ptr(), flags) } {
        ..0 => return Err(Errno::last().into()),
        // SAFETY: as above.
        descriptor => unsafe { std::fs::File::from_raw_fd(descriptor) },
    };
    crate::signals::without_raising(|| file.set_len(bytes))?;
    let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
    // SAFETY: the call takes no pointers.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals) } {
        0 => Ok(file),
        _ => Err(Errno::last().into()),
    }
}

/// Frees the memory of `len` bytes of `file` from `offset` on, which then read as zeros.
#[cfg(feature = "std")]
pub fn punch_hole(file: &std::fs::File, offset: usize, len: usize) -> Result<(), Errno> {
    use std::os::fd::AsRawFd;
    let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    // SAFETY: the call takes no pointers.
    match unsafe { libc::fallocate(file.as_raw_fd(), mode, offset as _, len as _) } {
        0 => Ok(()),
        _ => Err(Errno::last()),
    }
}
