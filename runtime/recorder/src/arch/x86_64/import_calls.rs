//! The tables in which `import.s` keeps the calls of imports that are open.

use core::sync::atomic::AtomicU64;

/// The size of the code of `import.s`, most of which is pads of five bytes.
pub(super) const CODE_BYTES: usize = 2560 + 5 * PADS;
pub(super) const CALL_BITS: u32 = 15;
pub(super) const SITE_BITS: u32 = 12;
/// How many entries of [`CALLS`] or [`CALL_SITES`] a call tries.
pub(super) const PROBES: usize = 16;
pub(super) const PADS: usize = (1 << SITE_BITS) + PROBES;

/// What the program needs back when an open call returns. An entry belongs to a stack and not to a thread, as
/// a coroutine may move. Only `import.s` and the paths that it calls touch it.
#[repr(C, align(64))]
pub(super) struct Call {
    /// Zero while the entry is free. During a call, all 64 bits of the stack pointer that the call's frame
    /// keeps.
    pub owner: AtomicU64,
    pub return_address: AtomicU64,
    pub layout: AtomicU64,
    /// The function's key, with the low half of `owner` in the upper 32 bits.
    pub key: AtomicU64,
    /// The return address of the first of the imports that jumped to one another.
    pub caller: AtomicU64,
    /// The value that `owner` takes when the call returns.
    pub next_owner: AtomicU64,
}

/// Two hash tables of open calls, which `import.s` describes.
// SAFETY: the fields are all atomic integers.
pub(super) static CALLS: [Call; (2 << CALL_BITS) + PROBES] = unsafe { core::mem::zeroed() };

/// A call site of an import, used for calls that can get no [`Call`]. An entry is written once.
#[repr(C)]
pub(super) struct CallSite {
    /// Zero until the other fields are written. The unwinding information expects this field first.
    pub return_address: AtomicU64,
    pub layout: AtomicU64,
    pub caller: AtomicU64,
    /// How far above the pushed link a [`Call::owner`] would lie; zero while the entry is free.
    pub owner_offset: AtomicU64,
    _padding: AtomicU64,
}

const _: () = assert!(size_of::<CallSite>() == 40);

/// A hash table with an entry for each pad of `import.s`.
// SAFETY: the fields are all atomic integers.
pub(super) static CALL_SITES: [CallSite; PADS] = unsafe { core::mem::zeroed() };
