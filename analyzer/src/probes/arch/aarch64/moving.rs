//! Moves an instruction to a stub, from where its own distances would not reach.

use luge_format::aarch64::{Flow, INSTRUCTION_BYTES, Instruction};

const ADRP: u32 = 0x9000_0000;
const ADD: u32 = 0x9100_0000;
/// The trampoline has used this register already, so it is free.
const SPARE_REGISTER: u32 = 17;

/// Code that does what a function's first instructions do, and goes on behind them.
pub struct Moved {
    address: u64,
    pub code: Vec<u8>,
    /// The offsets of the instructions that name an address by its distance.
    pub displacements: Vec<usize>,
}

impl Moved {
    pub fn at(address: u64) -> Self {
        Self { address, code: Vec::new(), displacements: Vec::new() }
    }

    fn here(&self) -> u64 {
        self.address + self.code.len() as u64
    }

    pub fn put(&mut self, instruction: Instruction) {
        self.code.extend(instruction.bytes());
    }

    /// Puts an `instruction` that was aimed from [`Self::here`].
    fn put_aimed(&mut self, instruction: Instruction) {
        self.displacements.push(self.code.len());
        self.put(instruction);
    }

    fn put_jump(&mut self, target: u64) -> Option<()> {
        Instruction::jump(self.here(), target).map(|it| self.put_aimed(it))
    }

    fn put_address(&mut self, register: u32, target: u64) -> Option<()> {
        self.put_aimed(Instruction(ADRP | register).aimed_at(self.here(), target)?);
        self.put(Instruction(ADD | (target as u32 & 0xfff) << 10 | register << 5 | register));
        Some(())
    }

    /// Puts the `instruction` that was at `address`, and a jump back. `None` if it cannot be moved.
    pub fn put_in_place_of(&mut self, address: u64, instruction: Instruction) -> Option<()> {
        let next = address + INSTRUCTION_BYTES as u64;
        match (instruction.flow(address), instruction.target(address)) {
            // A call would return into the stub, which has no unwinding information.
            (Flow::Call | Flow::Trap, _) => return None,
            (Flow::Jump(target), _) => return self.put_jump(target),
            (Flow::JumpIf(target), _) => {
                let past_next_jump = self.here() + 2 * INSTRUCTION_BYTES as u64;
                self.put(instruction.aimed_at(self.here(), past_next_jump)?);
                return self.put_jump(next).and_then(|()| self.put_jump(target));
            }
            (_, Some(target)) if instruction.is_adrp() => {
                self.put_aimed(instruction.aimed_at(self.here(), target)?)
            }
            (_, Some(target)) if instruction.is_adr() => {
                self.put_address(instruction.destination(), target)?
            }
            (_, Some(target)) => {
                self.put_address(SPARE_REGISTER, target)?;
                self.put(load_from_spare_register(instruction)?);
            }
            (_, None) => self.put(instruction),
        }
        self.put_jump(next)
    }
}

/// The load that does the same as a `literal` one, from the address in the spare register.
fn load_from_spare_register(literal: Instruction) -> Option<Instruction> {
    let opcode = match literal.0 >> 24 {
        // Into `w` and `x`, into `x` with its sign, and into `s`, `d` and `q`.
        0x18 => 0xb940_0000,
        0x58 => 0xf940_0000,
        0x98 => 0xb980_0000,
        0x1c => 0xbd40_0000,
        0x5c => 0xfd40_0000,
        0x9c => 0x3dc0_0000,
        _ => return None,
    };
    Some(Instruction(opcode | SPARE_REGISTER << 5 | literal.destination()))
}
