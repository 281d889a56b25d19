//! What the search for loops needs to know of an instruction, on any processor.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Instruction<Operand> {
    pub len: usize,
    pub flow: Flow<Operand>,
    /// The address in the instruction's operand, if the operand may refer to a jump table.
    pub table: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow<Operand> {
    Next,
    /// The instruction takes stack or makes a call, which only a function that has a stack frame does.
    UsesFrame,
    /// A direct jump. `operand` is what the processor's `BackEdge` needs in order to change it.
    Jump {
        target: u64,
        operand: Operand,
        is_conditional: bool,
    },
    IndirectJump,
    /// The instruction returns or traps.
    End,
}
