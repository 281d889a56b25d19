//! Decodes one stretch of a file's code.

use std::ops::Range;

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register,
};

use crate::probes::frames::ReturnSlot;
use crate::probes::object_code::ObjectCode;
use crate::probes::stretch::Stretch;

/// No sled of either kind is longer.
pub const SLED_BYTES: u64 = 11;

pub fn decoder(code: &ObjectCode, range: Range<u64>) -> Decoder<'_> {
    Decoder::with_ip(64, code.bytes(range.clone()), range.start, DecoderOptions::NONE)
}

/// Whether control never goes on to the next instruction.
pub fn is_last_of_block(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    matches!(instruction.flow_control(), Return | UnconditionalBranch | IndirectBranch | Exception)
}

fn has_memory_operand(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && instruction.mnemonic() != Mnemonic::Nop
}

fn uses_return_address(instruction: &Instruction, slot: ReturnSlot) -> bool {
    let (base, offset) = match slot {
        ReturnSlot::AboveStackPointer(offset) => (Register::RSP, offset),
        ReturnSlot::AboveFramePointer(offset) => (Register::RBP, offset),
        ReturnSlot::LinkRegister | ReturnSlot::Elsewhere => (Register::None, 0),
    };
    let is_in_slot = instruction.memory_displacement64().wrapping_sub(offset.cast_unsigned()) < 8;
    let is_addressed = base != Register::None
        && instruction.memory_base() == base
        && has_memory_operand(instruction);
    (is_addressed && is_in_slot && instruction.memory_index() == Register::None)
        || (instruction.mnemonic() == Mnemonic::Pop && slot == ReturnSlot::AboveStackPointer(0))
        || instruction.code() == Code::Retnq_imm16
}

fn note_references(stretch: &mut Stretch, instruction: &Instruction) {
    let flow = instruction.flow_control();
    let is_jump = matches!(flow, FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch);
    for (operand, kind) in (0..).zip(instruction.op_kinds()) {
        match kind {
            OpKind::NearBranch64 => {
                let target = instruction.near_branch64();
                stretch.references.push(target);
                stretch.loops_to_start |= is_jump && target == stretch.range.start;
                stretch
                    .jumps
                    .extend((is_jump && !stretch.range.contains(&target)).then_some(target));
            }
            OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 => {
                stretch.references.push(instruction.immediate(operand));
            }
            OpKind::Memory if instruction.is_ip_rel_memory_operand() => {
                let address = instruction.ip_rel_memory_address();
                stretch.references.push(address);
                stretch.tables.extend((instruction.mnemonic() == Mnemonic::Lea).then_some(address));
                stretch.jump_slots.extend((flow == FlowControl::IndirectBranch).then_some(address));
            }
            OpKind::Memory if instruction.memory_base() == Register::RSP => {
                stretch.uses_red_zone |= instruction.memory_displacement64().cast_signed() < 0;
            }
            _ => {}
        }
    }
    stretch.has_indirect_jump |= flow == FlowControl::IndirectBranch;
}

/// Decodes `range`. `slots` are from its unwinding information, if it has any.
pub fn decode(
    code: &ObjectCode,
    range: Range<u64>,
    slots: Option<&[(u64, ReturnSlot)]>,
) -> Stretch {
    let mut stretch = Stretch {
        range: range.clone(),
        is_described: slots.is_some(),
        is_all_padding: true,
        ..Stretch::default()
    };
    let mut slots = slots.unwrap_or_default();
    stretch.starts_as_call =
        slots.first().is_some_and(|&(_, slot)| slot == ReturnSlot::AboveStackPointer(0));
    let mut is_reached = true;
    for instruction in decoder(code, range) {
        let (start, end) = (instruction.ip(), instruction.next_ip());
        if matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3) {
            match stretch.padding.last_mut() {
                Some(run) if run.end == start => run.end = end,
                _ if !is_reached => stretch.padding.push(start..end),
                _ => {}
            }
            continue;
        }
        while slots.first().is_some_and(|&(until, _)| until <= start) {
            slots = &slots[1..];
        }
        let slot = slots.first().map_or(ReturnSlot::Elsewhere, |&(_, slot)| slot);
        stretch.uses_return_address |= uses_return_address(&instruction, slot);
        stretch.has_unknown_code |= instruction.is_invalid();
        stretch.is_all_padding = false;
        note_references(&mut stretch, &instruction);
        is_reached = !is_last_of_block(&instruction);
        // A compiler ends a function with a call only if that never returns.
        let is_call = instruction.mnemonic() == Mnemonic::Call;
        stretch.falls_through = is_reached && !(is_call && stretch.is_described);
    }
    stretch
}

/// The slot that the code at `address` jumps through at once, as an entry of the procedure linkage table does.
pub fn slot_of_linkage_entry(code: &ObjectCode, address: u64) -> Option<u64> {
    let mut instructions = decoder(code, address..address.saturating_add(16)).into_iter();
    let first = instructions.find(|it| it.code() != Code::Endbr64)?;
    (first.code() == Code::Jmp_rm64).then(|| first.ip_rel_memory_address())
}
