//! Tells whether a function is too small to be worth its sleds.

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use luge_format::aarch64::{self, Flow};

use crate::binary::processor::Processor;

/// An instruction's offset in its function, and where the program goes after it.
struct Step {
    offset: u64,
    flow: Flow,
}

/// The first `most` instructions of x86-64 `code`; `None` if one is invalid.
fn steps_of_x86_64(code: &[u8], most: usize) -> Option<Vec<Step>> {
    let step = |instruction: iced_x86::Instruction| {
        let flow = match instruction.flow_control() {
            FlowControl::Return | FlowControl::Exception | FlowControl::Interrupt => Flow::Return,
            FlowControl::UnconditionalBranch => Flow::Jump(instruction.near_branch_target()),
            FlowControl::ConditionalBranch => Flow::JumpIf(instruction.near_branch_target()),
            // A jump through the global offset table is a tail call.
            FlowControl::IndirectBranch if instruction.is_ip_rel_memory_operand() => Flow::Return,
            FlowControl::IndirectBranch => Flow::IndirectJump,
            _ => Flow::Next,
        };
        (!instruction.is_invalid()).then_some(Step { offset: instruction.ip(), flow })
    };
    Decoder::new(64, code, DecoderOptions::NONE).into_iter().take(most).map(step).collect()
}

/// The same for AArch64, without the nops that are most of each sled.
fn steps_of_aarch64(code: &[u8], most: usize) -> Vec<Step> {
    let words = (0..).step_by(4).zip(code.as_chunks().0.iter().map(|&it| u32::from_le_bytes(it)));
    let step = |(offset, word)| Step { offset, flow: aarch64::Instruction(word).flow(offset) };
    words.filter(|&(_, word)| word != aarch64::NOP).take(most).map(step).collect()
}

/// The indexes of the `steps` that can follow the one at `index`. An indirect jump may lead anywhere.
fn successors(steps: &[Step], index: usize) -> Vec<usize> {
    let index_of = |target: u64| {
        let is_inside = steps.last().is_some_and(|last| target <= last.offset);
        is_inside.then(|| steps.partition_point(|it| it.offset < target))
    };
    let next = Some(index + 1).filter(|&next| next < steps.len());
    match steps[index].flow {
        Flow::Return | Flow::Trap => Vec::new(),
        Flow::Jump(target) => index_of(target).into_iter().collect(),
        Flow::JumpIf(target) => index_of(target).into_iter().chain(next).collect(),
        Flow::IndirectJump => (index + 1..steps.len()).collect(),
        Flow::Next | Flow::Call => next.into_iter().collect(),
    }
}

/// Whether the program can come back to one of `steps`. A jump backwards does not prove that, as
/// rare paths lie at the end and jump back.
fn has_loop(steps: &[Step]) -> bool {
    let successors = Vec::from_iter((0..steps.len()).map(|it| successors(steps, it)));
    let mut ways_in = vec![0; steps.len()];
    successors.iter().flatten().for_each(|&index| ways_in[index] += 1);
    // Take away instructions that nothing leads to, for as long as there are any. Only loops remain.
    let mut unreached = Vec::from_iter((0..ways_in.len()).filter(|&index| ways_in[index] == 0));
    while let Some(index) = unreached.pop() {
        for &next in &successors[index] {
            ways_in[next] -= 1;
            if ways_in[next] == 0 {
                unreached.push(next);
            }
        }
    }
    ways_in.iter().any(|&count| count > 0)
}

/// Whether the function with this `code` has fewer than `min_instructions`, and no loop.
pub fn is_small(processor: Processor, code: &[u8], min_instructions: u32) -> bool {
    let most = min_instructions as usize;
    let steps = match processor {
        Processor::X86_64 => steps_of_x86_64(code, most),
        Processor::Aarch64 => Some(steps_of_aarch64(code, most)),
    };
    steps.is_some_and(|steps| steps.len() < most && !has_loop(&steps))
}

#[cfg(test)]
mod tests {
    use super::Processor::{Aarch64, X86_64};
    use super::is_small;

    #[test]
    fn a_jump_backwards_is_a_loop_only_if_it_can_be_reached_again() {
        // dec edi; jnz to that; ret
        assert!(!is_small(X86_64, &[0xff, 0xcf, 0x75, 0xfc, 0xc3], 200));
        // jz past the return; ret; inc eax; jmp to the return
        let rare_path = [0x74, 0x01, 0xc3, 0xff, 0xc0, 0xeb, 0xfb];
        assert!(is_small(X86_64, &rare_path, 5) && !is_small(X86_64, &rare_path, 4));
        // jmp rax; ret; jmp to the first, as a `match` in a loop has it
        assert!(!is_small(X86_64, &[0xff, 0xe0, 0xc3, 0xeb, 0xfb], 200));
        // subs x0, x0, 1; b.ne to that, or past the next; ret
        let arm = |branch: u32| [0xf100_0400, branch, 0xd65f_03c0].map(u32::to_le_bytes).concat();
        assert!(
            !is_small(Aarch64, &arm(0x54ff_ffe1), 200) && is_small(Aarch64, &arm(0x5400_0041), 200)
        );
    }
}
