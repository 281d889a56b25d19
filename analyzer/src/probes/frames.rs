//! Reads the unwinding table, which says where each instruction's function has its return address.

use std::ops::Range;

use gimli::{
    AArch64, BaseAddresses, CfaRule, CieOrFde, EhFrame, EndianSlice, Evaluation, EvaluationResult,
    FrameDescriptionEntry, LittleEndian, Register, RegisterRule, UnwindContext, UnwindExpression,
    UnwindSection, UnwindTableRow, Value, Vendor, X86_64,
};

use super::object_code::ObjectCode;
use crate::binary::processor::Processor;

/// The numbers that a processor's unwinding tables give to the registers.
#[derive(Clone, Copy)]
struct Numbers {
    stack_pointer: Register,
    frame_pointer: Register,
    return_address: Register,
    /// Whether a call leaves the return address in that register. Otherwise its number stands for the instruction.
    has_link_register: bool,
}

impl Numbers {
    fn of(processor: Processor) -> Self {
        let ([stack_pointer, frame_pointer, return_address], has_link_register) = match processor {
            Processor::X86_64 => ([X86_64::RSP, X86_64::RBP, X86_64::RA], false),
            Processor::Aarch64 => ([AArch64::SP, AArch64::X29, AArch64::X30], true),
        };
        Self { stack_pointer, frame_pointer, return_address, has_link_register }
    }

    fn value(self, register: Register, registers: Registers) -> Option<u64> {
        match register {
            _ if register == self.stack_pointer => Some(registers.stack_pointer),
            _ if register == self.frame_pointer => Some(registers.frame_pointer),
            _ if register != self.return_address => None,
            _ if self.has_link_register => registers.link,
            _ => Some(registers.instruction),
        }
    }
}

const MOST_OPERATIONS: u32 = 1000;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub type Description<'a> = FrameDescriptionEntry<Bytes<'a>>;

/// Where the return address lies for a stretch of instructions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReturnSlot {
    AboveStackPointer(i64),
    AboveFramePointer(i64),
    /// In the link register, while the function has taken no stack.
    LinkRegister,
    /// The table gives no simple rule.
    Elsewhere,
}

pub struct Frames<'a> {
    table: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
    numbers: Numbers,
    /// In order of address.
    pub descriptions: Vec<Description<'a>>,
}

pub fn range_of(description: &Description) -> Range<u64> {
    description.initial_address()..description.end_address()
}

fn return_slot(row: &UnwindTableRow<usize>, numbers: Numbers) -> ReturnSlot {
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else {
        return ReturnSlot::Elsewhere;
    };
    let is_by_stack_pointer = register == numbers.stack_pointer;
    match row.register(numbers.return_address) {
        Some(RegisterRule::Offset(below)) if is_by_stack_pointer => {
            ReturnSlot::AboveStackPointer(offset.wrapping_add(below))
        }
        Some(RegisterRule::Offset(below)) if register == numbers.frame_pointer => {
            ReturnSlot::AboveFramePointer(offset.wrapping_add(below))
        }
        None if numbers.has_link_register && is_by_stack_pointer && offset == 0 => {
            ReturnSlot::LinkRegister
        }
        _ => ReturnSlot::Elsewhere,
    }
}

impl<'a> Frames<'a> {
    pub fn of(code: &'a ObjectCode) -> Self {
        let mut table = EhFrame::new(code.bytes(code.unwinding_table.clone()), LittleEndian);
        if code.processor == Processor::Aarch64 {
            table.set_vendor(Vendor::AArch64);
        }
        let bases = BaseAddresses::default().set_eh_frame(code.unwinding_table.start);
        let (mut entries, mut descriptions) = (table.entries(&bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry {
                descriptions
                    .extend(partial.parse(EhFrame::cie_from_offset).ok().filter(|it| it.len() > 0));
            }
        }
        descriptions.sort_by_key(Description::initial_address);
        Self { table, bases, numbers: Numbers::of(code.processor), descriptions }
    }

    /// The end of each stretch of a function, and where the return address lies until then.
    pub fn return_slots(
        &self,
        description: &Description<'a>,
        context: &mut UnwindContext<usize>,
    ) -> Vec<(u64, ReturnSlot)> {
        let mut slots = Vec::new();
        if let Ok(mut rows) = description.rows(&self.table, &self.bases, context) {
            while let Ok(Some(row)) = rows.next_row() {
                slots.extend(
                    (row.end_address() > row.start_address())
                        .then(|| (row.end_address(), return_slot(row, self.numbers))),
                );
            }
        }
        slots
    }
}

/// As much of a thread's state as unwinding needs.
#[derive(Clone, Copy)]
pub struct Registers {
    pub instruction: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
    /// The link register, in the innermost frame on a processor that has one.
    pub link: Option<u64>,
}

/// What lies outside a frame.
pub enum Caller {
    /// The caller's registers. Its instruction is the return address.
    Function(Registers),
    /// The frame is the thread's outermost.
    None,
    /// The kernel has made the frame for a signal handler, or the table does not say.
    Unknown,
}

impl ObjectCode {
    /// Returns a function that unwinds one frame. That takes the link address of an instruction, the registers there, and
    /// a reader of the thread's memory. It gives the start of the instruction's function too.
    pub fn unwinder(
        &self,
    ) -> impl Fn(u64, Registers, &dyn Fn(u64) -> Option<u64>) -> (u64, Caller) {
        let frames = Frames::of(self);
        move |address, registers, read| {
            let before = frames.descriptions.partition_point(|it| it.initial_address() <= address);
            let description =
                frames.descriptions[..before].last().filter(|it| !it.is_signal_trampoline());
            let Some(description) = description else { return (0, Caller::Unknown) };
            let mut context = UnwindContext::new();
            let row = description.unwind_info_for_address(
                &frames.table,
                &frames.bases,
                &mut context,
                address,
            );
            let caller = row.ok().and_then(|row| {
                let encoding = description.cie().encoding();
                let evaluate = |it: &UnwindExpression<usize>, cfa: Option<u64>| {
                    let mut evaluation = it.get(&frames.table).ok()?.evaluation(encoding);
                    cfa.inspect(|&cfa| evaluation.set_initial_value(cfa));
                    evaluate(
                        evaluation,
                        &|register| frames.numbers.value(register, registers),
                        read,
                    )
                };
                caller(row, frames.numbers, registers, read, &evaluate)
            });
            (description.initial_address(), caller.unwrap_or(Caller::Unknown))
        }
    }
}

/// The value of a DWARF expression that uses only some registers and memory, as those of a probed call's frame do.
fn evaluate(
    mut evaluation: Evaluation<Bytes>,
    value_of: &dyn Fn(Register) -> Option<u64>,
    read: &dyn Fn(u64) -> Option<u64>,
) -> Option<u64> {
    evaluation.set_max_iterations(MOST_OPERATIONS);
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => return evaluation.value_result()?.to_u64(u64::MAX).ok(),
            EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                let value = read(address)? & u64::MAX >> (64 - 8 * size);
                evaluation.resume_with_memory(Value::Generic(value))
            }
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(value_of(register)?))
            }
            _ => return None,
        };
    }
}

/// Evaluates an expression, with the frame's CFA on its stack if that is known.
type Evaluate<'a> = &'a dyn Fn(&UnwindExpression<usize>, Option<u64>) -> Option<u64>;

fn caller(
    row: &UnwindTableRow<usize>,
    numbers: Numbers,
    registers: Registers,
    read: &dyn Fn(u64) -> Option<u64>,
    evaluate: Evaluate,
) -> Option<Caller> {
    // The frame of a probed call takes no stack and its return address lies in a table, so it has expressions.
    let cfa = match row.cfa() {
        &CfaRule::RegisterAndOffset { register, offset } => {
            numbers.value(register, registers)?.wrapping_add_signed(offset)
        }
        CfaRule::Expression(expression) => evaluate(expression, None)?,
    };
    let in_caller = |register, unless_saved: Option<u64>| match row.register(register) {
        None | Some(RegisterRule::SameValue) => unless_saved,
        Some(RegisterRule::Offset(offset)) => read(cfa.wrapping_add_signed(offset)),
        Some(RegisterRule::Expression(slot)) => read(evaluate(&slot, Some(cfa))?),
        Some(RegisterRule::ValExpression(value)) => evaluate(&value, Some(cfa)),
        Some(_) => None,
    };
    match row.register(numbers.return_address) {
        Some(RegisterRule::Undefined) => return Some(Caller::None),
        None if !numbers.has_link_register => return Some(Caller::None),
        _ => {}
    }
    Some(Caller::Function(Registers {
        instruction: in_caller(numbers.return_address, registers.link)?,
        stack_pointer: in_caller(numbers.stack_pointer, Some(cfa))?,
        frame_pointer: in_caller(numbers.frame_pointer, None).unwrap_or(registers.frame_pointer),
        link: None,
    }))
}
