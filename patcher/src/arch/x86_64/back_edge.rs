//! How a jump is given a new target under running threads.
//!
//! ```text
//! 75 E4               ->  75 EF               one byte of the operand changes
//! 0F 85 F8 FE FF FF   ->  0F 85 03 FF FF FF   or two, when that carries
//! ```
//!
//! Either target is right at any time, so one store that no thread can see half of is enough. Where there
//! is no such store, the process must have no other thread. The change is never undone. The first byte
//! stays, because debuggers save and restore it.
#![allow(unsafe_code)]

use std::arch::asm;

/// A jump back to a function's entry sled, and the change that aims it past the sled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BackEdge {
    /// The address of the jump's operand.
    address: u64,
    /// The new operand, of which only the first `len` bytes differ from the old.
    new: [u8; 4],
    len: usize,
}

impl BackEdge {
    /// The change to the jump that ends at `end`, or `None` if the jump cannot reach the new target.
    pub fn new(end: u64, operand_bytes: usize, old_target: u64, new_target: u64) -> Option<Self> {
        let distance = |target: u64| i32::try_from(target.wrapping_sub(end).cast_signed()).ok();
        let (old, new) = (distance(old_target)?.to_le_bytes(), distance(new_target)?);
        let len = match operand_bytes {
            1 => i8::try_from(new).ok().map(|_| 1)?,
            _ => (0..old.len()).rfind(|&at| old[at] != new.to_le_bytes()[at])? + 1,
        };
        Some(Self { address: end - operand_bytes as u64, new: new.to_le_bytes(), len })
    }

    pub fn address(self) -> u64 {
        self.address
    }

    /// The bytes to write at [`Self::address`].
    pub fn new_bytes(&self) -> &[u8] {
        &self.new[..self.len]
    }

    /// Whether no other thread can see half of the change. Through `/proc/self/mem`, the kernel may copy
    /// a byte at a time.
    pub fn is_atomic(self, uses_file: bool) -> bool {
        match self.len {
            1 => true,
            2 => !uses_file && luge_format::probe::is_atomic(self.address, 2),
            _ => false,
        }
    }

    /// Makes the change by storing to the code.
    ///
    /// # Safety
    /// The jump is writable. The change is atomic, or there is no other thread.
    pub unsafe fn store(self) {
        let [low, high, ..] = self.new;
        // SAFETY: the caller's promise. Each store is one instruction, so that no signal handler comes
        // between its bytes. The two atomic bytes lie in one cache line, where a locked store need not be
        // aligned. Only a four-byte operand has a longer change.
        unsafe {
            match self.len {
                1 => (self.address as *mut u8).write_volatile(low),
                _ if self.is_atomic(false) => asm!(
                    "xchg word ptr [{address}], {new:x}",
                    address = in(reg) self.address,
                    new = inout(reg) u16::from_le_bytes([low, high]) => _,
                    options(nostack, preserves_flags),
                ),
                _ => asm!(
                    "mov dword ptr [{address}], {new:e}",
                    address = in(reg) self.address,
                    new = in(reg) u32::from_le_bytes(self.new),
                    options(nostack, preserves_flags),
                ),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_that_one_fetch_sees_whole_is_atomic() {
        let change = |end, operand_bytes| {
            let edge = BackEdge::new(end, operand_bytes, 0x1_0000, 0x1_000b).unwrap();
            (edge.new_bytes().to_vec(), edge.is_atomic(false), edge.is_atomic(true))
        };
        assert_eq!(change(0x1_001c, 1), (vec![0xef], true, true));
        assert_eq!(change(0x1_0120, 4), (vec![0xeb], true, true));
        assert_eq!(change(0x1_0108, 4), (vec![0x03, 0xff], true, false));
        assert_eq!(change(0x1_0103, 4), (vec![0x08, 0xff], false, false), "across a boundary");
        assert_eq!(change(0x2_0008, 4), (vec![0x03, 0x00, 0xff], false, false));
    }
}
