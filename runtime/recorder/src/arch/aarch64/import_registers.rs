//! Where Arm's procedure call standard has the values of an import's call.

/// The frame of `import.s`, which is followed by the arguments that are passed on the stack. At an exit, only the
/// results' registers are valid.
#[repr(C)]
pub struct SavedRegisters {
    /// As in the frame of a stub; see `frame.s`.
    _into_trampoline: [u64; 2],
    _integers: [u64; 12],
    pub(super) key: u32,
    pub(super) stack: u32,
    /// The import's `ImportLayout`.
    pub(super) layout: *const (),
    pub(super) caller: u64,
    pub(super) function: u64,
    pub(super) floats: [u64; 8],
    pub(super) frame_pointer: u64,
    pub(super) return_address: u64,
    /// The stub has pushed the address of its `Link` here.
    pub(super) link: u64,
    pub(super) flags: u64,
}

/// The offsets of the registers that hold the first arguments, other than floats.
pub(super) const INTEGER_ARGUMENTS: [usize; 8] = [16, 24, 32, 40, 48, 56, 64, 72];
pub(super) const INTEGER_RESULT: usize = INTEGER_ARGUMENTS[0];
