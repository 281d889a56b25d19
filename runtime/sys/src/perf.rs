//! A thread's context switches, which the kernel writes to a ring through `perf_event_open`.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicU64, fence};

use luge_format::switches::State;

use crate::errno::Errno;
use crate::memory;
use crate::seccomp::UnusualCall;

/// How many records a ring holds. The ring is locked memory, which the kernel limits. A wait takes two
/// records.
pub const RECORDS: u64 = 4096;
const RECORD_BYTES: usize = 16;

/// The size of a ring's mapping: a page for the kernel's header, and the records.
fn ring_bytes() -> usize {
    memory::kernel_page_bytes() + RECORDS as usize * RECORD_BYTES
}

// These constants are from `linux/perf_event.h`.
const HEAD_OFFSET: usize = 1024;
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

/// Why a ring could not be opened.
#[derive(Clone, Copy)]
pub enum Refusal {
    /// The process's seccomp filter would kill it for calling `perf_event_open`.
    Filter,
    /// The kernel refused.
    Kernel(Errno),
}

/// One record of a ring.
#[derive(Clone, Copy)]
pub struct Record {
    /// The state that the thread entered, unless the record is not of a switch.
    pub state: Option<State>,
    /// `CLOCK_MONOTONIC`, outside any time namespace.
    pub kernel_ns: u64,
}

/// A mapped perf ring buffer. The mapping is read-only, so the kernel overwrites the oldest records. A forked
/// child does not inherit the mapping, and must forget the ring. Zeroed memory is a closed ring, which has no
/// records.
#[derive(Default, zerocopy::FromZeros)]
pub struct SwitchRing(*const AtomicU64);

// SAFETY: the ring owns its mapping, which it only reads.
unsafe impl Send for SwitchRing {}
// SAFETY: as above.
unsafe impl Sync for SwitchRing {}

impl SwitchRing {
    /// Starts a ring for the calling thread. The mapping keeps the event, so no descriptor stays open.
    pub fn open() -> Result<Self, Refusal> {
        if !UnusualCall::PerfEventOpen.is_safe() {
            return Err(Refusal::Filter);
        }
        let attributes = Attributes::for_switches();
        let (this_thread, any_cpu, no_group) = (0, -1, -1);
        // SAFETY: the pointer is to a local of the size that it states. The mapping is new, and the
        // descriptor is this function's own. The C library's `close` is a cancellation point.
        unsafe {
            let event = libc::syscall(
                libc::SYS_perf_event_open,
                &raw const attributes,
                this_thread,
                any_cpu,
                no_group,
                FLAG_FD_CLOEXEC,
            );
            if event < 0 {
                return Err(Refusal::Kernel(Errno::last()));
            }
            let (protection, file) = (libc::PROT_READ, (event as _, 0));
            let start = memory::mmap(ptr::null(), ring_bytes(), protection, libc::MAP_SHARED, file);
            libc::syscall(libc::SYS_close, event);
            start.map(|start| Self(start.cast())).map_err(Refusal::Kernel)
        }
    }

    /// Whether the kernel is writing to the ring.
    pub fn is_open(&self) -> bool {
        !self.0.is_null()
    }

    /// Reads a word of the mapping. The load is relaxed, as Rust allows no other ordering on read-only
    /// memory.
    fn word_at(&self, offset: usize) -> u64 {
        if !self.is_open() {
            return 0;
        }
        // SAFETY: each caller's offset is aligned, and within the mapping.
        unsafe { (*self.0.byte_add(offset)).load(Relaxed) }
    }

    /// How many records the kernel has written in all.
    pub fn written(&self) -> u64 {
        let head = self.word_at(HEAD_OFFSET);
        fence(Acquire);
        head / RECORD_BYTES as u64
    }

    /// The record with that `number`, or a later record that has overwritten it.
    pub fn record(&self, number: u64) -> Record {
        let offset = memory::kernel_page_bytes() + (number % RECORDS) as usize * RECORD_BYTES;
        let header = self.word_at(offset);
        let state = match (header >> 32 & MISC_SWITCH_OUT, header >> 32 & MISC_SWITCH_OUT_PREEMPT) {
            (0, _) => State::Running,
            (_, 0) => State::Waiting,
            _ => State::Preempted,
        };
        let state = (header as u32 == PERF_RECORD_SWITCH).then_some(state);
        Record { state, kernel_ns: self.word_at(offset + 8) }
    }
}

impl Drop for SwitchRing {
    fn drop(&mut self) {
        if self.is_open() {
            // SAFETY: the ring owns the mapping.
            unsafe { libc::munmap(self.0.cast_mut().cast(), ring_bytes()) };
        }
    }
}
