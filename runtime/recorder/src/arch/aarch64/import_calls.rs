//! The table in which `import.s` keeps the calls of imports that are open.

use core::sync::atomic::AtomicU64;

/// Where in the code of `import.s` a function returns to.
pub(super) const RETURN_OFFSET: usize = 12;
pub(super) const CALL_BITS: u32 = 17;
/// How many entries of [`CALLS`] a call tries.
pub(super) const PROBES: usize = 32;

/// What the program needs back when an open call returns. An entry belongs to a stack and not to a thread, as
/// a coroutine may move. Only `import.s` changes it.
#[repr(C, align(64))]
pub(super) struct Call {
    /// The caller's `x29` and the true return address, which make a frame record.
    _record: [AtomicU64; 2],
    /// Zero while the entry is free. During a call, all 64 bits of the stack pointer that the call's frame
    /// keeps.
    pub owner: AtomicU64,
    pub layout: AtomicU64,
    /// The return address of the first of the imports that jumped to one another.
    pub caller: AtomicU64,
    /// Not zero if several calls may return through the entry, which then stays as it is.
    pub is_shared: AtomicU64,
    /// The canonical frame address that unwinders are told. It lies between the function's and its caller's, except for
    /// a signal handler: GCC's unwinder takes it for the address of the signal's frame, so it is the stack pointer.
    pub cfa: AtomicU64,
}

/// A hash table of open calls, by their owners and return addresses.
// SAFETY: the fields are all atomic integers.
pub(super) static CALLS: [Call; (1 << CALL_BITS) + PROBES] = unsafe { core::mem::zeroed() };
