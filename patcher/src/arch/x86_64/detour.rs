//! The stub of a [`Detour`], and the jumps that lead to it.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::SeqCst;

use luge_format::probe::{
    Detour, FETCH_BYTES, JUMP_BYTES, NOMINAL_DISTANCE, SHORT_JUMP_BYTES, is_atomic,
};
use luge_format::sled::Link;

use super::sled::{BREAKPOINT, JUMP, displacement};
use super::stub::{IMPORT_STUB_BYTES, import_stub};

const SHORT_JUMP: u8 = 0xeb;

/// A long or a short jump.
#[derive(Clone, Copy)]
pub(crate) struct Jump([u8; JUMP_BYTES]);

impl Jump {
    fn long(from: u64, to: u64) -> Option<Self> {
        let [a, b, c, d] = displacement(from + JUMP_BYTES as u64, to)?;
        Some(Self([JUMP, a, b, c, d]))
    }

    fn short(from: u64, to: u64) -> Option<Self> {
        let distance =
            i8::try_from(to.wrapping_sub(from + SHORT_JUMP_BYTES as u64).cast_signed()).ok()?;
        Some(Self([SHORT_JUMP, distance.cast_unsigned(), 0, 0, 0]))
    }

    pub fn bytes(&self) -> &[u8] {
        if self.0[0] == SHORT_JUMP { &self.0[..SHORT_JUMP_BYTES] } else { &self.0 }
    }
}

pub(crate) fn stub_bytes(detour: &Detour) -> usize {
    (detour.undo.len() + IMPORT_STUB_BYTES + detour.moved.len()).next_multiple_of(16)
}

/// Fills `code`, which lies at `address` and has [`stub_bytes`], and points `link` at the moved instructions.
/// Returns the jumps for the site and for its padding, or `None` if anything is out of reach.
pub(crate) fn assemble(
    detour: &Detour,
    bias: u64,
    address: u64,
    code: &mut [u8],
    link: &'static Link,
    trampoline: u64,
) -> Option<(Jump, Option<Jump>)> {
    code.fill(BREAKPOINT);
    let (undo, rest) = code.split_at_mut(detour.undo.len());
    let (call, moved) = rest.split_at_mut(IMPORT_STUB_BYTES);
    undo.copy_from_slice(&detour.undo);
    call.copy_from_slice(&import_stub(std::ptr::from_ref(link) as u64, trampoline));
    moved[..detour.moved.len()].copy_from_slice(&detour.moved);

    let moved_at = address + (undo.len() + call.len()) as u64;
    let nominal = detour.entry.wrapping_add(bias).wrapping_add(NOMINAL_DISTANCE);
    for &offset in &detour.displacements {
        let field = moved.get_mut(offset..)?.first_chunk_mut()?;
        let target = nominal.wrapping_add_signed(i32::from_le_bytes(*field).into());
        *field = displacement(moved_at, target)?;
    }
    link.target.store(moved_at, SeqCst);

    let site = detour.site.wrapping_add(bias);
    Some(match detour.padding.map(|(at, _)| at.wrapping_add(bias)) {
        Some(padding) => (Jump::short(site, padding)?, Some(Jump::long(padding, address)?)),
        None => (Jump::long(site, address)?, None),
    })
}

/// Writes up to eight `bytes` of code by one store, which stays within a fetched block if the bytes do.
///
/// # Safety
/// The pages of the bytes are writable, and nobody else changes the code around them meanwhile.
pub(crate) unsafe fn store(address: u64, bytes: &[u8]) {
    // In either case the word lies in the blocks of the bytes, and so in their pages.
    let last_in_block = address - address % FETCH_BYTES + FETCH_BYTES - 8;
    let start = if is_atomic(address, bytes.len()) { address.min(last_in_block) } else { address };
    // SAFETY: the caller's promise. Only assembly is sure to make an unaligned store in one piece.
    unsafe {
        let mut word = (start as *const [u8; 8]).read_volatile();
        word[(address - start) as usize..][..bytes.len()].copy_from_slice(bytes);
        let word = u64::from_le_bytes(word);
        std::arch::asm!("mov [{}], {}", in(reg) start, in(reg) word, options(nostack, preserves_flags));
    }
}
