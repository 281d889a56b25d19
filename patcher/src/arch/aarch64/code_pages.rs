//! What this processor and its kernel ask of pages of code.
#![allow(unsafe_code)]

use std::arch::asm;
use std::ops::Range;

use luge_sys::arch::cpu;

/// Whether one store may replace any instruction while other threads run it. Arm allows that only if the old and
/// the new instruction are both branches, nops or traps; see B2.2.5 of its Architecture Reference Manual.
pub(crate) const ALLOWS_ANY_LIVE_CHANGE: bool = false;

/// The address that stubs must lie below, so that the main stack keeps its room to grow. A static program lies above
/// all libraries, and a jump reaches so little that the gap between them and the stack is needed too.
pub(crate) fn stub_limit() -> u64 {
    const LEAST_ROOM_BYTES: u64 = 64 << 20;
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a local, and `getauxval` only reads the vector.
    let top_of_stack = unsafe {
        libc::getrlimit(libc::RLIMIT_STACK, &raw mut limit);
        libc::getauxval(libc::AT_RANDOM)
    };
    let room =
        limit.rlim_cur.saturating_mul(2).clamp(LEAST_ROOM_BYTES, top_of_stack.max(1 << 32) / 8);
    top_of_stack.saturating_sub(room)
}

/// The `PROT_` flags that the loader adds to the code of an object with these GNU `properties`. `mprotect` takes
/// them away unless they are given again.
pub(crate) fn guard_flags(properties: &[u8]) -> libc::c_int {
    const PROT_BTI: libc::c_int = 0x10;
    const NOTE_HEAD_BYTES: usize = 16;
    /// `GNU_PROPERTY_AARCH64_FEATURE_1_AND` with its size, and the bit of its value for BTI.
    const FEATURES: [u8; 8] = *b"\0\0\0\xc0\x04\0\0\0";
    const BTI: u8 = 1;
    let (words, _) = properties.get(NOTE_HEAD_BYTES..).unwrap_or_default().as_chunks::<8>();
    let is_marked = words.windows(2).any(|pair| pair[0] == FEATURES && pair[1][0] & BTI != 0);
    // musl's loader guards nothing. The kernel guards a program that has no loader.
    // SAFETY: the call only reads the auxiliary vector.
    let is_honoured = cfg!(target_env = "gnu") || unsafe { libc::getauxval(libc::AT_BASE) } == 0;
    if is_marked && is_honoured && cpu::has_branch_targets() { PROT_BTI } else { 0 }
}

/// Makes the stores to `code` visible to every core's fetches. A core may still have fetched the old instructions,
/// until it has passed a barrier.
pub(crate) fn publish(code: Range<u64>) {
    /// The bits of `CTR_EL0` which say that the data caches need no cleaning, and the others no invalidation.
    const IDC: u64 = 1 << 28;
    const DIC: u64 = 1 << 29;
    let caches: u64;
    // SAFETY: Linux lets every program read the register and maintain the caches, which changes no contents.
    // The caller has just written the code, so it is mapped.
    unsafe {
        asm!("mrs {}, ctr_el0", out(reg) caches, options(pure, nomem, nostack, preserves_flags));
        let lines = |log_of_words: u64| {
            let bytes = 4 << (log_of_words & 15);
            (code.start / bytes * bytes..code.end).step_by(bytes as usize)
        };
        for line in lines(caches >> 16).filter(|_| caches & IDC == 0) {
            asm!("dc cvau, {}", in(reg) line, options(nostack, preserves_flags));
        }
        asm!("dsb ish", options(nostack, preserves_flags));
        if caches & DIC == 0 {
            for line in lines(caches) {
                asm!("ic ivau, {}", in(reg) line, options(nostack, preserves_flags));
            }
            asm!("dsb ish", options(nostack, preserves_flags));
        }
        asm!("isb", options(nostack, preserves_flags));
    }
}

/// Replaces the instruction at `address` by one store.
///
/// # Safety
/// The instruction is writable, and every thread may run the new one whenever it appears.
pub(super) unsafe fn store(address: u64, instruction: [u8; 4]) {
    // SAFETY: the caller's promise. Instructions are aligned.
    unsafe { (address as *mut u32).write_volatile(u32::from_le_bytes(instruction)) };
    publish(address..address + 4);
}
