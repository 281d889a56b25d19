//! The executable segments of pinned objects, and their page protection.

use std::ops::Range;

use luge_format::xray;
use region::Protection;

use crate::arch::site_code::SiteCode;
use crate::error::Error;
use crate::loader::Object;

/// A readable and executable segment that is never unmapped.
#[derive(Debug)]
pub(super) struct TextSegment {
    range: Range<u64>,
    protection: Protection,
}

impl TextSegment {
    pub fn all_of(object: &Object) -> impl Iterator<Item = Self> {
        const READABLE_CODE: u32 = libc::PF_R | libc::PF_X;
        let loaded = object.layout().segments(libc::PT_LOAD);
        loaded.filter(|(_, flags)| flags & READABLE_CODE == READABLE_CODE).map(|(range, flags)| {
            let mut protection = Protection::READ_EXECUTE;
            protection.set(Protection::WRITE, flags & libc::PF_W != 0);
            Self { range, protection }
        })
    }

    pub fn range(&self) -> &Range<u64> {
        &self.range
    }

    /// Whether the `len` bytes at `address` lie in this segment.
    pub fn contains(&self, address: u64, len: usize) -> bool {
        address >= self.range.start && address.saturating_add(len as u64) <= self.range.end
    }

    /// Whether the code at `address` is these `bytes`.
    pub fn holds(&self, address: u64, bytes: &[u8]) -> bool {
        // SAFETY: the address has been found to lie in the segment, which is readable and pinned.
        let read = |at: u64| unsafe { (at as *const u8).read_volatile() };
        self.contains(address, bytes.len())
            && (address..).zip(bytes).all(|(at, &byte)| read(at) == byte)
    }

    /// The attribute's sled at `address`, if it lies in this segment.
    pub fn attribute_sled(&self, address: u64) -> Option<SiteCode> {
        // SAFETY: the segment is readable, and belongs to a pinned object.
        unsafe { SiteCode::of_attribute(&self.range, address) }
    }

    /// An XRay `sled`, if it lies in this segment.
    pub fn xray_sled(&self, sled: &xray::Sled) -> Option<SiteCode> {
        // SAFETY: the segment is readable, and belongs to a pinned object.
        unsafe { SiteCode::of_xray(&self.range, sled) }
    }
}

/// Keeps a segment writable, and still executable, until this guard is dropped.
pub(super) struct Writable {
    start: *const u8,
    len: usize,
    restore: Protection,
}

impl Writable {
    pub fn new(text: &TextSegment) -> Result<Self, Error> {
        // The whole segment changes, so that the kernel does not split its mapping in three.
        let TextSegment { range, protection } = text;
        let (start, len) = (range.start as *const u8, (range.end - range.start) as usize);
        let guard = Self { start, len, restore: *protection };
        // SAFETY: this only adds a permission to mapped memory.
        unsafe { region::protect(start, len, Protection::READ_WRITE_EXECUTE) }?;
        Ok(guard)
    }
}

impl Drop for Writable {
    fn drop(&mut self) {
        // SAFETY: this is the protection that the loader gave the segment. The call splits no mapping
        // and grants nothing new, so the kernel has no reason to refuse it.
        let _ = unsafe { region::protect(self.start, self.len, self.restore) };
    }
}
