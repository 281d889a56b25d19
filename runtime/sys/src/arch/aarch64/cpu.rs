//! Wrappers for single instructions, and CPU feature detection.

use core::arch::{asm, naked_asm};
use core::cell::UnsafeCell;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use zerocopy::FromZeros;

use super::{Features, own_mark};

/// The size of the largest page. Memory is laid out in these, so one build suits pages of 4, 16 and 64 KiB.
pub const PAGE_BYTES: usize = 64 << 10;

/// Has the alignment [`PAGE_BYTES`].
#[derive(FromZeros)]
#[repr(align(65536))]
pub struct PageStart;

/// The size of the smallest transparent huge page.
pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// SVE's 32 vectors and 17 predicates take less than 35 vectors, which have at most 256 bytes.
const SAVE_AREA_BYTES: usize = 35 * 256;

/// Where assembly saves a thread's vector registers before it calls Rust.
#[derive(FromZeros)]
#[repr(C, align(64))]
pub struct SaveArea(UnsafeCell<[u8; SAVE_AREA_BYTES]>);

// SAFETY: Rust reaches the bytes only through `&mut`.
unsafe impl Sync for SaveArea {}

impl SaveArea {
    /// Takes the steps by which a sled that is a C call enters Rust and leaves it, so that the caller can time them.
    pub fn enter_as_c_call(&mut self) {
        self.save_and_restore();
    }

    /// Saves the registers, sets the own-code mark and restores them as a slow path does, so that the caller
    /// can time those steps.
    pub fn save_and_restore(&mut self) {
        extern "C" fn mark_and_unmark() {
            own_mark::restore(own_mark::mark());
        }
        // SAFETY: the area is this caller's alone, and the function takes no arguments.
        unsafe { call_keeping_vectors(0, 0, 0, 0, self, mark_and_unmark) };
    }
}

/// Bits of [`VECTOR_UNITS`].
const SVE_BIT: u8 = 0;
const SME_BIT: u8 = 1;
/// Which vector registers there are besides Neon's, once [`features`] has been called.
static VECTOR_UNITS: AtomicU8 = AtomicU8::new(0);

/// Calls `function` with the first four arguments, and with `x6` and `x7` as they are. Keeps every vector and
/// predicate register, and the status of floating-point arithmetic. They are saved in `area`, or on the stack if
/// that is null. The function's result is left in `x0`.
///
/// # Safety
/// [`features`] has been called. Nothing else uses the `area`, and the call of `function` is sound.
#[unsafe(naked)]
pub unsafe extern "C" fn call_keeping_vectors(
    first: usize,
    second: usize,
    third: usize,
    fourth: usize,
    area: *mut SaveArea,
    function: unsafe extern "C" fn(),
) {
    naked_asm!(
        include_str!("vectors.s"),
        vector_units = sym VECTOR_UNITS,
        sve_bit = const SVE_BIT,
        sme_bit = const SME_BIT,
    )
}

/// How far [`ticks`] shifts the counter to the left.
///
/// A counter may be as slow as 24 MHz. Shifted, it runs at 2 to 4 GHz, so that a mean or a cost in whole ticks is
/// as fine as on x86-64.
#[inline(always)]
pub fn tick_shift() -> u32 {
    /// That of 17 to 33 MHz. The firmware of some boards with such a counter sets the frequency on one core only,
    /// and the others must get the same shift.
    const MOST: u32 = 7;
    let frequency: u64;
    // SAFETY: Linux lets every program read the register.
    unsafe {
        asm!("mrs {}, cntfrq_el0", out(reg) frequency, options(pure, nomem, nostack, preserves_flags));
    }
    (frequency as u32).leading_zeros().min(MOST)
}

/// Reads the virtual counter.
#[inline(always)]
pub fn ticks() -> u64 {
    let count: u64;
    // SAFETY: Linux lets every program read the register.
    unsafe { asm!("mrs {}, cntvct_el0", out(reg) count, options(nostack, preserves_flags)) };
    count << tick_shift()
}

/// Takes about as long as the fast path of a timed event, and returns the [`ticks`]. Here the clock may be the
/// smaller part of that, so this makes as many loads and stores as the path.
#[inline(always)]
pub fn imitate_event() -> u64 {
    let mut words = [0u64; 24];
    // SAFETY: each access is within the local array.
    unsafe {
        asm!(
            ".rept 24",
            "ldr {word}, [{at}]",
            "add {word}, {word}, 1",
            "str {word}, [{at}], 8",
            ".endr",
            at = inout(reg) words.as_mut_ptr() => _,
            word = out(reg) _,
            options(nostack, preserves_flags),
        );
    }
    ticks()
}

/// Adds `word` to a running CRC-32C. On a processor that [cannot record](Features::can_record), the
/// instruction traps.
#[inline(always)]
pub fn checksum(mut sum: u64, word: u64) -> u64 {
    // SAFETY: the instruction touches no memory. This is `asm!` because the intrinsic would not be inlined
    // without `target_feature`.
    unsafe {
        asm!(
            ".arch_extension crc",
            "crc32cx {sum:w}, {sum:w}, {word}",
            sum = inout(reg) sum,
            word = in(reg) word,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

/// Copies `bytes` to memory that is not cached. Arm's cores notice a run of whole lines by themselves, and then
/// neither fetch nor keep them.
///
/// # Safety
/// `to` is aligned to 64 bytes, and may be written for the length of `bytes`.
pub unsafe fn copy_past_caches(bytes: &[u8], to: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
}

/// What a processor needs in order to record, for an error's text.
pub const REQUIREMENTS: &str = "the CRC32 instructions";

/// The bits of `AT_HWCAP` and `AT_HWCAP2` that luge reads, from the kernel's `asm/hwcap.h`.
const HWCAP_CRC32: u64 = 1 << 7;
const HWCAP_SVE: u64 = 1 << 22;
const HWCAP2_BTI: u64 = 1 << 17;
const HWCAP2_SME: u64 = 1 << 23;

fn has(entry: libc::c_ulong, capability: u64) -> bool {
    // SAFETY: the call only reads the auxiliary vector.
    unsafe { libc::getauxval(entry) & capability != 0 }
}

/// Returns the processor's features.
pub fn features() -> Features {
    let (has_sve, has_sme) = (has(libc::AT_HWCAP, HWCAP_SVE), has(libc::AT_HWCAP2, HWCAP2_SME));
    VECTOR_UNITS.store(u8::from(has_sve) << SVE_BIT | u8::from(has_sme) << SME_BIT, Relaxed);
    // The architecture gives the counter one rate.
    Features { can_record: has_checksum(), has_invariant_clock: true }
}

/// Whether [`checksum`] works.
pub fn has_checksum() -> bool {
    has(libc::AT_HWCAP, HWCAP_CRC32)
}

/// Whether pages of code can be guarded, so that indirect branches must land on a `bti`.
pub fn has_branch_targets() -> bool {
    has(libc::AT_HWCAP2, HWCAP2_BTI)
}
