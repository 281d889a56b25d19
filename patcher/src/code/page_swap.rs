//! Changes code that other threads may be running, on a processor that does not allow a store to it.
//!
//! The changes are made in a second mapping of the segment's file, which then takes the place of the first in one
//! step. A thread that runs there faults, waits for the kernel to finish, and goes on in the new pages.

use std::ffi::CString;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;

use luge_sys::memory::{self, LEAST_PAGE_BYTES, NO_FILE, READ_WRITE};

use super::protection;
use super::text::TextSegment;
use crate::arch::code_pages;
use crate::error::Error;
use crate::loader::Object;
use crate::object_file::ObjectFile;

/// Where a segment lies in its file, which can be opened again without allocating.
pub(super) struct SegmentFile {
    path: CString,
    device_and_inode: (u64, u64),
    /// The offset in the file of the segment's first page.
    offset: usize,
}

impl SegmentFile {
    pub fn of(object: &Object, text: &TextSegment) -> Option<Self> {
        let (layout, start) = (object.layout(), text.range().start);
        let header = layout.headers().iter().find(|header| {
            header.p_type == libc::PT_LOAD && layout.bias().wrapping_add(header.p_vaddr) == start
        })?;
        let offset =
            header.p_offset.checked_sub(start - protection::pages_of(text.range()).start)?;
        let file = ObjectFile::of(object)?;
        let status = file.raw.metadata().ok()?;
        Some(Self {
            path: CString::new(file.path.into_os_string().into_vec()).ok()?,
            device_and_inode: (status.dev(), status.ino()),
            offset: offset as usize,
        })
    }

    /// Maps `len` private bytes of the segment, if the path still leads to its file.
    fn map(&self, len: usize) -> Option<*mut u8> {
        let flags = libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY;
        // SAFETY: the path is a C string, and zeros are a `stat`. The descriptor is this function's own, and the
        // mapping is new.
        unsafe {
            let descriptor = Some(libc::open(self.path.as_ptr(), flags)).filter(|&it| it >= 0)?;
            let mut status: libc::stat = std::mem::zeroed();
            libc::fstat(descriptor, &raw mut status);
            let place = (descriptor, self.offset);
            let start = ((status.st_dev, status.st_ino) == self.device_and_inode)
                .then(|| memory::mmap(std::ptr::null(), len, READ_WRITE, libc::MAP_PRIVATE, place));
            libc::close(descriptor);
            start?.ok()
        }
    }
}

/// A writable copy of a segment. Nothing here allocates.
pub(super) struct SegmentCopy {
    /// Null once the pages have been moved.
    start: *mut u8,
    original: Range<u64>,
    protection: libc::c_int,
}

impl SegmentCopy {
    /// Without its `file` the copy takes more memory, and tools no longer see where the code came from.
    pub fn new(text: &TextSegment, file: Option<&SegmentFile>) -> Result<Self, Error> {
        let original = protection::pages_of(text.range());
        let len = (original.end - original.start) as usize;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let start = match file.and_then(|file| file.map(len)) {
            Some(start) => start,
            // SAFETY: the mapping is new.
            None => unsafe { memory::mmap(std::ptr::null(), len, READ_WRITE, flags, NO_FILE) }
                .map_err(|cause| Error::NoRoom(cause.into()))?,
        };
        // SAFETY: both mappings are that long. The segment is readable and pinned, and the copy is known to nobody.
        let (live, copy) = unsafe {
            let live = std::slice::from_raw_parts(original.start as *const u8, len);
            (live, std::slice::from_raw_parts_mut(start, len))
        };
        // Only the pages that have been patched before stop being the file's own.
        for (live, copy) in live.chunks(LEAST_PAGE_BYTES).zip(copy.chunks_mut(LEAST_PAGE_BYTES)) {
            if live != copy {
                copy.copy_from_slice(live);
                code_pages::publish(copy.as_ptr() as u64..copy.as_ptr_range().end as u64);
            }
        }
        Ok(Self { start, original, protection: text.protection() })
    }

    fn len(&self) -> usize {
        (self.original.end - self.original.start) as usize
    }

    /// # Safety
    /// The `bytes` at `address` lie in the segment.
    pub unsafe fn write(&self, address: u64, bytes: &[u8]) {
        // SAFETY: the caller's promise, and the copy is as long as the segment.
        let at = unsafe {
            let at = self.start.add((address - self.original.start) as usize);
            at.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            at as u64
        };
        code_pages::publish(at..at + bytes.len() as u64);
    }

    /// Puts the copy in the place of the segment.
    ///
    /// # Safety
    /// A thread at any instruction of the segment may go on at the same place in the copy.
    pub unsafe fn swap_in(mut self) -> Result<(), Error> {
        let (start, len) = (self.start, self.len());
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: the copy is this value's own, and the caller promises the rest.
        unsafe {
            protection::set(&(start as u64..start as u64 + len as u64), self.protection)?;
            if libc::mremap(start.cast(), len, len, flags, self.original.start) == libc::MAP_FAILED
            {
                return Err(Error::NoRoom(io::Error::last_os_error()));
            }
        }
        self.start = std::ptr::null_mut();
        Ok(())
    }
}

impl Drop for SegmentCopy {
    fn drop(&mut self) {
        if !self.start.is_null() {
            // SAFETY: the pages are this value's own.
            unsafe { libc::munmap(self.start.cast(), self.len()) };
        }
    }
}
