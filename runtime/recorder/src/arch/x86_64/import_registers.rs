//! Where the System V ABI has the values of an import's call.

use core::mem::offset_of;

/// The registers that a fast path has saved, as they lie on the stack. At an exit, only the results'
/// registers are valid.
#[repr(C)]
pub struct SavedRegisters {
    rdi: u64,
    rsi: u64,
    rdx: u64,
    rcx: u64,
    rax: u64,
    _into_trampoline: u64,
    _key: u32,
    pub(super) stack: u32,
    /// The import's `ImportLayout`.
    pub(super) layout: *const (),
    pub(super) caller: u64,
    pub(super) r8: u64,
    r9: u64,
    pub(super) floats: [u64; 8],
    _next_code: u64,
    _flags: u64,
    _function: u64,
    /// The arguments that are passed on the stack follow the return address.
    _return_address: u64,
}

/// The offsets of the registers that hold the first arguments, other than floats.
pub(super) const INTEGER_ARGUMENTS: [usize; 6] = [
    offset_of!(SavedRegisters, rdi),
    offset_of!(SavedRegisters, rsi),
    offset_of!(SavedRegisters, rdx),
    offset_of!(SavedRegisters, rcx),
    offset_of!(SavedRegisters, r8),
    offset_of!(SavedRegisters, r9),
];
pub(super) const INTEGER_RESULT: usize = offset_of!(SavedRegisters, rax);
