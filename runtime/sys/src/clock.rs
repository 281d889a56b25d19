//! The processor's tick counter, and the system's clocks.

use core::time::Duration;

use luge_format::{Anchor, Ticks};

use crate::arch::cpu;

/// The processor's tick counter.
#[inline(always)]
pub fn now() -> Ticks {
    Ticks(cpu::ticks())
}

/// The least that the tick counter advances by. That may be far more than its rate suggests, as some counters of
/// 1 GHz add 42 at a time.
pub fn step() -> Ticks {
    const CHANGES: usize = 8;
    const MOST_READS: usize = 4000;
    let (mut least, mut changes, mut has_stood_still, mut before) = (u64::MAX, 0, false, now());
    for _ in 0..MOST_READS {
        match now().since(before).0 {
            0 => has_stood_still = true,
            change => {
                (least, changes, before.0) = (least.min(change), changes + 1, before.0 + change)
            }
        }
        if changes == CHANGES {
            break;
        }
    }
    // If each read gave another value, the least change is only how long a read takes.
    Ticks(if has_stood_still && changes > 0 { least } else { 1 << cpu::tick_shift() })
}

fn read_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    (time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64)
}

/// `CLOCK_MONOTONIC`.
pub fn monotonic_ns() -> u64 {
    read_ns(libc::CLOCK_MONOTONIC)
}

/// The time since 1970.
pub fn wall_ns() -> u64 {
    read_ns(libc::CLOCK_REALTIME)
}

/// The CPU time that the calling thread has used.
pub fn thread_cpu_ns() -> u64 {
    read_ns(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// The CPU time that the thread `tid` of this process has used, unless it has ended.
pub fn cpu_ns_of_thread(tid: u32) -> Option<u64> {
    /// `CPUCLOCK_PERTHREAD_MASK | CPUCLOCK_SCHED`, from the kernel's `posix-timers_types.h`.
    const SCHEDULER_CLOCK_OF_THREAD: libc::clockid_t = 6;
    Some(read_ns(!tid.cast_signed() << 3 | SCHEDULER_CLOCK_OF_THREAD)).filter(|&ns| ns != 0)
}

/// A 24-bit hash of the tick counter, which is as good as random.
pub fn noise() -> u64 {
    now().0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40
}

/// The CPU time that the whole process has used.
pub fn process_cpu_ns() -> u64 {
    read_ns(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// The time that has passed since `CLOCK_MONOTONIC` read `earlier_ns`.
pub fn since(earlier_ns: u64) -> Duration {
    Duration::from_nanos(monotonic_ns().saturating_sub(earlier_ns))
}

/// Reads the tick counter, the monotonic clock and the wall clock together. Keeps the quickest of a few
/// tries, in case a try is interrupted.
pub fn anchor() -> Anchor {
    const TRIES: usize = 4;
    let (mut tightest, mut least_gap) = (Anchor::default(), u64::MAX);
    for _ in 0..TRIES {
        let (before, monotonic_ns, after) = (now().0, monotonic_ns(), now().0);
        let gap = after.wrapping_sub(before);
        if gap <= least_gap {
            least_gap = gap;
            tightest = Anchor { ticks: Ticks(before.midpoint(after)), monotonic_ns, wall_ns: 0 };
        }
    }
    Anchor { wall_ns: wall_ns(), ..tightest }
}
