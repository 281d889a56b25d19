//! The length of an instruction, and where the program goes after it.
//!
//! A whole decoder would add 145 KB to every program. The tests compare this one with iced-x86.

use super::sled::{self, BREAKPOINT};
use crate::instruction;

pub(crate) const LONGEST_INSTRUCTION_BYTES: usize = 15;

/// How many of its last bytes are a direct jump's distance to its target.
pub(crate) type JumpOperand = usize;
pub(crate) type Instruction = instruction::Instruction<JumpOperand>;
pub(crate) type Flow = instruction::Flow<JumpOperand>;

/// The table of opcodes that an instruction's opcode is from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Map {
    OneByte,
    /// The opcodes that follow `0F`.
    TwoByte,
    /// Any other map, whose opcodes all have a ModRM byte and this many bytes of immediate.
    Uniform(usize),
    /// The forms that APX has given to older instructions.
    Promoted,
}

#[derive(Default)]
struct Prefixes {
    operand_size: bool,
    address_size: bool,
    repeat_not_equal: bool,
    /// Whether `REX.W` is set.
    wide: bool,
}

impl Prefixes {
    fn has_16_bit_operands(&self) -> bool {
        self.operand_size && !self.wide
    }

    /// The size of an immediate that is as wide as the operands, but never eight bytes.
    fn immediate_bytes(&self) -> usize {
        if self.has_16_bit_operands() { 2 } else { 4 }
    }
}

struct Reader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl Reader<'_> {
    fn peek(&self) -> Option<u8> {
        self.bytes.get(self.position).copied()
    }

    fn byte(&mut self) -> Option<u8> {
        self.peek().inspect(|_| self.position += 1)
    }

    /// Reads a signed number of `len` bytes.
    fn number(&mut self, len: usize) -> Option<i64> {
        let bytes = self.bytes.get(self.position..self.position + len)?;
        self.position += len;
        Some(match *bytes {
            [byte] => byte.cast_signed().into(),
            [a, b, c, d] => i32::from_le_bytes([a, b, c, d]).into(),
            // A displacement has one or four bytes, and no other number's value is needed.
            _ => 0,
        })
    }

    /// Reads the prefixes and escapes before the opcode.
    fn prefixes(&mut self) -> Option<(Prefixes, Map)> {
        let mut prefixes = Prefixes::default();
        loop {
            let byte = self.peek()?;
            match byte {
                0x66 => prefixes.operand_size = true,
                0x67 => prefixes.address_size = true,
                0xf2 | 0xf3 => prefixes.repeat_not_equal = byte == 0xf2,
                0x26 | 0x2e | 0x36 | 0x3e | 0x64 | 0x65 | 0xf0 | 0x40..=0x4f => {}
                _ => break,
            }
            // REX counts only as the last prefix.
            prefixes.wide = matches!(byte, 0x48..=0x4f);
            self.position += 1;
        }
        let vector_map = |number| match number {
            1 => Some(Map::TwoByte),
            2 | 5 | 6 | 9 => Some(Map::Uniform(0)),
            3 | 8 => Some(Map::Uniform(1)),
            10 => Some(Map::Uniform(4)),
            _ => None,
        };
        let (len, map) = match self.bytes[self.position..] {
            [0x0f, 0x38, ..] => (2, Map::Uniform(0)),
            [0x0f, 0x3a, ..] => (2, Map::Uniform(1)),
            [0x0f, ..] => (1, Map::TwoByte),
            // VEX, and XOP.
            [0xc5, ..] => (2, Map::TwoByte),
            [0xc4, select, ..] => (3, vector_map(select & 31)?),
            [0x8f, select, ..] if select & 0x38 != 0 => (3, vector_map(select & 31)?),
            // EVEX.
            [0x62, select, sizes, ..] if select & 7 == 4 => {
                (prefixes.operand_size, prefixes.wide) = (sizes & 3 == 1, sizes & 0x80 != 0);
                (4, Map::Promoted)
            }
            [0x62, select, ..] => (4, vector_map(select & 7)?),
            // REX2.
            [0xd5, bits, ..] => {
                prefixes.wide = bits & 8 != 0;
                (2, if bits & 0x80 == 0 { Map::OneByte } else { Map::TwoByte })
            }
            _ => (0, Map::OneByte),
        };
        self.position += len;
        Some((prefixes, map))
    }

    /// Reads a ModRM byte, and the SIB byte and displacement that it calls for.
    fn operand(&mut self) -> Option<Operand> {
        let modrm = self.byte()?;
        let (mode, register) = (modrm >> 6, modrm & 7);
        let sib = if mode != 3 && register == 4 { Some(self.byte()?) } else { None };
        let has_no_base = mode == 0 && sib.unwrap_or(modrm) & 7 == 5;
        let displacement =
            self.number(if has_no_base { 4 } else { [0, 1, 4, 0][usize::from(mode)] })?;
        Some(match sib {
            None if has_no_base => Operand::Relative(displacement),
            Some(sib) if has_no_base && sib >> 6 == 3 => Operand::TableOfAddresses(displacement),
            _ => Operand::Other,
        })
    }
}

enum Operand {
    /// `[rip + displacement]`.
    Relative(i64),
    /// `[displacement + 8 * index]`.
    TableOfAddresses(i64),
    Other,
}

/// Whether an opcode has a ModRM byte, and how many bytes of immediate. `extension` is the middle
/// field of the byte after it.
fn layout(map: Map, opcode: u8, extension: u8, prefixes: &Prefixes) -> Option<(bool, usize)> {
    let full = prefixes.immediate_bytes();
    Some(match map {
        Map::Uniform(immediate) => (true, immediate),
        Map::OneByte | Map::Promoted if matches!(opcode, 0x69 | 0x81) => (true, full),
        Map::OneByte | Map::Promoted if matches!(opcode, 0x6b | 0x80 | 0x83 | 0xc0 | 0xc1) => {
            (true, 1)
        }
        // Of this group, only `test` has an immediate.
        Map::OneByte | Map::Promoted if matches!(opcode, 0xf6 | 0xf7) && extension < 2 => {
            (true, if opcode == 0xf6 { 1 } else { full })
        }
        Map::Promoted => (true, usize::from(matches!(opcode, 0x24 | 0x2c))),
        Map::OneByte => match opcode {
            0x00..=0x3f => *[(true, 0), (true, 0), (true, 0), (true, 0), (false, 1), (false, full)]
                .get(usize::from(opcode & 7))?,
            0x63 | 0x84..=0x8f | 0xd0..=0xd3 | 0xd8..=0xdf | 0xf6 | 0xf7 | 0xfe | 0xff => (true, 0),
            0xc6 => (true, 1),
            0xc7 => (true, full),
            0x6a | 0x70..=0x7f | 0xa8 | 0xb0..=0xb7 | 0xcd | 0xe0..=0xe7 | 0xeb => (false, 1),
            0xc2 | 0xca => (false, 2),
            0xc8 => (false, 3),
            0x68 | 0xa9 | 0xe8 | 0xe9 => (false, full),
            0xa0..=0xa3 => (false, if prefixes.address_size { 4 } else { 8 }),
            0xb8..=0xbf => (false, if prefixes.wide { 8 } else { full }),
            0x60..=0x62 | 0x82 | 0x9a | 0xce | 0xd4..=0xd6 | 0xea => return None,
            _ => (false, 0),
        },
        Map::TwoByte => match opcode {
            0x05..=0x09 | 0x0b | 0x0e | 0x30..=0x37 | 0x77 => (false, 0),
            0xa0..=0xa2 | 0xa8..=0xaa | 0xc8..=0xcf => (false, 0),
            0x80..=0x8f => (false, full),
            0x0f | 0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6 => (true, 1),
            // `extrq` and `insertq`.
            0x78 if prefixes.operand_size || prefixes.repeat_not_equal => (true, 2),
            // Only a kernel moves control registers.
            0x20..=0x27 => return None,
            _ => (true, 0),
        },
    })
}

/// Decodes `bytes` that were copied from live code at `address`, where a debugger or another copy of luge
/// may have changed them. `byte_in_file` gives the byte that a breakpoint hides.
pub(crate) fn decode_live(
    bytes: &mut [u8],
    address: u64,
    byte_in_file: &dyn Fn(u64) -> Option<u8>,
) -> Option<Instruction> {
    if let [first @ BREAKPOINT, ..] = bytes {
        *first = byte_in_file(address)?;
    }
    // An attribute's sled that is on jumps to a stub, which comes back to the next instruction.
    if bytes.first_chunk().is_some_and(sled::is_on) {
        return Some(Instruction { len: sled::BYTES, flow: Flow::Next, table: None });
    }
    decode(bytes, address)
}

/// Decodes the instruction at `address`, which `bytes` start with. Returns `None` for an unknown one.
fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    let bytes = &bytes[..bytes.len().min(LONGEST_INSTRUCTION_BYTES)];
    let mut reader = Reader { bytes, position: 0 };
    let (prefixes, map) = reader.prefixes()?;
    let opcode = reader.byte()?;
    let extension = reader.peek().unwrap_or(0) >> 3 & 7;
    let (has_operand, immediate_bytes) = layout(map, opcode, extension, &prefixes)?;
    let operand = if has_operand { reader.operand()? } else { Operand::Other };
    let immediate = reader.number(immediate_bytes)?;

    let end = address.wrapping_add(reader.position as u64);
    let jump = |is_conditional| {
        let target = end.wrapping_add_signed(immediate);
        // Processors differ on what a jump with 16-bit operands does.
        (!prefixes.has_16_bit_operands()).then_some(Flow::Jump {
            target,
            operand: immediate_bytes,
            is_conditional,
        })
    };
    let flow = match (map, opcode, extension) {
        // `C7 /7` is `xbegin`, which jumps if its transaction aborts.
        (Map::OneByte, 0x70..=0x7f | 0xe0..=0xe3, _) | (Map::OneByte, 0xc7, 7) => jump(true)?,
        (Map::TwoByte, 0x80..=0x8f, _) => jump(true)?,
        (Map::OneByte, 0xe9 | 0xeb, _) => jump(false)?,
        (Map::OneByte, 0xff, 4 | 5) => Flow::IndirectJump,
        (Map::OneByte, 0xe8, _) => jump(false).and(Some(Flow::UsesFrame))?,
        (Map::OneByte, 0x50..=0x57, _) | (Map::OneByte, 0xff, 2 | 3) => Flow::UsesFrame,
        // `push2`.
        (Map::Promoted, 0xff, 6) => Flow::UsesFrame,
        (Map::OneByte, 0xc2 | 0xc3 | 0xca..=0xcc | 0xcf | 0xf4, _) => Flow::End,
        (Map::TwoByte, 0x0b | 0xb9 | 0xff, _) => Flow::End,
        _ => Flow::Next,
    };
    let is_lea = (map, opcode) == (Map::OneByte, 0x8d);
    let table = match operand {
        Operand::Relative(displacement) if is_lea => Some(end.wrapping_add_signed(displacement)),
        Operand::TableOfAddresses(displacement) => Some(displacement.cast_unsigned()),
        _ => None,
    };
    Some(Instruction { len: reader.position, flow, table })
}

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind};

    use super::*;

    const ADDRESS: u64 = 0x7000_0000_0000;

    /// Compares the two decoders. Returns whether iced-x86 knows the instruction, and this one does too.
    fn agrees(bytes: &[u8]) -> bool {
        let theirs = Decoder::with_ip(64, bytes, ADDRESS, DecoderOptions::NONE).decode();
        let Some(ours) = decode(bytes, ADDRESS).filter(|_| !theirs.is_invalid()) else {
            return false;
        };
        assert_eq!(ours.len, theirs.len(), "{bytes:02x?}");
        let is_direct = theirs.op_kinds().any(|it| it == OpKind::NearBranch64);
        match (theirs.mnemonic(), ours.flow) {
            (Mnemonic::Call, flow) => assert_eq!(flow, Flow::UsesFrame, "{bytes:02x?}"),
            (mnemonic, Flow::Jump { target, is_conditional, .. }) => {
                let expected = (theirs.near_branch_target(), mnemonic != Mnemonic::Jmp);
                assert_eq!((target, is_conditional), expected, "{bytes:02x?}");
            }
            (mnemonic, flow) => {
                assert!(!is_direct, "{bytes:02x?}");
                assert_eq!(flow == Flow::IndirectJump, mnemonic == Mnemonic::Jmp, "{bytes:02x?}");
                assert!(flow != Flow::UsesFrame || mnemonic == Mnemonic::Push, "{bytes:02x?}");
            }
        }
        if theirs.mnemonic() == Mnemonic::Lea && theirs.memory_base() == iced_x86::Register::RIP {
            assert_eq!(ours.table, Some(theirs.ip_rel_memory_address()), "{bytes:02x?}");
        }
        true
    }

    #[test]
    fn random_instructions_have_the_lengths_and_targets_that_iced_gives_them() {
        let starts: [&[u8]; 16] = [
            b"",
            b"\x66",
            b"\x67",
            b"\x48",
            b"\x66\x48",
            b"\x48\x66",
            b"\x0f",
            b"\x66\x0f",
            b"\xf2\x0f",
            b"\x66\x0f\x38",
            b"\x66\x0f\x3a",
            b"\xc5",
            b"\xc4",
            b"\x8f",
            b"\x62",
            b"\x62\xf1\x7d\x48",
        ];
        let mut state = 0x2545_f491_4f6c_dd1d_u64;
        let mut random = || {
            state ^= state << 13;
            state ^= state >> 7;
            state ^= state << 17;
            state.to_le_bytes()
        };
        for start in starts {
            let mut known = 0;
            for _ in 0..40_000 {
                known += usize::from(agrees(&[start, &random(), &random()].concat()));
            }
            assert!(known > 20, "{start:02x?}: {known}");
        }
    }

    #[test]
    fn every_instruction_of_this_program_is_known() {
        let file = std::fs::File::open("/proc/self/exe").unwrap();
        let mut program = luge_format::binary::Binary::new(file).unwrap();
        let code = program.contents(".text").unwrap();
        let mut count = 0;
        for theirs in Decoder::new(64, code, DecoderOptions::NONE) {
            let bytes = &code[theirs.ip() as usize..][..theirs.len()];
            assert!(theirs.is_invalid() || agrees(bytes), "{bytes:02x?}");
            count += 1;
        }
        assert!(count > 50_000);
    }

    /// iced-x86 does not know APX. LLVM's assembler made these.
    #[test]
    fn the_instructions_of_apx_have_their_lengths() {
        let instructions: [&[u8]; 9] = [
            // mov r16, qword ptr [r17 + 8*r18 + 300]
            b"\xd5\x78\x8b\x84\xd1\x2c\x01\x00\x00",
            // movabs r20, 0x1122334455667788
            b"\xd5\x18\xbc\x88\x77\x66\x55\x44\x33\x22\x11",
            // movzx r16d, byte ptr [r17]
            b"\xd5\xd0\xb6\x01",
            // add r16, r17, 1000
            b"\x62\xfc\xfc\x10\x81\xc1\xe8\x03\x00\x00",
            // add r16w, r17w, 1000
            b"\x62\xfc\x7d\x10\x81\xc1\xe8\x03",
            // shld r16, r17, r18, 3
            b"\x62\xec\xfc\x10\x24\xd1\x03",
            // ccmpe {dfv=zf} r16, 5
            b"\x62\xfc\x94\x04\x83\xf8\x05",
            // ctestne {dfv=of} r16d, 1000
            b"\x62\xfc\x44\x05\xf7\xc0\xe8\x03\x00\x00",
            // cmove r16, r17, qword ptr [rax + 4]
            b"\x62\xe4\xfc\x10\x44\x48\x04",
        ];
        for bytes in instructions {
            let found = decode(&[bytes, &[0; 8]].concat(), ADDRESS).unwrap();
            assert_eq!((found.len, found.flow), (bytes.len(), Flow::Next), "{bytes:02x?}");
        }
    }
}
