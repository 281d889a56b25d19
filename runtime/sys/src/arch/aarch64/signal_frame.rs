//! The frame that the kernel makes for a signal handler; see its `arch/arm64/kernel/signal.c`.

/// The size of the kernel's `rt_sigframe`, above which lies a frame record with the interrupted `x29` and `x30`.
pub const BYTES: usize = 4688;
/// Where that structure has the same two registers.
pub const SAVED_X29_OFFSET: usize = 544;
/// Where it has its first record, which is of the Neon registers.
pub const FIRST_RECORD_OFFSET: usize = 592;
/// What that record starts with.
pub const FPSIMD_MAGIC: u32 = 0x4650_8001;
/// The most that SME's tiles and long vectors add to it.
pub const MOST_EXTRA_BYTES: usize = 128 << 10;
