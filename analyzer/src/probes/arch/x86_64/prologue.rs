//! The first instructions of a function, as far as they can be taken back and run again.
//!
//! A function's first instruction is often too short for a jump. But if it only pushes a register, the jump can
//! replace a later one, and the stub can undo the push. The call then looks as if it had only just been made.

use iced_x86::{
    Code, Encoder, Instruction, InstructionInfoFactory, MemoryOperand, Mnemonic, OpAccess, OpKind,
    Register,
};

/// These pass no argument, so a stub may find them changed, as long as running the code again sets them anew.
const SCRATCH: [Register; 3] = [Register::RAX, Register::R10, Register::R11];
const PLAIN_ARITHMETIC: [Mnemonic; 14] = {
    use Mnemonic::*;
    [Mov, Movzx, Movsx, Movsxd, Lea, Xor, Test, Cmp, Sub, Add, And, Or, Shl, Shr]
};

/// What a function has done so far. Depths count down from the stack pointer at its entry.
#[derive(Clone, Default)]
pub struct Prologue {
    depth: i64,
    /// The depth that rbp points at, once it is the frame pointer.
    frame_depth: Option<i64>,
    /// The registers whose first values have been pushed, and to which depths.
    saved: Vec<(Register, i64)>,
    /// The registers whose first values have been read, and those that no longer have them.
    read: Vec<Register>,
    changed: Vec<Register>,
}

impl Prologue {
    /// Whether `instruction` has no effect in memory that a second run would not repeat exactly.
    fn is_repeatable_in_memory(&self, instruction: &Instruction) -> bool {
        if instruction.mnemonic() == Mnemonic::Lea
            || instruction.op_kinds().all(|kind| kind != OpKind::Memory)
        {
            return true;
        }
        // Any other load might be of a device's register.
        let is_comparison = matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test);
        if instruction.is_ip_rel_memory_operand() {
            return is_comparison || instruction.op0_kind() == OpKind::Register;
        }
        let base_depth = match instruction.memory_base() {
            Register::RSP => Some(self.depth),
            Register::RBP => self.frame_depth,
            _ => None,
        };
        let is_store =
            instruction.mnemonic() == Mnemonic::Mov && instruction.op0_kind() == OpKind::Memory;
        let end = instruction.memory_displacement64().cast_signed()
            + instruction.memory_size().size() as i64;
        let deepest_saved = self.saved.last().map_or(0, |&(_, depth)| depth);
        is_store
            && instruction.memory_index() == Register::None
            && instruction.segment_prefix() == Register::None
            && base_depth.is_some_and(|depth| depth - end >= deepest_saved)
    }

    /// Notes the registers that `instruction` uses. Returns whether each that it changes can be had back.
    fn use_registers(
        &mut self,
        instruction: &Instruction,
        factory: &mut InstructionInfoFactory,
    ) -> bool {
        let mut written = Vec::new();
        for used in factory.info(instruction).used_registers() {
            let register = used.register().full_register();
            let is_replaced = used.access() == OpAccess::Write && used.register().size() >= 4;
            if !is_replaced && !self.changed.contains(&register) {
                self.read.push(register);
            }
            written.extend(
                (!matches!(used.access(), OpAccess::Read | OpAccess::CondRead)).then_some(register),
            );
        }
        let can_change = |register: &Register| {
            self.saved.iter().any(|(saved, _)| saved == register)
                || (SCRATCH.contains(register) && !self.read.contains(register))
        };
        let is_undoable = written.iter().all(can_change);
        if written.contains(&Register::RBP) {
            let is_frame = instruction.mnemonic() == Mnemonic::Mov
                && instruction.op1_register() == Register::RSP;
            self.frame_depth = is_frame.then_some(self.depth);
        }
        self.changed.extend(written);
        is_undoable
    }

    /// What the function has done after `instruction` too, unless that cannot be taken back.
    pub fn after(
        mut self,
        instruction: &Instruction,
        factory: &mut InstructionInfoFactory,
    ) -> Option<Self> {
        match instruction.code() {
            Code::Endbr64 => {}
            Code::Push_r64 => {
                let register = instruction.op0_register();
                self.depth += 8;
                if !self.changed.contains(&register) && register != Register::RSP {
                    self.saved.push((register, self.depth));
                    self.read.push(register);
                }
            }
            Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32
                if instruction.op0_register() == Register::RSP =>
            {
                self.depth +=
                    Some(instruction.immediate(1).cast_signed()).filter(|&bytes| bytes >= 0)?;
            }
            _ => {
                let is_plain = PLAIN_ARITHMETIC.contains(&instruction.mnemonic())
                    && instruction.rflags_read() == 0;
                let is_undoable = is_plain
                    && self.is_repeatable_in_memory(instruction)
                    && self.use_registers(instruction, factory);
                return is_undoable.then_some(self);
            }
        }
        Some(self)
    }

    /// Code that gives the registers and the stack pointer the values that they had at the entry.
    pub fn undo(&self) -> Option<Vec<u8>> {
        let (mut encoder, at) =
            (Encoder::new(64), |offset| MemoryOperand::with_base_displ(Register::RSP, offset));
        for &(register, depth) in
            self.saved.iter().filter(|(register, _)| self.changed.contains(register))
        {
            encoder
                .encode(
                    &Instruction::with2(Code::Mov_r64_rm64, register, at(self.depth - depth))
                        .ok()?,
                    0,
                )
                .ok()?;
        }
        if self.depth > 0 {
            encoder
                .encode(
                    &Instruction::with2(Code::Lea_r64_m, Register::RSP, at(self.depth)).ok()?,
                    0,
                )
                .ok()?;
        }
        Some(encoder.take_buffer())
    }
}
