//! A sled's six bytes, and the order in which they may change under running threads.
//!
//! ```text
//! 48 0F 1F 44 00 00   nop
//! 48 A9 1F 44 00 00   Disarm:  test rax, imm32. Harmless whatever its operand is.
//! 48 A9 <rel32>       Operand: a thread may see any mix of old and new bytes.
//! 48 E9 <rel32>       Arm:     jmp stub
//! ```
//!
//! Switching off takes the same steps. Each state is one six-byte instruction that changes only
//! flags, so no thread can be stopped in the middle of one. Byte 0 never changes, because
//! debuggers save and restore it.
#![allow(unsafe_code)]

pub(crate) const BYTES: usize = 6;
pub(crate) type Sled = [u8; BYTES];
pub(crate) const NOP: Sled = [0x48, 0x0f, 0x1f, 0x44, 0, 0];

const TEST: u8 = 0xa9;
pub(super) const JUMP: u8 = 0xe9;
pub(super) const BREAKPOINT: u8 = 0xcc;

/// A sled at `address` that jumps to `target`, if it can reach.
pub(crate) fn jump(address: u64, target: u64) -> Option<Sled> {
    let [a, b, c, d] = displacement(address + BYTES as u64, target)?;
    Some([NOP[0], JUMP, a, b, c, d])
}

/// Where a sled at `address` jumps, if it does.
pub(super) fn target(address: u64, sled: &Sled) -> Option<u64> {
    let [_, JUMP, operand @ ..] = *sled else { return None };
    Some((address + BYTES as u64).wrapping_add_signed(i32::from_le_bytes(operand).into()))
}

/// The operand that leads from an instruction ending at `end` to `target`.
pub(super) fn displacement(end: u64, target: u64) -> Option<[u8; 4]> {
    i32::try_from(target.wrapping_sub(end).cast_signed()).ok().map(i32::to_le_bytes)
}

/// Whether `found` is `expected`, ignoring a debugger's breakpoint on it.
#[inline]
pub(crate) fn matches(found: &Sled, expected: &Sled) -> bool {
    found[1] == expected[1] && found[2..] == expected[2..] && matches!(found[0], 0x48 | BREAKPOINT)
}

/// Whether `found` is a sled that jumps. No compiler gives a jump the sled's `REX.W` prefix.
pub(super) fn is_on(found: &Sled) -> bool {
    found[0] == NOP[0] && is_jump(found)
}

pub(crate) fn is_jump(found: &Sled) -> bool {
    found[1] == JUMP
}

/// Whether `found` is the nop or the `test`, neither of which does anything.
pub(crate) fn is_idle(found: &Sled) -> bool {
    matches(found, &NOP) || matches!(found, [0x48 | BREAKPOINT, TEST, ..])
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    Disarm,
    Operand,
    Arm,
}

pub(crate) const STEPS: [Step; 3] = [Step::Disarm, Step::Operand, Step::Arm];

impl Step {
    /// The offsets of the bytes that this step writes.
    pub fn bytes(self) -> std::ops::Range<usize> {
        if self == Self::Operand { 2..BYTES } else { 1..2 }
    }

    /// A sled whose [`Self::bytes`] are what this step writes on the way to `new`.
    pub fn result(self, new: &Sled) -> Sled {
        if self == Self::Disarm { [TEST; BYTES] } else { *new }
    }

    /// Takes the sled at `at` one step towards `new`.
    ///
    /// # Safety
    /// `at` is a writable sled, and every processor has seen the step before.
    #[inline]
    pub unsafe fn take(self, at: *mut u8, new: &Sled) {
        let [_, opcode, operand @ ..] = *new;
        // SAFETY: all three stores fall within the sled's six bytes.
        unsafe {
            match self {
                Self::Disarm => at.add(1).write_volatile(TEST),
                Self::Operand => at.add(2).cast::<[u8; 4]>().write(operand),
                Self::Arm => at.add(1).write_volatile(opcode),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use iced_x86::{Code, Decoder, DecoderOptions};

    use super::*;

    fn decode(bytes: Sled) -> iced_x86::Instruction {
        Decoder::with_ip(64, &bytes, 0x1000, DecoderOptions::NONE).decode()
    }

    #[test]
    fn every_step_leaves_one_whole_instruction() {
        let on = jump(0x1000, 0x7654_3210).unwrap();
        assert_eq!(decode(on).near_branch_target(), 0x7654_3210);
        for (mut sled, new, last) in [(NOP, on, Code::Jmp_rel32_64), (on, NOP, Code::Nop_rm64)] {
            let codes = STEPS.map(|step| {
                let mut copied = sled;
                copied[step.bytes()].copy_from_slice(&step.result(&new)[step.bytes()]);
                // SAFETY: the sled is a local array.
                unsafe { step.take(sled.as_mut_ptr(), &new) };
                assert_eq!(copied, sled);
                assert_eq!(decode(sled).len(), BYTES);
                decode(sled).code()
            });
            assert_eq!(codes, [Code::Test_RAX_imm32, Code::Test_RAX_imm32, last]);
            assert_eq!(sled, new);
        }
    }

    #[test]
    fn only_an_idle_sled_may_be_overwritten() {
        assert!(is_idle(&NOP));
        assert!(is_idle(&[BREAKPOINT, 0x0f, 0x1f, 0x44, 0, 0]));
        assert!(!is_idle(&jump(0x1000, 0x2000).unwrap()));
        assert!(!is_idle(&[0x90; BYTES]));
        assert_eq!(jump(0x1000, 0x1_0000_0000), None);
    }
}
