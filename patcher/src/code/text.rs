//! The executable segments of pinned objects, and their page protection.

use std::ffi::c_int;
use std::ops::Range;

use luge_format::xray;

use super::protection;
use crate::arch::site_code::SiteCode;
use crate::error::Error;
use crate::loader::Object;

/// A readable and executable segment that is never unmapped.
#[derive(Debug)]
pub(super) struct TextSegment {
    range: Range<u64>,
    protection: c_int,
}

impl TextSegment {
    pub fn all_of(object: &Object) -> impl Iterator<Item = Self> {
        const READABLE_CODE: u32 = libc::PF_R | libc::PF_X;
        let layout = object.layout();
        let code =
            layout.segments(libc::PT_LOAD).filter(|it| it.1 & READABLE_CODE == READABLE_CODE);
        code.map(move |(range, flags)| Self {
            range,
            protection: protection::of_segment(layout, flags),
        })
    }

    pub fn range(&self) -> &Range<u64> {
        &self.range
    }

    /// The `PROT_` flags that the loader has given the segment.
    pub fn protection(&self) -> c_int {
        self.protection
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
    range: Range<u64>,
    restore: c_int,
}

impl Writable {
    pub fn new(text: &TextSegment) -> Result<Self, Error> {
        // The whole segment changes, so that the kernel does not split its mapping in three.
        let guard = Self { range: text.range.clone(), restore: text.protection };
        // SAFETY: this only adds a permission to mapped memory.
        unsafe { protection::set(&guard.range, guard.restore | libc::PROT_WRITE) }?;
        Ok(guard)
    }
}

impl Drop for Writable {
    fn drop(&mut self) {
        // SAFETY: this is the protection that the loader gave the segment. The call splits no mapping
        // and grants nothing new, so the kernel has no reason to refuse it.
        let _ = unsafe { protection::set(&self.range, self.restore) };
    }
}
