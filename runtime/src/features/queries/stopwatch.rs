//! Measures the processor time of a query's work.
//!
//! The time-stamp counter is cheap, but runs on while a thread is preempted, which a budget is not
//! to pay for. The thread's processor clock stops then, but costs a system call. So that clock is read
//! only about once a millisecond, and after each long span, to learn how much of it was spent waiting.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use luge_format::{TickRate, Ticks};

use luge_sys::{OwnCode, clock};

/// A span of up to some 100 µs is taken to be all work.
pub const SHORT_SPAN: Ticks = Ticks(1 << 18);
/// About a millisecond.
const READING_LIFE: Ticks = Ticks(1 << 21);

/// Measures the CPU time of one thread. A zeroed stopwatch is ready for use.
#[derive(Default, zerocopy::FromZeros)]
pub struct Stopwatch {
    /// When the processor clock was last read, and what it said.
    read_at: AtomicU64,
    processor_ns: AtomicU64,
    /// Until when that reading will do. It does not after a long span, as the next may be long too.
    good_until: AtomicU64,
}

impl Stopwatch {
    /// Returns the processor time since `start`, and moves `start` on to now.
    #[inline]
    pub fn lap(&self, start: &mut Ticks, rate: TickRate) -> Ticks {
        let now = clock::now();
        let span = now.since(std::mem::replace(start, now));
        if span <= SHORT_SPAN && now.0 < self.good_until.load(Relaxed) {
            return span;
        }
        self.without_waits(span, now, rate)
    }

    #[cold]
    fn without_waits(&self, span: Ticks, now: Ticks, rate: TickRate) -> Ticks {
        let _own = OwnCode::enter();
        let processor_ns = clock::thread_cpu_ns();
        let worked_ns = processor_ns.saturating_sub(self.processor_ns.swap(processor_ns, Relaxed));
        let passed = now.since(Ticks(self.read_at.swap(now.0, Relaxed)));
        self.good_until.store(if span <= SHORT_SPAN { now.0 + READING_LIFE.0 } else { 0 }, Relaxed);
        // The waits may have come before the span, so a short span's worth counts, if the thread ran that long.
        let worked = rate.ticks(worked_ns);
        span.since(passed.since(worked)).max(span.min(SHORT_SPAN).min(worked))
    }
}
