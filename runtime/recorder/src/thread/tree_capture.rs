//! Writing a thread's tree as a block, with the time of the call that the thread is still in.

use core::sync::atomic::Ordering::Relaxed;

use luge_format::block::{Header, Kind, Source};
use luge_format::contexts::{OF_ENDED_THREAD, TreeSummary};
use luge_format::{Sink, TickRate, Ticks};

use super::tree::{StoredReading, Tree};

/// A reading of a thread's CPU clock.
#[derive(Clone, Copy, Default)]
pub struct CpuReading {
    /// When the clock was read.
    pub at: Ticks,
    /// How long the thread had run by then.
    pub cpu_ns: u64,
    /// Whether the thread is taken to have gone on running afterwards.
    pub is_running: bool,
    /// Whether `cpu_ns` may be some milliseconds old, as it is in `/proc` for a thread that runs.
    pub may_lag: bool,
}

impl StoredReading {
    pub fn get(&self) -> CpuReading {
        CpuReading::exact(Ticks(self.at.get()), self.cpu_ns.get())
    }

    pub fn set(&self, reading: CpuReading) {
        self.at.set(reading.at.0);
        self.cpu_ns.set(reading.cpu_ns);
    }
}

impl CpuReading {
    /// A reading that the kernel has made by request.
    pub(crate) fn exact(at: Ticks, cpu_ns: u64) -> Self {
        Self { at, cpu_ns, is_running: true, may_lag: false }
    }

    /// How long the thread was off its processor between an `earlier` reading and this one.
    pub(crate) fn waited_since(self, earlier: Self, rate: TickRate) -> Ticks {
        self.at.since(earlier.at).since(rate.ticks(self.cpu_ns.saturating_sub(earlier.cpu_ns)))
    }
}

/// The moment of a capture.
#[derive(Clone, Copy)]
pub enum Moment {
    /// The thread still ran at this time, and this is the latest reading of its clock, if there is any.
    Running(Ticks, Option<CpuReading>),
    /// The thread had ended by this time.
    Ended(Ticks),
}

impl Tree<'_> {
    /// The reading that was taken as the recording stopped, if it has stopped.
    pub fn last_reading(self) -> Option<CpuReading> {
        Some(self.head.last_reading.get()).filter(|reading| reading.at != Ticks(0))
    }

    /// Whether a block of the tree would say more than that the thread has gone on waiting, since this was
    /// last asked. `reading` is the latest of the thread's clock.
    pub fn take_news(self, reading: Option<CpuReading>) -> bool {
        let position = self.position();
        // Samples are all that says which counted call a thread is waiting in.
        let is_counted = position.innermost != position.owner;
        let samples = if is_counted { self.head.last_sample.count.get() } else { 0 };
        let cpu_ns = reading.map_or(0, |reading| reading.cpu_ns);
        let state = self.progress().wrapping_add(cpu_ns).wrapping_add(samples);
        self.head.written_state.0.swap(state, Relaxed) != state
    }

    /// The totals of the whole thread, up to its last event.
    pub fn summary(self) -> TreeSummary {
        TreeSummary {
            calibration: self.calibration(),
            slow_paths: Ticks(self.head.slow_paths.get()),
            unplaced_waits: Ticks(self.head.unplaced_waits.get()),
            sample_count: self.head.last_sample.count.get(),
            ..TreeSummary::default()
        }
    }

    /// How long the thread has been off its processor since its own last reading, up to `now`.
    fn waited_until(self, now: Ticks, reading: Option<CpuReading>) -> Ticks {
        let (own, last_event) = (self.head.own_reading.get(), self.last_event());
        let reading = reading.filter(|reading| reading.at >= last_event);
        let Some((reading, rate)) = reading.zip(TickRate::from_bits(self.head.rate.get())) else {
            return Ticks(0);
        };
        let afterwards = if reading.is_running { Ticks(0) } else { now.since(reading.at) };
        // A reading that comes after `now` may have waits that do too.
        let waited = reading.waited_since(own, rate).since(reading.at.since(now));
        Ticks(waited.0.saturating_add(afterwards.0))
    }

    /// Appends the tree as a block of the thread `source`.
    pub fn write(self, out: &mut impl Sink, source: Source, moment: Moment) {
        if self.len() == 0 {
            return;
        }
        let mut summary = self.summary();
        let header = match moment {
            Moment::Ended(time) => Header::new(Kind::Contexts, source, OF_ENDED_THREAD, time),
            Moment::Running(now, reading) => {
                summary.owner = self.number_of(self.position().owner) as u32;
                let (open, waited) =
                    (now.since(self.last_event()), self.waited_until(now, reading));
                (summary.open, summary.open_waited) = (open, waited.min(open));
                if reading.is_some_and(|reading| !reading.may_lag) {
                    summary.unplaced_waits.0 += waited.since(open).0;
                }
                Header::new(Kind::Contexts, source, 0, now)
            }
        };
        header.write(out, |out| {
            summary.encode(out);
            self.contexts().for_each(|context| context.encode(out));
        });
    }
}
