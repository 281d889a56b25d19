//! Reads of a loaded object's memory. Addresses come from decoded code and may be wrong, so each is checked.

use std::ops::Range;

use super::object::Object;

/// The readable segments of an object that is never unmapped.
pub(crate) struct ObjectMemory {
    segments: Vec<Range<u64>>,
    /// The address of the object's `.eh_frame_hdr`.
    unwind_index: Option<u64>,
}

impl ObjectMemory {
    pub fn of(object: &Object) -> Self {
        let loaded = object.layout().segments(libc::PT_LOAD);
        let segments = loaded.filter(|(_, flags)| flags & libc::PF_R != 0).map(|(range, _)| range);
        let unwind_index = object.layout().segments(libc::PT_GNU_EH_FRAME).next();
        Self {
            segments: segments.collect(),
            unwind_index: unwind_index.map(|(range, _)| range.start),
        }
    }

    /// Copies from `address` until `buffer` is full or the segment ends. Returns the part that was filled.
    pub fn copy<'a>(&self, address: u64, buffer: &'a mut [u8]) -> &'a mut [u8] {
        let Some(segment) = self.segments.iter().find(|it| it.contains(&address)) else {
            return &mut [];
        };
        let len = buffer.len().min((segment.end - address) as usize);
        // SAFETY: the bytes lie in a readable segment. No reference is made to them, as they may change.
        unsafe { std::ptr::copy_nonoverlapping(address as *const u8, buffer.as_mut_ptr(), len) };
        &mut buffer[..len]
    }

    pub fn read<const LEN: usize>(&self, address: u64) -> Option<[u8; LEN]> {
        let mut bytes = [0; LEN];
        (self.copy(address, &mut bytes).len() == LEN).then_some(bytes)
    }

    /// Reads a signed 32-bit offset at `address`, and adds it to `base`.
    pub fn add_offset_at(&self, address: u64, base: u64) -> Option<u64> {
        Some(base.wrapping_add_signed(i32::from_le_bytes(self.read(address)?).into()))
    }

    /// The end of the function at `start`, according to the unwind tables.
    pub fn function_end(&self, start: u64) -> Option<u64> {
        /// The version, and the encodings that every linker uses: all numbers have four bytes.
        const HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
        let index = self.unwind_index.filter(|&index| self.read(index) == Some(HEADER))?;
        let mut candidates = 0..u64::from(u32::from_le_bytes(self.read(index + 8)?));
        // The rows are sorted. Each has a function's start, and where its frame description entry (FDE) is.
        while !candidates.is_empty() {
            let middle = candidates.start.midpoint(candidates.end);
            let row = index + 12 + 8 * middle;
            match self.add_offset_at(row, index)?.cmp(&start) {
                std::cmp::Ordering::Less => candidates.start = middle + 1,
                std::cmp::Ordering::Greater => candidates.end = middle,
                std::cmp::Ordering::Equal => {
                    // After its length and CIE pointer, an FDE has the function's start again, and its size.
                    let start_field = self.add_offset_at(row + 4, index)? + 8;
                    let is_understood = self.add_offset_at(start_field, start_field)? == start;
                    return self.add_offset_at(start_field + 4, start).filter(|_| is_understood);
                }
            }
        }
        None
    }
}
