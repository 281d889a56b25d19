//! A thread's context switches, as blocks.

use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicI64, fence};

use luge_format::switches::Switches;
use luge_format::{Anchor, Sink};
use luge_sys::clock;
use luge_sys::perf::{RECORDS, Refusal, SwitchRing};

/// How many records the kernel may write during a read without overwriting any that are being read.
const MARGIN: u64 = 64;

/// How far the process's `CLOCK_MONOTONIC` is ahead of that in the kernel's records, which knows of no
/// time namespace.
pub static CLOCK_OFFSET_NS: AtomicI64 = AtomicI64::new(0);

/// One thread's switches, and how many of them a stream has taken. Zeroed memory is a closed log.
#[derive(Default, zerocopy::FromZeros)]
pub struct SwitchLog {
    ring: SwitchRing,
    taken: u64,
    /// The time up to which the records that were taken are complete.
    taken_ns: u64,
}

impl SwitchLog {
    /// Starts a log for the calling thread.
    pub fn open() -> Result<Self, Refusal> {
        Ok(Self { ring: SwitchRing::open()?, taken: 0, taken_ns: clock::monotonic_ns() })
    }

    /// Whether the kernel is writing to the log.
    pub fn is_open(&self) -> bool {
        self.ring.is_open()
    }

    /// Whether the log should be taken soon, before records are overwritten.
    pub fn is_filling(&self) -> bool {
        self.ring.written() - self.taken > RECORDS / 8
    }

    /// Whether the log has records that have not been taken.
    pub fn has_news(&self) -> bool {
        self.ring.written() > self.taken
    }

    /// Appends the payload of a switches block, with the records that have not been taken. Returns whether
    /// the payload is sound, which it is not if the kernel overwrote records meanwhile. If it is sound, and
    /// the caller `takes` the records, they are left out next time.
    pub fn encode(&mut self, out: &mut impl Sink, anchor: Anchor, takes: bool) -> bool {
        let (ring, written) = (&self.ring, self.ring.written());
        let first = self.taken.max(written.saturating_sub(RECORDS - MARGIN));
        let clock_offset_ns = CLOCK_OFFSET_NS.load(Relaxed);
        let time_of = |number| ring.record(number).kernel_ns.wrapping_add_signed(clock_offset_ns);
        let since_ns = if first > self.taken { time_of(first) } else { self.taken_ns };
        let switch = |number| Some((time_of(number), ring.record(number).state?));
        let lost = first - self.taken;
        Switches::encode(out, anchor, since_ns, lost, (first..written).filter_map(switch));
        let last_ns = if written > first { time_of(written - 1) } else { 0 };
        fence(Acquire);
        let is_sound = ring.is_open() && ring.written() - first < RECORDS;
        if is_sound && takes {
            // A switch that is being written now is a little earlier than the anchor.
            (self.taken, self.taken_ns) = (written, last_ns.max(since_ns));
        }
        is_sound
    }
}
