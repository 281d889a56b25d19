//! Decodes one stretch of a file's code.
//!
//! A jump replaces just one instruction here. So unlike on x86-64, nothing needs to know of padding, or of where
//! else control may arrive.

use std::ops::Range;

use luge_format::aarch64::{Flow, INSTRUCTION_BYTES, Instruction, NOP};

use crate::probes::frames::ReturnSlot;
use crate::probes::object_code::ObjectCode;
use crate::probes::stretch::Stretch;

/// Only the first instruction of a sled changes.
pub const SLED_BYTES: u64 = INSTRUCTION_BYTES as u64;

const FRAME_POINTER: u32 = 29;
const LINK_REGISTER: u32 = 30;
const STACK_POINTER: u32 = 31;

/// Each instruction in `range`, with its address.
pub fn instructions(
    code: &ObjectCode,
    range: Range<u64>,
) -> impl Iterator<Item = (u64, Instruction)> {
    let (words, _) = code.bytes(range.clone()).as_chunks();
    range
        .step_by(INSTRUCTION_BYTES)
        .zip(words.iter().map(|&it| Instruction(u32::from_le_bytes(it))))
}

/// Whether an indirect branch may land on `first`, which must therefore stay at the start of its function.
pub fn is_landing_pad(first: Instruction) -> bool {
    first.is_landing_pad() || first.signs_return_address()
}

/// Whether the instruction takes the return address for data. `slot` says where that address is.
fn uses_return_address(Instruction(word): Instruction, slot: ReturnSlot) -> bool {
    // Compilers strip the signature from the result of `__builtin_return_address`, by `xpaclri` or `xpaci`.
    let strips_signature = word == 0xd503_20ff || word & !31 == 0xdac1_43e0;
    let is_copy = word & !31 == 0xaa1e_03e0;
    let is_pair_store = word & 0xfe40_0000 == 0xa800_0000 && word >> 10 & 31 == LINK_REGISTER;
    let is_store = word & 0xfec0_001f == 0xf800_0000 | LINK_REGISTER;
    let is_stored_elsewhere = (is_pair_store || is_store) && word >> 5 & 31 != STACK_POINTER;
    strips_signature || (slot == ReturnSlot::LinkRegister && (is_copy || is_stored_elsewhere))
}

/// Whether the instruction stores the frame pointer on the stack.
fn saves_frame_pointer(Instruction(word): Instruction) -> bool {
    let is_pair = word & 0xfe40_0000 == 0xa800_0000;
    let is_store = is_pair || word & 0xfec0_0000 == 0xf800_0000;
    let has_it = word & 31 == FRAME_POINTER || (is_pair && word >> 10 & 31 == FRAME_POINTER);
    is_store && has_it && word >> 5 & 31 == STACK_POINTER
}

/// Whether the instruction takes an address from the frame pointer, copies it, or loads it with the return address.
fn uses_frame_pointer(instruction: Instruction) -> bool {
    let word = instruction.0;
    let is_access = word & 0x0a00_0000 == 0x0800_0000 && !instruction.is_literal_load();
    let is_sum = word & 0x1f80_0000 == 0x1100_0000;
    let (is_copy, is_restored) = (word & !31 == 0xaa1d_03e0, word & 0xfe40_7c1f == 0xa840_781d);
    ((is_access || is_sum) && word >> 5 & 31 == FRAME_POINTER) || is_copy || is_restored
}

/// Follows `adrp` and `ldr`, to learn which slot of the global offset table a register was loaded from.
#[derive(Default)]
struct Loads {
    pages: [Option<u64>; 32],
    slots: [Option<u64>; 32],
}

impl Loads {
    /// Notes the `instruction` at `address`. If that is an indirect jump, returns the slot that it goes through.
    fn follow(&mut self, address: u64, instruction: Instruction) -> Option<u64> {
        let (to, from) = (instruction.destination() as usize, (instruction.0 >> 5 & 31) as usize);
        if instruction.is_adrp() {
            self.pages[to] = instruction.target(address);
        } else if instruction.0 & 0xffc0_0000 == 0xf940_0000 {
            let offset = u64::from(instruction.0 >> 10 & 0xfff) * 8;
            self.slots[to] = self.pages[from].map(|page| page.wrapping_add(offset));
        }
        self.slots[from].filter(|_| instruction.flow(address) == Flow::IndirectJump)
    }
}

/// Decodes `range`. `slots` are from its unwinding information, if it has any.
pub fn decode(
    code: &ObjectCode,
    range: Range<u64>,
    slots: Option<&[(u64, ReturnSlot)]>,
) -> Stretch {
    let is_described = slots.is_some();
    let mut stretch =
        Stretch { range: range.clone(), is_described, is_all_padding: true, ..Stretch::default() };
    let (mut slots, mut loads) = (slots.unwrap_or_default(), Loads::default());
    // `_start` says that it has no caller only after a `nop`.
    let first =
        instructions(code, range.clone()).find(|(_, it)| it.0 != NOP && !it.is_landing_pad());
    let first_slot =
        first.and_then(|(address, _)| slots.iter().find(|&&(until, _)| until > address));
    stretch.starts_as_call = first_slot.is_some_and(|&(_, slot)| slot == ReturnSlot::LinkRegister);
    // A loop at the start of a function leads back to just after its landing pad.
    let has_pad =
        instructions(code, range.clone()).next().is_some_and(|(_, it)| is_landing_pad(it));
    let head = range.start..=range.start + if has_pad { INSTRUCTION_BYTES as u64 } else { 0 };
    let mut takes_address_of_head = false;
    for (address, instruction) in
        instructions(code, range.clone()).filter(|(_, it)| ![0, NOP].contains(&it.0))
    {
        while slots.first().is_some_and(|&(until, _)| until <= address) {
            slots = &slots[1..];
        }
        let slot = slots.first().map_or(ReturnSlot::Elsewhere, |&(_, slot)| slot);
        stretch.uses_return_address |= is_described && uses_return_address(instruction, slot);
        stretch.is_all_padding = false;
        stretch.jump_slots.extend(loads.follow(address, instruction));
        let flow = instruction.flow(address);
        if let Flow::Jump(target) | Flow::JumpIf(target) = flow {
            stretch.loops_to_start |= head.contains(&target);
            stretch.jumps.extend((!range.contains(&target)).then_some(target));
        }
        stretch.has_indirect_jump |= flow == Flow::IndirectJump;
        takes_address_of_head |= instruction.is_adr()
            && instruction.target(address).is_some_and(|it| head.contains(&it));
        // A compiler ends a function with a call only if that never returns.
        stretch.falls_through =
            matches!(flow, Flow::Next | Flow::JumpIf(_)) || (flow == Flow::Call && !is_described);
    }
    // A probe changes the frame pointer, so a function that works in its caller's frame minds that.
    let has =
        |test: fn(Instruction) -> bool| instructions(code, range.clone()).any(|(_, it)| test(it));
    stretch.has_own_frame = has(saves_frame_pointer);
    stretch.uses_callers_frame = is_described && !stretch.has_own_frame && has(uses_frame_pointer);
    // That is how a jump table leads there.
    stretch.loops_to_start |= takes_address_of_head && stretch.has_indirect_jump;
    stretch
}

/// The slot that the code at `address` jumps through at once, as an entry of the procedure linkage table does.
pub fn slot_of_linkage_entry(code: &ObjectCode, address: u64) -> Option<u64> {
    const LONGEST_ENTRY_BYTES: u64 = 24;
    let mut loads = Loads::default();
    for (at, instruction) in
        instructions(code, address..address.saturating_add(LONGEST_ENTRY_BYTES))
    {
        let slot = loads.follow(at, instruction);
        if instruction.flow(at) != Flow::Next {
            return slot;
        }
    }
    None
}
