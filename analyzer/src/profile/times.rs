//! A time by both clocks.

use luge_format::{TickRate, Ticks};

use crate::trace::Clock;

/// The time in some calls. It is in ticks within one process, and in nanoseconds in a sum of processes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Times {
    pub wall: u64,
    /// The part of `wall` that the thread was on a processor.
    pub cpu: u64,
    /// Luge's own cost, which has been taken out of both.
    pub overhead: u64,
    /// The variance that sampling gives the time. It is zero for a time that was measured.
    pub variance: f64,
}

impl Times {
    /// A measured time, of which the thread `waited` for a part.
    pub fn measured(wall: u64, waited: u64) -> Self {
        Self { wall, cpu: wall.saturating_sub(waited), ..Self::default() }
    }

    pub fn by(self, clock: Clock) -> u64 {
        match clock {
            Clock::Wall => self.wall,
            Clock::Cpu => self.cpu,
        }
    }

    /// The standard error of a time from samples.
    pub fn error(self) -> u64 {
        self.variance.sqrt() as u64
    }

    /// Moves up to `cost` from the time to the overhead. Returns how much of it there was no time for.
    pub fn remove_cost(&mut self, cost: u64) -> u64 {
        let removed = cost.min(self.cpu).min(self.wall);
        self.wall -= removed;
        self.cpu -= removed;
        self.overhead = self.overhead.saturating_add(removed);
        cost - removed
    }

    /// This time, without a `part` of it.
    pub fn without(self, part: Self) -> Self {
        Self {
            wall: self.wall.saturating_sub(part.wall),
            cpu: self.cpu.saturating_sub(part.cpu),
            overhead: self.overhead.saturating_sub(part.overhead),
            variance: (self.variance - part.variance).max(0.0),
        }
    }

    pub fn in_ns(self, rate: TickRate) -> Self {
        let [wall, cpu, overhead] =
            [self.wall, self.cpu, self.overhead].map(|it| rate.ns(Ticks(it)));
        // A variance is kept whole, so that its sums do not depend on their order.
        let variance = (rate.ns(Ticks(self.error())) as f64).powi(2);
        Self { wall, cpu, overhead, variance }
    }
}

impl std::ops::AddAssign for Times {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.wall = self.wall.saturating_add(other.wall);
        self.cpu = self.cpu.saturating_add(other.cpu);
        self.overhead = self.overhead.saturating_add(other.overhead);
        self.variance += other.variance;
    }
}
