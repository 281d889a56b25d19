//! Finds out whether an attribute's sled stands at its function's *edge*, before the prologue or after the epilogue.
//!
//! On x86-64 the alignment of the stack pointer tells that. Here it is always aligned, so the code after the sled is
//! followed until it takes stack or returns, as only code at the edge can, or until it calls or gives stack back.

use luge_format::aarch64::{Flow, Instruction};

const MOST_INSTRUCTIONS: usize = 4096;
const MOST_BRANCHES: usize = 32;

/// Whether the sled at `address` stands at the edge. In doubt it does, as that rules out fewer exits.
pub(super) fn is_at_edge(address: u64, read: impl Fn(u64) -> Option<Instruction>) -> bool {
    // The targets of the branches that have been passed. Those from `followed` on are still to be followed.
    let (mut targets, mut known, mut followed) = ([0; MOST_BRANCHES], 0, 0);
    let mut at = address + 4;
    for _ in 0..MOST_INSTRUCTIONS {
        let instruction = read(at);
        if let Some(grows) = instruction.and_then(Instruction::grows_stack) {
            return grows;
        }
        let flow = instruction.map_or(Flow::Trap, |it| it.flow(at));
        if let Flow::Jump(target) | Flow::JumpIf(target) = flow
            && known < MOST_BRANCHES
            && !targets[..known].contains(&target)
        {
            (targets[known], known) = (target, known + 1);
        }
        at = match flow {
            Flow::Return => return true,
            Flow::Call => return false,
            Flow::Next | Flow::JumpIf(_) => at + 4,
            // A jump table's first case follows it.
            Flow::IndirectJump if read(at - 4).is_some_and(is_addition) => at + 4,
            _ if followed == known => break,
            _ => {
                followed += 1;
                targets[followed - 1]
            }
        };
    }
    true
}

/// Whether this adds two registers, as the code of a jump table does last.
fn is_addition(instruction: Instruction) -> bool {
    instruction.0 >> 24 == 0x8b
}

#[cfg(test)]
mod tests {
    use luge_format::aarch64::NOP;

    use super::*;

    const PUSH: u32 = 0xa9bf_7bfd;
    const POP: u32 = 0xa8c1_7bfd;
    const RETURN: u32 = 0xd65f_03c0;
    const CALL: u32 = 0x9400_0100;
    const TRAP: u32 = 0xd420_0020;
    const BACK_ONE: u32 = 0x17ff_ffff;
    const SKIP_ONE_IF_ZERO: u32 = 0xb400_0040;

    fn judge(after_sled: &[u32]) -> bool {
        is_at_edge(0, |at| {
            after_sled.get((at as usize / 4).checked_sub(1)?).map(|&it| Instruction(it))
        })
    }

    #[test]
    fn the_first_use_of_the_stack_on_any_path_decides() {
        assert!(judge(&[NOP, RETURN]) && judge(&[PUSH, CALL]));
        assert!(!judge(&[NOP, POP, RETURN]) && !judge(&[CALL]));
        assert!(!judge(&[SKIP_ONE_IF_ZERO, TRAP, POP]));
        assert!(!judge(&[SKIP_ONE_IF_ZERO, BACK_ONE, CALL]), "a loop");
    }
}
