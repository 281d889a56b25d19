//! Where the program goes after an instruction.

use luge_format::aarch64::{self, INSTRUCTION_BYTES, NOP};

use crate::instruction;

pub(crate) const LONGEST_INSTRUCTION_BYTES: usize = INSTRUCTION_BYTES;

/// A direct jump itself, in which its distance has a place that depends on its kind.
pub(crate) type JumpOperand = aarch64::Instruction;
pub(crate) type Instruction = instruction::Instruction<JumpOperand>;
pub(crate) type Flow = instruction::Flow<JumpOperand>;

/// Decodes `bytes` that were copied from live code at `address`, where a debugger or another copy of luge
/// may have changed them. `byte_in_file` gives the bytes that a breakpoint or a jump to a stub hides.
pub(crate) fn decode_live(
    bytes: &mut [u8],
    address: u64,
    byte_in_file: &dyn Fn(u64) -> Option<u8>,
) -> Option<Instruction> {
    let in_file = || {
        let [a, b, c, d] = [0, 1, 2, 3].map(|offset| byte_in_file(address + offset));
        aarch64::Instruction::read(&[a?, b?, c?, d?])
    };
    let mut word = aarch64::Instruction::read(bytes)?;
    if word.is_breakpoint() {
        word = in_file()?;
    } else if matches!(word.flow(address), aarch64::Flow::Jump(_)) {
        word = in_file().filter(|it| it.0 == NOP).unwrap_or(word);
    }
    let jump = |target, is_conditional| Flow::Jump { target, operand: word, is_conditional };
    let flow = match word.flow(address) {
        aarch64::Flow::Next if word.grows_stack() == Some(true) => Flow::UsesFrame,
        aarch64::Flow::Next => Flow::Next,
        aarch64::Flow::Call => Flow::UsesFrame,
        aarch64::Flow::Jump(target) => jump(target, false),
        aarch64::Flow::JumpIf(target) => jump(target, true),
        aarch64::Flow::IndirectJump => Flow::IndirectJump,
        aarch64::Flow::Return | aarch64::Flow::Trap => Flow::End,
    };
    // An `adr` of itself is the base of a table of signed distances, which may lead anywhere.
    let table = word.target(address).filter(|&target| word.is_adr() && target != address);
    Some(Instruction { len: INSTRUCTION_BYTES, flow, table })
}
