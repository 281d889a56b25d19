//! The tables in which `import.s` keeps the calls of imports that are open.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

/// The size of the code of `import.s`, most of which is pads of five bytes.
pub(super) const CODE_BYTES: usize = 1280 + 5 * PADS;
pub(super) const CALL_BITS: u32 = 15;
pub(super) const SITE_BITS: u32 = 12;
/// How many places of [`CALLS`] or [`CALL_SITES`] a call tries.
pub(super) const PROBES: usize = 16;
pub(super) const PADS: usize = (1 << SITE_BITS) + PROBES;

/// How many calls luge itself has made of the C allocator's redirected imports. They are not traced.
pub(super) static OWN_ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

/// How many calls luge itself has made of the C allocator's redirected imports.
pub fn own_allocations() -> u64 {
    OWN_ALLOCATIONS.load(Relaxed)
}

/// What the program needs back when an open call returns. It belongs to a stack and not to a thread,
/// as a coroutine may move. Only `import.s` and the paths that it calls touch it.
#[repr(C, align(64))]
pub(super) struct Call {
    /// Zero if it is free. During a call, the stack pointer that its frame keeps, in full.
    pub owner: AtomicU64,
    pub return_address: AtomicU64,
    pub rbx: AtomicU64,
    pub target: AtomicU64,
    pub layout: AtomicU64,
    /// With the low half of the owner above it.
    pub key: AtomicU64,
    /// The return address of the first of the imports that jumped to one another.
    pub caller: AtomicU64,
    /// What its owner becomes when the call returns.
    pub next_owner: AtomicU64,
}

/// Two hash tables, which `import.s` describes.
// SAFETY: they are all atomic integers.
pub(super) static CALLS: [Call; (2 << CALL_BITS) + PROBES] = unsafe { core::mem::zeroed() };

/// A place that calls an import, for the calls that can get no [`Call`]. It is written once.
#[repr(C)]
pub(super) struct CallSite {
    /// Zero until the rest is written. It comes first, for the unwinding information.
    pub return_address: AtomicU64,
    pub link: AtomicU64,
    pub caller: AtomicU64,
    /// How far above the pushed link a [`Call::owner`] would lie; zero while this is free.
    pub owner_offset: AtomicU64,
    _padding: AtomicU64,
}

const _: () = assert!(size_of::<CallSite>() == 40);

/// A hash table with an entry for each pad of `import.s`.
// SAFETY: they are all atomic integers.
pub(super) static CALL_SITES: [CallSite; PADS] = unsafe { core::mem::zeroed() };
