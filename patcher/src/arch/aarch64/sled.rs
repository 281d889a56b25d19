//! A sled's one instruction: a `nop` while it is off, and a `b` to its stub while it is on.
//!
//! Arm allows either to replace the other under running threads, so a change takes one step.

use luge_format::aarch64::{self, Flow, INSTRUCTION_BYTES, Instruction};

pub(crate) type Sled = [u8; INSTRUCTION_BYTES];
pub(crate) const NOP: Sled = aarch64::NOP.to_le_bytes();

pub(super) fn instruction(sled: &Sled) -> Instruction {
    Instruction(u32::from_le_bytes(*sled))
}

/// A sled at `address` that jumps to `target`, if it can reach.
pub(crate) fn jump(address: u64, target: u64) -> Option<Sled> {
    Instruction::jump(address, target).map(Instruction::bytes)
}

/// Whether `found` is `expected`. A debugger's breakpoint hides all of a sled.
#[inline]
pub(crate) fn matches(found: &Sled, expected: &Sled) -> bool {
    found == expected
}

pub(crate) fn is_jump(found: &Sled) -> bool {
    matches!(instruction(found).flow(0), Flow::Jump(_))
}

pub(crate) fn is_idle(found: &Sled) -> bool {
    *found == NOP
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    /// Switches the sled off, whatever it is to hold.
    Disarm,
    Arm,
}

pub(crate) const STEPS: [Step; 1] = [Step::Arm];
