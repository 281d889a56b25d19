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

/// Whether `found` is `expected`, but for a debugger's breakpoint on it.
#[inline]
pub(crate) fn is(found: &Sled, expected: &Sled) -> bool {
    found[1] == expected[1] && found[2..] == expected[2..] && matches!(found[0], 0x48 | BREAKPOINT)
}

pub(crate) fn is_jump(found: &Sled) -> bool {
    found[1] == JUMP
}

/// Passes a six-byte instruction that does nothing; says what else was found. Only the states above
/// can pass, so this needs no decoder, which would add 145 KB to every program.
pub(crate) fn expect_idle(address: u64, found: Sled) -> Result<(), String> {
    match found {
        _ if is(&found, &NOP) => Ok(()),
        [0x48 | BREAKPOINT, TEST, ..] => Ok(()),
        [0x48 | BREAKPOINT, JUMP, ..] => {
            let target = target(address, &found).unwrap_or_default();
            Err(format!("another tool has made it jump to {target:#x}"))
        }
        _ => Err(format!("it holds {found:02x?}, which is not a sled")),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    Disarm,
    Operand,
    Arm,
}

pub(crate) const STEPS: [Step; 3] = [Step::Disarm, Step::Operand, Step::Arm];

impl Step {
    /// Which of a sled's bytes it writes.
    pub fn bytes(self) -> std::ops::Range<usize> {
        if self == Self::Operand { 2..BYTES } else { 1..2 }
    }

    /// A sled that has those bytes as they are to be, on the way to `new`.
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
        let inspect = |found| expect_idle(0x1000, found);
        assert_eq!(inspect(NOP), Ok(()));
        assert_eq!(inspect([BREAKPOINT, 0x0f, 0x1f, 0x44, 0, 0]), Ok(()));
        assert!(inspect(jump(0x1000, 0x2000).unwrap()).unwrap_err().contains("jump to 0x2000"));
        assert!(inspect([0x90; BYTES]).unwrap_err().contains("not a sled"));
        assert_eq!(jump(0x1000, 0x1_0000_0000), None);
    }
}
