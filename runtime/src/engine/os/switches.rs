//! A thread's context switches, which the kernel writes to a ring through `perf_event_open`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, fence};
use std::{io, ptr};

use luge_format::switches::{State, Switches};
use luge_format::{Anchor, Sink};

use super::memory::PAGE_BYTES;

/// It is locked memory, which is rationed. A wait takes two records.
const RECORDS: usize = 4096;
/// The kernel may overwrite so many while they are being read, before any is wrong.
const MARGIN: u64 = 64;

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
        let record = |number: u64| {
            ring.records[number as usize % RECORDS].each_ref().map(|it| it.load(Relaxed))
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
    /// How many records.
    fn written(&self) -> u64 {
        let head = self.head.load(Relaxed);
        // Only a relaxed load may be of memory that is read-only.
        fence(Acquire);
        head / size_of::<[AtomicU64; 2]>() as u64
    }
}

/// A log that only shows that the kernel allows them. While any is open, opening another is quick.
pub struct Permit(SwitchLog);

impl Permit {
    /// As [`SwitchLog::forget`].
    pub fn forget(&self) {
        self.0.forget();
    }

    /// The error is a warning for the user.
    pub fn ask() -> Result<Self, String> {
        let permit = Self(SwitchLog::default());
        let Err(cause) = permit.0.open() else { return Ok(permit) };
        let level =
            std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
        let remedy = match cause.raw_os_error() {
            Some(libc::EACCES) if level.trim().parse().is_ok_and(|it: i32| it > 2) => {
                "Set `sysctl kernel.perf_event_paranoid=2`, or grant `CAP_PERFMON`"
            }
            Some(libc::EACCES | libc::EPERM | libc::ENOSYS) => {
                "A seccomp filter or a security policy forbids it, as in most containers, or `ulimit -l` is used up"
            }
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
