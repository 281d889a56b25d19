//! The code between a sled and a trampoline.
//!
//! ```text
//! stp  x17, x30, [sp, -FRAME]!
//! bl   trampoline
//! ldp  x17, x30, [sp], FRAME
//! b    site_end
//! ARGUMENT                     the trampoline finds these three by its return address
//! STACK_OFFSET                 from sp to the stack pointer that the call's frame keeps
//! site_end                     so that a backtrace finds the traced function
//! ```
//!
//! An area holds all its stubs, then a *veneer* for each trampoline. A stub calls that if the trampoline is out of
//! reach. Nothing guards these pages, so they need no landing pads.

use luge_format::aarch64::Instruction;
use luge_sys::arch::stack::STUB_FRAME_BYTES;

use super::form::Form;
use crate::stub_target::Target;

const STUB_BYTES: usize = 32;
const VENEER_BYTES: usize = 16;

const FRAME_WORDS: u32 = STUB_FRAME_BYTES as u32 / 8;
const OPEN_FRAME: u32 = 0xa980_7bf1 | (FRAME_WORDS.wrapping_neg() & 0x7f) << 15;
const CLOSE_FRAME: u32 = 0xa8c0_7bf1 | FRAME_WORDS << 15;
const JUMP_TO_X17: u32 = 0xd61f_0220;
const PUSH_X17: u32 = 0xf81f_0ff1;
const UNDEFINED: u32 = 0;

/// `ldr x17` of the word that lies so many `bytes` further on.
const fn load_x17(bytes: u32) -> u32 {
    0x5800_0011 | (bytes / 4) << 5
}

/// Fills `code` with `words`, and then with `addresses`.
fn fill(code: &mut [u8], words: &[u32], addresses: &[u64]) {
    let words = words.iter().flat_map(|word| word.to_le_bytes());
    let bytes = words.chain(addresses.iter().flat_map(|address| address.to_le_bytes()));
    code.iter_mut().zip(bytes).for_each(|(to, byte)| *to = byte);
}

/// The bytes that `stubs` stubs and the veneers of `trampolines` trampolines need.
pub(crate) fn area_bytes(stubs: usize, trampolines: usize) -> usize {
    stubs * STUB_BYTES + trampolines * VENEER_BYTES
}

/// The address of stub number `index`.
pub(crate) fn address(area: u64, index: usize) -> u64 {
    area + (index * STUB_BYTES) as u64
}

/// Memory for stubs, within reach of all their sites.
pub(crate) struct Area<'a> {
    base: u64,
    bytes: &'a mut [u8],
    stubs: usize,
    trampolines: &'a [Target],
}

impl<'a> Area<'a> {
    /// `bytes` lie at `base`, and are at least [`area_bytes`] long.
    pub fn new(base: u64, bytes: &'a mut [u8], stubs: usize, trampolines: &'a [Target]) -> Self {
        for (index, trampoline) in trampolines.iter().enumerate() {
            let veneer = &mut bytes[area_bytes(stubs, index)..];
            fill(veneer, &[load_x17(8), JUMP_TO_X17], &[trampoline.address]);
        }
        Self { base, bytes, stubs, trampolines }
    }

    /// Writes stub number `index`, which calls the trampoline whose index is `trampoline`.
    pub fn assemble(
        &mut self,
        index: usize,
        site: u64,
        form: Form,
        trampoline: usize,
        argument: u32,
    ) {
        let (start, site_end) = (address(self.base, index), site + form.len());
        let veneer = self.base + area_bytes(self.stubs, trampoline) as u64;
        let call = Instruction::call(start + 4, self.trampolines[trampoline].address)
            .or_else(|| Instruction::call(start + 4, veneer));
        let [call, back] = [call, Instruction::jump(start + 12, site_end)]
            .map(|it| it.map_or(UNDEFINED, |it| it.0));
        let stack_offset = STUB_FRAME_BYTES as u32 - form.stack_offset();
        let words = [OPEN_FRAME, call, CLOSE_FRAME, back, argument, stack_offset];
        fill(&mut self.bytes[index * STUB_BYTES..], &words, &[site_end]);
    }
}

/// The size of a [`import_stub`].
pub(crate) const IMPORT_STUB_BYTES: usize = 32;

/// The stub that a GOT slot points to, which pushes `link` and jumps to `trampoline`. It may lie anywhere. It
/// leaves `x16` alone, in which the loader finds the slot that it is to bind.
pub(crate) fn import_stub(link: u64, trampoline: u64) -> [u8; IMPORT_STUB_BYTES] {
    let mut code = [0; IMPORT_STUB_BYTES];
    fill(&mut code, &[load_x17(16), PUSH_X17, load_x17(16), JUMP_TO_X17], &[link, trampoline]);
    code
}
