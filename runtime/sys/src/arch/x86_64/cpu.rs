//! Wrappers for single instructions, and CPU feature detection.

use core::arch::asm;
use core::arch::x86_64::{
    __cpuid_count, _mm_loadu_si128, _mm_sfence, _mm_stream_si128, _rdtsc, CpuidResult,
};
use core::cell::UnsafeCell;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use zerocopy::FromZeros;

use super::{Features, own_mark};

/// The size of a page.
pub const PAGE_BYTES: usize = 4096;

/// Has the alignment [`PAGE_BYTES`].
#[derive(FromZeros)]
#[repr(align(4096))]
pub struct PageStart;

/// The size of a transparent huge page.
pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// The state components that `xsave` saves: x87, SSE, AVX, the three of AVX-512, and APX. Compiled code may
/// change any of them.
pub const SAVED_STATE: u32 = 0x8_00e7;
/// Room for the [`SAVED_STATE`], which ends at byte 2,688 on Intel and 2,432 on AMD.
pub const SAVE_AREA_BYTES: usize = 3072;

/// Where assembly saves a thread's vector registers before it calls Rust.
#[derive(FromZeros)]
#[repr(C, align(64))]
pub struct SaveArea(UnsafeCell<[u8; SAVE_AREA_BYTES]>);

// SAFETY: Rust reaches the bytes only through `&mut`.
unsafe impl Sync for SaveArea {}

impl SaveArea {
    /// Takes the steps by which a sled that is a C call enters Rust and leaves it, so that the caller can time them.
    pub fn enter_as_c_call(&mut self) {
        own_mark::restore(own_mark::mark());
    }

    /// Saves the registers, sets the own-code mark and restores them as a slow path does, so that the caller
    /// can time those steps. Does nothing on a processor that [cannot record](Features::can_record).
    pub fn save_and_restore(&mut self) {
        if !features().can_record {
            return;
        }
        let mut control_word = 0u16;
        // SAFETY: the area is aligned, is large enough and began as zeros. Every register gets back what
        // it held, and so does the control word.
        unsafe {
            asm!(
                "xsave64 [{area}]",
                "fnstcw [{word}]",
                "or word ptr [{word}], {mark}",
                "fldcw [{word}]",
                "xrstor64 [{area}]",
                area = in(reg) self.0.get(),
                word = in(reg) &raw mut control_word,
                mark = const own_mark::MARK,
                in("eax") SAVED_STATE,
                in("edx") 0,
                options(nostack),
            );
        }
    }
}

/// Reads the time-stamp counter.
#[inline(always)]
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { _rdtsc() }
}

/// How far [`ticks`] shifts the counter to the left.
pub fn tick_shift() -> u32 {
    0
}

/// Takes about as long as the fast path of a timed event, and returns the [`ticks`]. Here the processor does
/// nearly all of that path while it waits for the clock.
#[inline(always)]
pub fn imitate_event() -> u64 {
    ticks()
}

/// Adds `word` to a running CRC-32C. On a processor that [cannot record](Features::can_record), the
/// instruction traps.
#[inline(always)]
pub fn checksum(mut sum: u64, word: u64) -> u64 {
    // SAFETY: the instruction touches no memory. This is `asm!` because the intrinsic would not be inlined
    // without `target_feature`.
    unsafe { asm!("crc32 {}, {}", inout(reg) sum, in(reg) word, options(pure, nomem, nostack)) };
    sum
}

/// Copies `bytes` with non-temporal stores. Those are faster when the destination is not cached, and do not
/// evict the program's data.
///
/// # Safety
/// `to` is aligned to 64 bytes, and may be written for the length of `bytes`.
pub unsafe fn copy_past_caches(bytes: &[u8], to: *mut u8) {
    let (lines, rest) = bytes.as_chunks::<64>();
    // SAFETY: every store is aligned and within that length. The fence orders them before
    // whatever publishes the copy.
    unsafe {
        for (index, part) in lines.as_flattened().as_chunks::<16>().0.iter().enumerate() {
            _mm_stream_si128(to.add(index * 16).cast(), _mm_loadu_si128(part.as_ptr().cast()));
        }
        _mm_sfence();
        to.add(lines.len() * 64).copy_from_nonoverlapping(rest.as_ptr(), rest.len());
    }
}

/// What a processor needs in order to record, for an error's text.
pub const REQUIREMENTS: &str = "SSE4.2 and XSAVE";

/// Returns the processor's features. They are cached, because `cpuid` is slow in a virtual machine.
pub fn features() -> Features {
    const IS_KNOWN: u8 = 1;
    const CAN_RECORD: u8 = 2;
    const HAS_INVARIANT_CLOCK: u8 = 4;
    const SSE4_2_AND_XSAVE: u32 = 1 << 20 | 1 << 27;
    static KNOWN: AtomicU8 = AtomicU8::new(0);

    // The intrinsic is safe from Rust 1.94 on.
    #[allow(unused_unsafe)]
    // SAFETY: every x86-64 processor has the instruction.
    let cpuid = |leaf, part| unsafe { __cpuid_count(leaf, part) };
    let fits = |part: u32| {
        let CpuidResult { eax: bytes, ebx: offset, .. } = cpuid(0xd, part);
        (offset + bytes) as usize <= SAVE_AREA_BYTES
    };
    let mut bits = KNOWN.load(Relaxed);
    if bits == 0 {
        bits = IS_KNOWN;
        if cpuid(1, 0).ecx & SSE4_2_AND_XSAVE == SSE4_2_AND_XSAVE
            && (2..32).filter(|part| SAVED_STATE >> part & 1 != 0).all(fits)
        {
            bits |= CAN_RECORD;
        }
        if cpuid(0x8000_0007, 0).edx & 1 << 8 != 0 {
            bits |= HAS_INVARIANT_CLOCK;
        }
        KNOWN.store(bits, Relaxed);
    }
    Features {
        can_record: bits & CAN_RECORD != 0,
        has_invariant_clock: bits & HAS_INVARIANT_CLOCK != 0,
    }
}

/// Whether [`checksum`] works, which is quicker to find out than all the [`features`].
pub fn has_checksum() -> bool {
    const SSE4_2: u32 = 1 << 20;
    #[allow(unused_unsafe)]
    // SAFETY: every x86-64 processor has the instruction.
    let leaf = unsafe { __cpuid_count(1, 0) };
    leaf.ecx & SSE4_2 != 0
}
