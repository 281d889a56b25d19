//! Reads the unwinding table, which says where each instruction's function has its return address.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EndianSlice, Evaluation, EvaluationResult,
    FrameDescriptionEntry, LittleEndian, Register, RegisterRule, UnwindContext, UnwindExpression,
    UnwindSection, UnwindTableRow, Value, X86_64,
};

use super::object_code::ObjectCode;

const STACK_POINTER: Register = X86_64::RSP;
const FRAME_POINTER: Register = X86_64::RBP;
const RETURN_ADDRESS: Register = X86_64::RA;
const MOST_OPERATIONS: u32 = 1000;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub type Description<'a> = FrameDescriptionEntry<Bytes<'a>>;

/// Where the return address lies for a stretch of instructions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReturnSlot {
    AboveStackPointer(i64),
    AboveFramePointer(i64),
    /// The table gives no simple rule.
    Elsewhere,
}

pub struct Frames<'a> {
    table: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
    /// In order of address.
    pub descriptions: Vec<Description<'a>>,
}

pub fn range_of(description: &Description) -> Range<u64> {
    description.initial_address()..description.end_address()
}

fn return_slot(row: &UnwindTableRow<usize>) -> ReturnSlot {
    match (row.cfa(), row.register(RETURN_ADDRESS)) {
        (&CfaRule::RegisterAndOffset { register, offset }, Some(RegisterRule::Offset(below))) => {
            match register {
                STACK_POINTER => ReturnSlot::AboveStackPointer(offset.wrapping_add(below)),
                FRAME_POINTER => ReturnSlot::AboveFramePointer(offset.wrapping_add(below)),
                _ => ReturnSlot::Elsewhere,
            }
        }
        _ => ReturnSlot::Elsewhere,
    }
}

impl<'a> Frames<'a> {
    pub fn of(code: &'a ObjectCode) -> Self {
        let table = EhFrame::new(code.bytes(code.unwinding_table.clone()), LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(code.unwinding_table.start);
        let (mut entries, mut descriptions) = (table.entries(&bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry {
                descriptions
                    .extend(partial.parse(EhFrame::cie_from_offset).ok().filter(|it| it.len() > 0));
            }
        }
        descriptions.sort_by_key(Description::initial_address);
        Self { table, bases, descriptions }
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
                        .then(|| (row.end_address(), return_slot(row))),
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
                let evaluate = |it: &UnwindExpression<usize>| {
                    evaluate(it.get(&frames.table).ok()?.evaluation(encoding), registers, read)
                };
                caller(row, registers, read, &evaluate)
            });
            (description.initial_address(), caller.unwrap_or(Caller::Unknown))
        }
    }
}

/// The value of a DWARF expression that uses only `registers` and memory, as those of a probed call's frame do.
fn evaluate(
    mut evaluation: Evaluation<Bytes>,
    registers: Registers,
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
                evaluation.resume_with_register(Value::Generic(match register {
                    STACK_POINTER => registers.stack_pointer,
                    RETURN_ADDRESS => registers.instruction,
                    _ => return None,
                }))
            }
            _ => return None,
        };
    }
}

fn caller(
    row: &UnwindTableRow<usize>,
    registers: Registers,
    read: &dyn Fn(u64) -> Option<u64>,
    evaluate: &dyn Fn(&UnwindExpression<usize>) -> Option<u64>,
) -> Option<Caller> {
    // The frame of a probed call takes no stack, and its return address lies in a table.
    if let (Some(RegisterRule::ValExpression(stack)), Some(RegisterRule::Expression(slot))) =
        (row.register(STACK_POINTER), row.register(RETURN_ADDRESS))
    {
        let (stack_pointer, instruction) = (evaluate(&stack)?, read(evaluate(&slot)?)?);
        return Some(Caller::Function(Registers { instruction, stack_pointer, ..registers }));
    }
    let stack_pointer = match *row.cfa() {
        CfaRule::RegisterAndOffset { register: STACK_POINTER, offset } => {
            registers.stack_pointer.wrapping_add_signed(offset)
        }
        CfaRule::RegisterAndOffset { register: FRAME_POINTER, offset } => {
            registers.frame_pointer.wrapping_add_signed(offset)
        }
        _ => return None,
    };
    let instruction = match row.register(RETURN_ADDRESS) {
        Some(RegisterRule::Offset(offset)) => read(stack_pointer.wrapping_add_signed(offset))?,
        None | Some(RegisterRule::Undefined) => return Some(Caller::None),
        Some(_) => return None,
    };
    let frame_pointer = match row.register(FRAME_POINTER) {
        Some(RegisterRule::Offset(offset)) => read(stack_pointer.wrapping_add_signed(offset))?,
        _ => registers.frame_pointer,
    };
    Some(Caller::Function(Registers { instruction, stack_pointer, frame_pointer }))
}
