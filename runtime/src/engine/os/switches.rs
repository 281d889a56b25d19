//! A thread's context switches, which the kernel writes to a ring through `perf_event_open`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicPtr, AtomicU64, fence};
use std::time::Duration;
use std::{io, ptr};

use luge_format::switches::{State, Switches};
use luge_format::{Anchor, Sink};
use luge_patcher::seccomp::UnusualCall;

use super::memory::PAGE_BYTES;

/// It is locked memory, which is rationed. A wait takes two records.
const RECORDS: usize = 4096;
/// The kernel may overwrite so many while they are being read, before any is wrong.
const MARGIN: u64 = 64;

/// How far the process's `CLOCK_MONOTONIC` is ahead of that in the kernel's records, which knows of no
/// time namespace.
static CLOCK_OFFSET_NS: AtomicI64 = AtomicI64::new(0);

/// From `linux/perf_event.h`.
const PERF_RECORD_SWITCH: u32 = 14;
const MISC_SWITCH_OUT: u64 = 1 << 13;
const MISC_SWITCH_OUT_PREEMPT: u64 = 1 << 14;
const FLAG_FD_CLOEXEC: u64 = 8;

/// `perf_event_attr`, in its third version.
#[derive(Default)]
#[repr(C)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    _period: u64,
    sample_type: u64,
    _read_format: u64,
    flags: u64,
    _unused: [u32; 11],
    clock: i32,
}

impl Attributes {
    /// An event that counts nothing, and so needs no more than `perf_event_paranoid` 2 allows.
    fn for_switches() -> Self {
        let (software, dummy, sample_time) = (1, 9, 1 << 2);
        let [exclude_kernel, exclude_hv, sample_id_all, use_clockid, context_switch] =
            [5, 6, 18, 25, 26].map(|bit| 1 << bit);
        Self {
            kind: software,
            size: size_of::<Self>() as u32,
            config: dummy,
            sample_type: sample_time,
            flags: exclude_kernel | exclude_hv | sample_id_all | use_clockid | context_switch,
            clock: libc::CLOCK_MONOTONIC,
            ..Self::default()
        }
    }
}

/// As the event is mapped. It is read-only, so the kernel overwrites the oldest records.
#[repr(C)]
struct Ring {
    _before: [AtomicU64; 128],
    /// How many bytes have been written.
    head: AtomicU64,
    _after: [AtomicU64; PAGE_BYTES / 8 - 129],
    /// Each a header and a time.
    records: [[AtomicU64; 2]; RECORDS],
}

/// All zeros is a closed one. Its thread opens it, and whoever has the desk does the rest.
#[derive(Default)]
pub struct SwitchLog {
    ring: AtomicPtr<Ring>,
    /// How many records have been taken, and until when that is all.
    taken: AtomicU64,
    taken_ns: AtomicU64,
}

impl SwitchLog {
    /// Starts it for the calling thread. The mapping keeps the event, so no descriptor stays open.
    pub fn open(&self) -> io::Result<()> {
        if !UnusualCall::PerfEventOpen.is_safe() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let attributes = Attributes::for_switches();
        // SAFETY: the pointer is to a local of the size that it states. The mapping is new, and the
        // descriptor is this function's own. The C library's `close` is a cancellation point.
        let ring = unsafe {
            let event = libc::syscall(
                libc::SYS_perf_event_open,
                &raw const attributes,
                0,
                -1,
                -1,
                FLAG_FD_CLOEXEC,
            );
            if event < 0 {
                return Err(io::Error::last_os_error());
            }
            let ring = libc::mmap(
                ptr::null_mut(),
                size_of::<Ring>(),
                libc::PROT_READ,
                libc::MAP_SHARED,
                event as _,
                0,
            );
            let mapped =
                if ring == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(ring) };
            libc::syscall(libc::SYS_close, event);
            mapped?
        };
        self.taken.store(0, Relaxed);
        self.taken_ns.store(super::clock_ns(libc::CLOCK_MONOTONIC), Relaxed);
        self.ring.store(ring.cast(), Release);
        Ok(())
    }

    /// # Safety
    /// Nobody reads it meanwhile.
    pub unsafe fn close(&self) {
        let ring = self.ring.swap(ptr::null_mut(), Acquire);
        if !ring.is_null() {
            // SAFETY: `open` mapped it, and the caller promises the rest.
            unsafe { libc::munmap(ring.cast(), size_of::<Ring>()) };
        }
    }

    /// In a forked child, which does not inherit the mapping.
    pub fn forget(&self) {
        self.ring.store(ptr::null_mut(), Relaxed);
    }

    fn ring(&self) -> Option<&Ring> {
        // SAFETY: it stays mapped until `close`.
        unsafe { self.ring.load(Acquire).as_ref() }
    }

    pub fn is_open(&self) -> bool {
        self.ring().is_some()
    }

    /// Whether it should be taken soon, lest records be overwritten.
    pub fn is_filling(&self) -> bool {
        self.ring().is_some_and(|it| it.written() - self.taken.load(Relaxed) > RECORDS as u64 / 8)
    }

    pub fn has_news(&self) -> bool {
        self.ring().is_some_and(|it| it.written() > self.taken.load(Relaxed))
    }

    /// Appends the payload of a switches block, with what has not been taken. Returns whether it is
    /// sound, which it is not if the kernel went round meanwhile. If so and `takes`, those are taken.
    pub fn encode(&self, out: &mut impl Sink, anchor: Anchor, takes: bool) -> bool {
        let Some(ring) = self.ring() else { return false };
        let (taken, written) = (self.taken.load(Relaxed), ring.written());
        let first = taken.max(written.saturating_sub(RECORDS as u64 - MARGIN));
        let clock_offset_ns = CLOCK_OFFSET_NS.load(Relaxed);
        let record = |number: u64| {
            let [header, kernel_ns] = ring.record(number);
            [header, kernel_ns.wrapping_add_signed(clock_offset_ns)]
        };
        let since_ns = if first > taken { record(first)[1] } else { self.taken_ns.load(Relaxed) };
        let all = (first..written).map(record).filter(|it| it[0] as u32 == PERF_RECORD_SWITCH).map(
            |[header, ns]| {
                let state = match (
                    header >> 32 & MISC_SWITCH_OUT,
                    header >> 32 & MISC_SWITCH_OUT_PREEMPT,
                ) {
                    (0, _) => State::Running,
                    (_, 0) => State::Waiting,
                    _ => State::Preempted,
                };
                (ns, state)
            },
        );
        Switches::encode(out, anchor, since_ns, first - taken, all);
        let last_ns = if written > first { record(written - 1)[1] } else { 0 };
        fence(Acquire);
        let is_sound = ring.written() - first < RECORDS as u64;
        if is_sound && takes {
            self.taken.store(written, Relaxed);
            // A switch that is being written now is a little earlier than the anchor.
            self.taken_ns.store(last_ns.max(since_ns), Relaxed);
        }
        is_sound
    }
}

impl Ring {
    /// A record's header, and its time by the kernel's clock.
    fn record(&self, number: u64) -> [u64; 2] {
        self.records[number as usize % RECORDS].each_ref().map(|it| it.load(Relaxed))
    }

    /// How many records.
    fn written(&self) -> u64 {
        let head = self.head.load(Relaxed);
        // Only a relaxed load may be of memory that is read-only.
        fence(Acquire);
        head / size_of::<[AtomicU64; 2]>() as u64
    }
}

/// The offset of `CLOCK_MONOTONIC` in the time namespace that this process's children get.
fn stated_clock_offset_ns() -> Option<i64> {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let mut numbers =
        offsets.lines().find_map(|it| it.strip_prefix("monotonic"))?.split_whitespace();
    let seconds: i64 = numbers.next()?.parse().ok()?;
    seconds.checked_mul(1_000_000_000)?.checked_add(numbers.next()?.parse().ok()?)
}

/// A log that only shows that the kernel allows them. While any is open, opening another is quick.
pub struct Permit(SwitchLog);

impl Permit {
    /// As [`SwitchLog::forget`].
    pub fn forget(&self) {
        self.0.forget();
    }

    /// Finds [`CLOCK_OFFSET_NS`]. `/proc` states it exactly, but may be absent, or speak of the namespace of
    /// the process's children. So what it says is checked against the record of a short sleep.
    fn find_clock_offset(&self) -> i64 {
        const TRIES: usize = 4;
        let stated_ns = stated_clock_offset_ns().unwrap_or(0);
        let Some(ring) = self.0.ring() else { return stated_ns };
        let mut measured_ns = None;
        for _ in 0..TRIES {
            let before_ns = super::clock_ns(libc::CLOCK_MONOTONIC);
            let first = ring.written();
            std::thread::sleep(Duration::from_micros(20));
            let has_switched = ring.written() > first;
            let after_ns = super::clock_ns(libc::CLOCK_MONOTONIC);
            if !has_switched {
                continue;
            }
            let [_, kernel_ns] = ring.record(first);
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

    /// The error is a warning for the user.
    pub fn ask() -> Result<Self, String> {
        let permit = Self(SwitchLog::default());
        let Err(cause) = permit.0.open() else {
            CLOCK_OFFSET_NS.store(permit.find_clock_offset(), Relaxed);
            return Ok(permit);
        };
        let level =
            std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
        let remedy = match cause.raw_os_error() {
            Some(libc::EACCES) if level.trim().parse().is_ok_and(|it: i32| it > 2) => {
                "Set `sysctl kernel.perf_event_paranoid=2`, or grant `CAP_PERFMON`"
            }
            Some(libc::EACCES | libc::EPERM | libc::ENOSYS) => {
                "A seccomp filter or a security policy forbids it, as in most containers, or `ulimit -l` is used up"
            }
            None => "The process's seccomp filter would kill it for that call; allow it",
            _ => "It needs a kernel with performance events, and a spare descriptor",
        };
        Err(format!(
            "context switches are not recorded, as `perf_event_open` failed: {cause}. {remedy}"
        ))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        // SAFETY: nobody else has it.
        unsafe { self.0.close() };
    }
}
