//! Finding out whether context switches can be recorded, and by which clock the kernel tells their times.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use luge_recorder::switches::CLOCK_OFFSET_NS;
use luge_sys::perf::{Refusal, SwitchRing};
use luge_sys::{Errno, clock, wait};

/// Opens a perf ring, only to show that the kernel allows such rings. While any ring is open, opening another
/// is quick. The error is a warning for the user.
pub fn try_out() -> Result<SwitchRing, String> {
    let ring = SwitchRing::open().map_err(explain)?;
    CLOCK_OFFSET_NS.store(find_clock_offset(&ring), Relaxed);
    Ok(ring)
}

fn explain(refusal: Refusal) -> String {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    let remedy = match refusal {
        Refusal::Filter => "The process's seccomp filter would kill it for that call; allow it",
        Refusal::Kernel(Errno(libc::EACCES))
            if level.trim().parse().is_ok_and(|it: i32| it > 2) =>
        {
            "Set `sysctl kernel.perf_event_paranoid=2`, or grant `CAP_PERFMON`"
        }
        Refusal::Kernel(Errno(libc::EACCES | libc::EPERM | libc::ENOSYS)) => {
            "A seccomp filter or a security policy forbids it, as in most containers, or `ulimit -l` is used up"
        }
        Refusal::Kernel(_) => "It needs a kernel with performance events, and a spare descriptor",
    };
    let cause: std::io::Error = match refusal {
        Refusal::Filter => std::io::ErrorKind::PermissionDenied.into(),
        Refusal::Kernel(errno) => errno.into(),
    };
    format!("context switches are not recorded, as `perf_event_open` failed: {cause}. {remedy}")
}

/// The offset of `CLOCK_MONOTONIC` in the time namespace that this process's children get.
fn stated_clock_offset_ns() -> Option<i64> {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let mut numbers =
        offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?.split_whitespace();
    let seconds: i64 = numbers.next()?.parse().ok()?;
    seconds.checked_mul(1_000_000_000)?.checked_add(numbers.next()?.parse().ok()?)
}

/// Finds [`CLOCK_OFFSET_NS`]. `/proc` states it exactly, but may be absent, or speak of the namespace of
/// the process's children. So what it says is checked against the record of a short sleep.
fn find_clock_offset(ring: &SwitchRing) -> i64 {
    const TRIES: usize = 4;
    let stated_ns = stated_clock_offset_ns().unwrap_or(0);
    let mut measured_ns = None;
    for _ in 0..TRIES {
        let (before_ns, first) = (clock::monotonic_ns(), ring.written());
        wait::sleep(Duration::from_micros(20));
        let (has_switched, after_ns) = (ring.written() > first, clock::monotonic_ns());
        if !has_switched {
            continue;
        }
        let kernel_ns = ring.record(first).kernel_ns;
        let [least_ns, most_ns] =
            [before_ns, after_ns].map(|ns| ns.wrapping_sub(kernel_ns).cast_signed());
        if let Some(exact_ns) =
            [stated_ns, 0].into_iter().find(|ns| (least_ns..=most_ns).contains(ns))
        {
            return exact_ns;
        }
        // The thread left its processor within microseconds of the first reading.
        measured_ns = measured_ns.max(Some(least_ns));
    }
    measured_ns.unwrap_or(stated_ns)
}
