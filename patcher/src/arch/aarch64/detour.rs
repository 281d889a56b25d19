//! The stub of a [`Detour`], and the jump that leads to it.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::SeqCst;

use luge_format::aarch64::Instruction;
use luge_format::probe::{Detour, NOMINAL_DISTANCE};
use luge_format::sled::Link;

use super::code_pages;
use super::sled::{self, Sled};
use super::stub::{IMPORT_STUB_BYTES, import_stub};

/// A `b`.
#[derive(Clone, Copy)]
pub(crate) struct Jump(Sled);

impl Jump {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

pub(crate) fn stub_bytes(detour: &Detour) -> usize {
    (detour.undo.len().next_multiple_of(8) + IMPORT_STUB_BYTES + detour.moved.len())
        .next_multiple_of(16)
}

/// Fills `code`, which lies at `address` and has [`stub_bytes`], and points `link` at the moved instructions.
/// Returns the jump for the site, or `None` if anything is out of reach. No jump needs padding.
pub(crate) fn assemble(
    detour: &Detour,
    bias: u64,
    address: u64,
    code: &mut [u8],
    link: &'static Link,
    trampoline: u64,
) -> Option<(Jump, Option<Jump>)> {
    // The addresses in the import's stub are aligned, so `undo` may start a word late.
    let (undo, rest) = code.split_at_mut(detour.undo.len().next_multiple_of(8));
    let (call, moved) = rest.split_at_mut(IMPORT_STUB_BYTES);
    let unused = undo.len() - detour.undo.len();
    undo[unused..].copy_from_slice(&detour.undo);
    call.copy_from_slice(&import_stub(std::ptr::from_ref(link) as u64, trampoline));
    moved[..detour.moved.len()].copy_from_slice(&detour.moved);

    let moved_at = address + (undo.len() + call.len()) as u64;
    let nominal = detour.entry.wrapping_add(bias).wrapping_add(NOMINAL_DISTANCE);
    for &offset in &detour.displacements {
        let word = moved.get_mut(offset..)?.first_chunk_mut()?;
        let instruction = Instruction::read(word)?;
        let target = instruction.target(nominal + offset as u64)?;
        *word = instruction.aimed_at(moved_at + offset as u64, target)?.bytes();
    }
    link.target.store(moved_at, SeqCst);
    Some((Jump(sled::jump(detour.site.wrapping_add(bias), address + unused as u64)?), None))
}

/// Writes the one instruction in `bytes`.
///
/// # Safety
/// The instruction is writable, and no other thread runs it meanwhile.
pub(crate) unsafe fn store(address: u64, bytes: &[u8]) {
    if let Ok(instruction) = bytes.try_into() {
        // SAFETY: the caller's promise.
        unsafe { code_pages::store(address, instruction) };
    }
}
