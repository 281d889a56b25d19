//! The few AArch64 instructions that the patcher and the command must both read and write.

/// The size of every instruction.
pub const INSTRUCTION_BYTES: usize = 4;
/// `nop`.
pub const NOP: u32 = 0xd503_201f;

const B: u32 = 0x1400_0000;
const BL: u32 = 0x9400_0000;
const STACK_POINTER: u32 = 31;

/// One instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction(pub u32);

/// Where the program goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the next instruction.
    Next,
    /// To that address.
    Jump(u64),
    /// To that address, or to the next instruction.
    JumpIf(u64),
    /// To the address in a register.
    IndirectJump,
    /// Into a function, and then to the next instruction.
    Call,
    /// Back to the caller.
    Return,
    /// To the kernel, with a signal.
    Trap,
}

/// Where an instruction keeps a signed distance in words.
#[derive(Clone, Copy)]
struct Field {
    lowest_bit: u32,
    bits: u32,
}

fn sign_extend(value: u32, bits: u32) -> i64 {
    i64::from((value << (32 - bits)).cast_signed() >> (32 - bits))
}

/// `value` as a field of that many `bits`, if it fits.
fn signed_field(value: i64, bits: u32) -> Option<u32> {
    Some(value as u32 & (u32::MAX >> (32 - bits))).filter(|&it| sign_extend(it, bits) == value)
}

impl Instruction {
    /// A `b` at `address` that leads to `target`, if it can reach.
    pub fn jump(address: u64, target: u64) -> Option<Self> {
        Self(B).aimed_at(address, target)
    }

    /// The same for a `bl`.
    pub fn call(address: u64, target: u64) -> Option<Self> {
        Self(BL).aimed_at(address, target)
    }

    /// The instruction that `bytes` start with.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        bytes.first_chunk().map(|&word| Self(u32::from_le_bytes(word)))
    }

    /// The instruction as it lies in memory.
    pub fn bytes(self) -> [u8; INSTRUCTION_BYTES] {
        self.0.to_le_bytes()
    }

    fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    /// The number of the register that the instruction writes, if it writes one.
    pub fn destination(self) -> u32 {
        self.0 & 31
    }

    fn first_source(self) -> u32 {
        self.0 >> 5 & 31
    }

    /// Whether this is a `brk`, as a debugger or a uprobe leaves it.
    pub fn is_breakpoint(self) -> bool {
        self.is(0xffe0_001f, 0xd420_0000)
    }

    /// Whether this is a `bti`, on which indirect branches may land.
    pub fn is_landing_pad(self) -> bool {
        self.is(0xffff_ff3f, 0xd503_241f)
    }

    /// Whether this is `paciasp` or `pacibsp`, which sign the return address and are landing pads too.
    pub fn signs_return_address(self) -> bool {
        self.is(0xffff_ffbf, 0xd503_233f)
    }

    /// Whether this is an `adr`, which gives an address near its own.
    pub fn is_adr(self) -> bool {
        self.is(0x9f00_0000, 0x1000_0000)
    }

    /// Whether this is an `adrp`, which gives the address of a 4 KiB page.
    pub fn is_adrp(self) -> bool {
        self.is(0x9f00_0000, 0x9000_0000)
    }

    /// Whether this loads or prefetches from an address near its own.
    pub fn is_literal_load(self) -> bool {
        self.is(0x3b00_0000, 0x1800_0000)
    }

    fn distance_field(self) -> Option<Field> {
        let is_conditional = self.is(0xff00_0000, 0x5400_0000) || self.is(0x7e00_0000, 0x3400_0000);
        if self.is(0x7c00_0000, B) {
            Some(Field { lowest_bit: 0, bits: 26 })
        } else if is_conditional || self.is_literal_load() {
            Some(Field { lowest_bit: 5, bits: 19 })
        } else if self.is(0x7e00_0000, 0x3600_0000) {
            Some(Field { lowest_bit: 5, bits: 14 })
        } else if self.is(0x7e00_0000, 0x7400_0000) {
            // Armv9.6's branches that compare two values.
            Some(Field { lowest_bit: 5, bits: 9 })
        } else {
            None
        }
    }

    /// The address that the instruction at `address` names by its distance from there, if it names one.
    pub fn target(self, address: u64) -> Option<u64> {
        if self.is_adr() || self.is_adrp() {
            let distance = sign_extend((self.0 >> 5) << 2 | self.0 >> 29 & 3, 21);
            return Some(match self.is_adrp() {
                true => (address & !0xfff).wrapping_add_signed(distance << 12),
                false => address.wrapping_add_signed(distance),
            });
        }
        let Field { lowest_bit, bits } = self.distance_field()?;
        Some(address.wrapping_add_signed(sign_extend(self.0 >> lowest_bit, bits) * 4))
    }

    /// The same instruction at `address`, with that [`target`](Self::target); `None` if it cannot reach.
    pub fn aimed_at(self, address: u64, target: u64) -> Option<Self> {
        if self.is_adrp() {
            let pages = signed_field((target >> 12).wrapping_sub(address >> 12).cast_signed(), 21)?;
            return Some(Self(self.0 & 0x9f00_001f | (pages >> 2) << 5 | (pages & 3) << 29));
        }
        let Field { lowest_bit, bits } = self.distance_field()?;
        let words = signed_field(target.wrapping_sub(address).cast_signed() / 4, bits)?;
        Some(Self(self.0 & !((u32::MAX >> (32 - bits)) << lowest_bit) | words << lowest_bit))
    }

    /// Where the program goes after the instruction at `address`.
    pub fn flow(self, address: u64) -> Flow {
        if self.is(0xfe00_0000, 0xd600_0000) {
            return match self.0 >> 21 & 7 {
                0 => Flow::IndirectJump,
                1 => Flow::Call,
                _ => Flow::Return,
            };
        }
        match self.target(address).filter(|_| self.is(0x1c00_0000, 0x1400_0000)) {
            Some(_) if self.is(0xfc00_0000, BL) => Flow::Call,
            Some(target) if self.is(0xfc00_0000, B) => Flow::Jump(target),
            Some(target) => Flow::JumpIf(target),
            None if self.is_breakpoint() || self.0 >> 16 == 0 => Flow::Trap,
            None => Flow::Next,
        }
    }

    /// Whether the instruction takes stack, as a prologue does; or else gives it back. `None` if it does neither.
    pub fn grows_stack(self) -> Option<bool> {
        let is_from_stack = self.first_source() == STACK_POINTER;
        if self.is(0xbf80_0000, 0x9100_0000) && self.destination() == STACK_POINTER {
            // `add` or `sub`. Only an epilogue sets the stack pointer from the frame pointer.
            Some(is_from_stack && self.0 & 1 << 30 != 0)
        } else if is_from_stack && self.is(0x3a80_0000, 0x2880_0000) {
            // A pair, with its address written back.
            Some(sign_extend(self.0 >> 15, 7) < 0)
        } else if is_from_stack && self.is(0x3b20_0400, 0x3800_0400) {
            // One register, with its address written back.
            Some(sign_extend(self.0 >> 12, 9) < 0)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words here are from GNU `as`.
    #[test]
    fn branches_are_read_and_aimed_as_the_assembler_has_them() {
        let at = 0x1000_0000;
        for (word, flow) in [
            (0x17ff_ffff, Flow::Jump(at - 4)),
            (0x5400_0041, Flow::JumpIf(at + 8)),
            (0xb4ff_ffe3, Flow::JumpIf(at - 4)),
            (0x3718_0062, Flow::JumpIf(at + 12)),
            (0x9400_0002, Flow::Call),
            (0xd63f_0100, Flow::Call),
            (0xd61f_0220, Flow::IndirectJump),
            (0xd65f_03c0, Flow::Return),
            (0xd65f_0bff, Flow::Return),
            (0xd420_0020, Flow::Trap),
            (0x5800_0040, Flow::Next),
            (0x1000_0040, Flow::Next),
            (0xd400_0001, Flow::Next),
            (NOP, Flow::Next),
        ] {
            assert_eq!(Instruction(word).flow(at), flow, "{word:08x}");
            if let Flow::Jump(_) | Flow::JumpIf(_) = flow {
                let aimed = Instruction(word).aimed_at(at, at - 64).unwrap();
                assert_eq!(aimed.target(at), Some(at - 64));
                assert_eq!(
                    aimed.aimed_at(at, Instruction(word).target(at).unwrap()).unwrap().0,
                    word
                );
            }
        }
        assert!(Instruction::jump(at, at - (128 << 20)).is_some());
        assert_eq!(Instruction::jump(at, at + (128 << 20)), None);
        let page = Instruction(0x9000_0003).aimed_at(at + 8, at - 0x2ff0).unwrap();
        assert_eq!((page.0, page.target(at + 8)), (0xb0ff_ffe3, Some(at - 0x3000)));
    }

    #[test]
    fn prologues_are_told_from_epilogues() {
        let grows = |word| Instruction(word).grows_stack();
        // stp x29, x30, [sp, -16]!; str x30, [sp, -16]!; sub sp, sp, 32; stp d8, d9, [sp, -32]!
        assert_eq!(
            [0xa9bf_7bfd, 0xf81f_0ffe, 0xd100_83ff, 0x6dbe_27e8].map(grows),
            [Some(true); 4]
        );
        // ldp x29, x30, [sp], 16; ldr x30, [sp], 16; add sp, sp, 32; mov sp, x29; sub sp, x29, 16
        let epilogues = [0xa8c1_7bfd, 0xf841_07fe, 0x9100_83ff, 0x9100_03bf, 0xd100_43bf];
        assert_eq!(epilogues.map(grows), [Some(false); 5]);
        // stp x29, x30, [sp, 16]; mov x29, sp; cmp sp, 1; ldr x0, [x1], 8
        assert_eq!([0xa901_7bfd, 0x9100_03fd, 0xf100_07ff, 0xf840_8420].map(grows), [None; 4]);
    }
}
