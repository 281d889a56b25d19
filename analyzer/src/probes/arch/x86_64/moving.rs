//! Assembles a function's first instructions for another address.

use iced_x86::{Code, Encoder, FlowControl, Instruction, MemoryOperand, OpKind, Register};

use super::survey::is_last_of_block;

pub struct Moved {
    pub code: Vec<u8>,
    /// The offsets of the fields that are relative to the code's address.
    pub displacements: Vec<usize>,
    address: u64,
}

impl Moved {
    fn encode(&mut self, instruction: &Instruction) -> Option<()> {
        let (mut encoder, start) = (Encoder::new(64), self.code.len());
        encoder.encode(instruction, self.address + start as u64).ok()?;
        let (offsets, bytes) = (encoder.get_constant_offsets(), encoder.take_buffer());
        if instruction.is_ip_rel_memory_operand() {
            self.displacements.push(start + offsets.displacement_offset());
        } else if instruction.op0_kind() == OpKind::NearBranch64 {
            self.displacements.push(start + bytes.len() - 4);
        }
        self.code.extend(bytes);
        Some(())
    }

    /// A call must leave its own return address, since unwinders know no other. So it becomes a jump.
    fn add_call(&mut self, call: &Instruction) -> Option<()> {
        /// `call +1; int3; push rax`. The call keeps the processor's prediction of returns in step.
        const MAKE_ROOM: [u8; 7] = [0xe8, 1, 0, 0, 0, 0xcc, 0x50];
        /// `mov [rsp+8], rax; pop rax`.
        const STORE: [u8; 6] = [0x48, 0x89, 0x44, 0x24, 8, 0x58];
        let mut jump = *call;
        jump.set_code(match call.code() {
            Code::Call_rel32_64 => Code::Jmp_rel32_64,
            Code::Call_rm64 if call.memory_base() != Register::RSP => Code::Jmp_rm64,
            _ => return None,
        });
        let return_address =
            MemoryOperand::with_base_displ(Register::RIP, call.next_ip().cast_signed());
        self.code.extend(MAKE_ROOM);
        self.encode(&Instruction::with2(Code::Lea_r64_m, Register::RAX, return_address).ok()?)?;
        self.code.extend(STORE);
        self.encode(&jump)
    }

    /// `instructions` as they would be at `address`, and a jump back to the one after them. `None` if one of them
    /// cannot be moved.
    pub fn of(instructions: &[Instruction], address: u64) -> Option<Self> {
        let mut moved = Self { code: Vec::new(), displacements: Vec::new(), address };
        let last = instructions.last()?;
        for instruction in instructions.iter().filter(|it| it.code() != Code::Endbr64) {
            let mut long = *instruction;
            long.as_near_branch();
            match instruction.flow_control() {
                FlowControl::Call | FlowControl::IndirectCall if instruction.ip() == last.ip() => {
                    return moved.add_call(instruction).map(|()| moved);
                }
                FlowControl::Next | FlowControl::Return | FlowControl::IndirectBranch => {
                    moved.encode(instruction)?
                }
                _ if long.is_jmp_near() || long.is_jcc_near() => moved.encode(&long)?,
                _ => return None,
            }
        }
        if !is_last_of_block(last) {
            moved.encode(&Instruction::with_branch(Code::Jmp_rel32_64, last.next_ip()).ok()?)?;
        }
        Some(moved)
    }
}
