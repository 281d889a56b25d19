//! Reads and writes of live code.
#![allow(unsafe_code)]

use std::ops::Range;

use region::Protection;

use crate::arch::sled::{self, Sled, Step};
use crate::memory_file::MemoryFile;
use crate::segment::Segment;
use crate::{Error, barrier};

/// A segment of code that is never unmapped.
#[derive(Debug)]
pub(crate) struct Text {
    range: Range<u64>,
    protection: Protection,
}

/// A sled's address, checked to lie inside a [`Text`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place(u64);

impl Text {
    /// The segments of code in `object`.
    pub fn of(object: &crate::Object) -> impl Iterator<Item = Self> {
        object.code().map(|(range, flags)| {
            let writable = flags & libc::PF_W != 0;
            let protection =
                if writable { Protection::READ_WRITE_EXECUTE } else { Protection::READ_EXECUTE };
            Self { range, protection }
        })
    }

    pub fn range(&self) -> &Range<u64> {
        &self.range
    }

    pub fn place(&self, address: u64) -> Option<Place> {
        let inside = address >= self.range.start && address <= self.range.end - sled::BYTES as u64;
        inside.then_some(Place(address))
    }
}

impl Place {
    pub fn address(self) -> u64 {
        self.0
    }

    #[inline]
    pub fn holds(self, expected: &Sled) -> bool {
        sled::is(&self.read(), expected)
    }

    #[inline]
    pub fn read(self) -> Sled {
        // SAFETY: a `Place` lies in readable code that is never unmapped.
        unsafe { (self.0 as *const Sled).read_unaligned() }
    }
}

/// Keeps some code writable, and still executable, until it is dropped.
struct Writable {
    start: *const u8,
    len: usize,
    restore: Protection,
}

impl Writable {
    fn new(text: &Text) -> Result<Self, Error> {
        // The whole segment, so that its mapping is not split in three.
        let Text { range, protection } = text;
        let (start, len) = (range.start as *const u8, (range.end - range.start) as usize);
        let guard = Self { start, len, restore: *protection };
        // SAFETY: this only adds a permission to mapped memory.
        unsafe { region::protect(start, len, Protection::READ_WRITE_EXECUTE) }?;
        Ok(guard)
    }
}

impl Drop for Writable {
    fn drop(&mut self) {
        // SAFETY: this is the protection that the loader gave the segment. It splits no mapping
        // and grants nothing new, so the kernel has no ground to refuse.
        let _ = unsafe { region::protect(self.start, self.len, self.restore) };
    }
}

/// Makes the planned changes, taking all their sleds through each step together.
///
/// If it fails, each sled is as it was, as it was to be, or a harmless `test`.
pub(crate) fn rewrite(segments: &mut [Segment], uses_file: bool) -> Result<(), Error> {
    let has_changes = |it: &&mut Segment| it.sites.iter().any(|site| site.change().is_some());
    let mut segments: Vec<_> = segments.iter_mut().filter(has_changes).collect();
    if segments.is_empty() {
        return Ok(());
    }
    barrier::sync()?;
    let file = uses_file.then(MemoryFile::open).transpose()?;
    let texts = segments.iter().map(|it| &it.text).filter(|_| file.is_none());
    let _writable = texts.map(Writable::new).collect::<Result<Vec<_>, _>>()?;
    for step in sled::STEPS {
        for segment in &mut segments {
            for site in &mut segment.sites {
                let Some((place, new)) = site.change() else { continue };
                // SAFETY: without a file, the place is in code that is writable now. The patcher
                // found a sled there, and every thread has seen the step before this one.
                unsafe {
                    match &file {
                        Some(file) => {
                            let bytes = step.bytes();
                            file.write(place.0 + bytes.start as u64, &step.result(new)[bytes])?;
                        }
                        None => step.take(place.0 as *mut u8, new),
                    }
                }
                if step == Step::Arm {
                    site.commit();
                }
            }
        }
        barrier::sync()?;
    }
    Ok(())
}
