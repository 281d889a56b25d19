//! The instructions that the recorder relies on.

use std::arch::x86_64::{
    __cpuid_count, _mm_loadu_si128, _mm_sfence, _mm_stream_si128, _rdtsc, CpuidResult,
};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use luge_format::{Anchor, Ticks};

use super::own;
use crate::engine::os;

/// x87, SSE, AVX, the three parts of AVX-512, and APX: all that compiled code may change.
pub const SAVED_STATE: u32 = 0x8_00e7;
/// Room for those. They end at byte 2,688 on Intel and 2,432 on AMD.
pub const SAVE_AREA_BYTES: usize = 3072;

#[inline(always)]
pub fn now() -> Ticks {
    // SAFETY: every x86-64 processor has the instruction.
    Ticks(unsafe { _rdtsc() })
}

#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe { std::arch::asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack)) };
    pointer
}

/// This moment on all three clocks: the tightest of a few tries, in case one is interrupted.
pub fn anchor() -> Anchor {
    let tries = [(); 4].map(|()| (now(), os::clock_ns(libc::CLOCK_MONOTONIC), now()));
    let tightest =
        tries.into_iter().min_by_key(|(before, _, after)| after.0.wrapping_sub(before.0));
    let (before, monotonic_ns, after) = tightest.unwrap_or_default();
    let ticks = Ticks(before.0.midpoint(after.0));
    Anchor { ticks, monotonic_ns, wall_ns: os::clock_ns(libc::CLOCK_REALTIME) }
}

/// About what a thousand traced calls cost: a tenth more than their reads of the clock.
///
/// Other work on the same core slows a try down, so the least that the process has seen counts.
pub fn cost_of_1000_calls() -> Ticks {
    static LEAST: AtomicU64 = AtomicU64::new(u64::MAX);
    const PARTS: u64 = 10;
    let tries = [(); 40].map(|()| {
        let began = now();
        (0..2200 / PARTS).fold(began, |_, _| std::hint::black_box(now())).since(began).0 * PARTS
    });
    let least = tries.into_iter().min().unwrap_or(u64::MAX);
    Ticks(least.min(LEAST.fetch_min(least, Relaxed)))
}

/// What the ways from a trampoline into Rust cost on this processor, which Rust itself cannot time.
#[derive(Clone, Copy)]
pub struct Overheads {
    /// One read of the clock.
    pub clock: Ticks,
    pub c_call: Ticks,
    pub saving_everything: Ticks,
}

impl Overheads {
    /// It takes some 20 microseconds. Only call it if the processor [can record](Features::can_record).
    pub fn measure() -> Self {
        #[repr(align(64))]
        struct Area([u8; SAVE_AREA_BYTES]);
        let mut area = Area([0; SAVE_AREA_BYTES]);
        let time = |work: &mut dyn FnMut()| {
            const REPEATS: u64 = 8;
            let tries = [(); 4].map(|()| {
                let began = now();
                (0..REPEATS).for_each(|_| work());
                Ticks(now().since(began).0 / REPEATS)
            });
            tries.into_iter().min().unwrap_or_default()
        };
        // The program's code has no mark. On some processors a load of the control word is slow only if
        // it changes that word, so timing it with the mark on would miss most of the cost.
        own::without_mark(|| Self {
            clock: time(&mut || _ = std::hint::black_box(now())),
            c_call: time(&mut || own::restore(own::mark())),
            saving_everything: time(&mut || {
                let mut control_word = 0u16;
                // SAFETY: the area is aligned, large enough and began as zeros. Every register gets back
                // what it held, and so does the control word.
                unsafe {
                    std::arch::asm!(
                        "xsave64 [{area}]",
                        "fnstcw [{word}]",
                        "or word ptr [{word}], {mark}",
                        "fldcw [{word}]",
                        "xrstor64 [{area}]",
                        area = in(reg) area.0.as_mut_ptr(),
                        word = in(reg) &raw mut control_word,
                        mark = const own::MARK,
                        in("eax") SAVED_STATE,
                        in("edx") 0,
                        options(nostack),
                    );
                }
            }),
        })
    }
}

/// Adds `word` to a running CRC-32C.
#[inline(always)]
pub fn checksum(mut sum: u64, word: u64) -> u64 {
    // SAFETY: no recording starts, and no channel has slots, without SSE4.2. It is not the intrinsic, which
    // would not be inlined without `target_feature`.
    unsafe {
        std::arch::asm!("crc32 {}, {}", inout(reg) sum, in(reg) word, options(pure, nomem, nostack));
    }
    sum
}

/// Copies `bytes` past the caches, which is faster where the destination is in none, and leaves
/// them to the program.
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

pub struct Features {
    pub can_record: bool,
    /// Whether the clock runs at one rate in every power state.
    pub has_invariant_clock: bool,
}

/// Worked out once, because `cpuid` is slow in a virtual machine.
pub fn features() -> &'static Features {
    static FEATURES: OnceLock<Features> = OnceLock::new();
    // The intrinsic is safe from Rust 1.94 on.
    #[allow(unused_unsafe)]
    // SAFETY: every x86-64 processor has the instruction.
    let cpuid = |leaf, part| unsafe { __cpuid_count(leaf, part) };
    FEATURES.get_or_init(|| {
        const SSE4_2_AND_XSAVE: u32 = 1 << 20 | 1 << 27;
        let fits = |part: u32| {
            let CpuidResult { eax: bytes, ebx: offset, .. } = cpuid(0xd, part);
            (offset + bytes) as usize <= SAVE_AREA_BYTES
        };
        Features {
            can_record: cpuid(1, 0).ecx & SSE4_2_AND_XSAVE == SSE4_2_AND_XSAVE
                && (2..32).filter(|part| SAVED_STATE >> part & 1 != 0).all(fits),
            has_invariant_clock: cpuid(0x8000_0007, 0).edx & 1 << 8 != 0,
        }
    })
}
