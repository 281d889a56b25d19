//! Time as the processor counts it, and the way back to nanoseconds.

#[cfg(feature = "std")]
use crate::wire::Cursor;
use crate::wire::Sink;

/// A reading of the time-stamp counter, or the distance between two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticks(pub u64);

impl Ticks {
    /// The time from `earlier` to `self`; zero if the clock stepped back.
    pub fn since(self, earlier: Ticks) -> Ticks {
        Ticks(self.0.saturating_sub(earlier.0))
    }
}

/// `duration` in nanoseconds; the most that there can be if it is over some 584 years.
pub fn saturating_ns(duration: core::time::Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// One moment on three clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Anchor {
    /// The time-stamp counter.
    pub ticks: Ticks,
    /// `CLOCK_MONOTONIC`.
    pub monotonic_ns: u64,
    /// Since the Unix epoch.
    pub wall_ns: u64,
}

impl Anchor {
    pub(crate) fn encode(&self, out: &mut impl Sink) {
        for number in [self.ticks.0, self.monotonic_ns, self.wall_ns] {
            out.put_number(number);
        }
    }

    #[cfg(feature = "std")]
    pub(crate) fn decode(from: &mut Cursor) -> Option<Self> {
        let ticks = Ticks(from.number()?);
        Some(Self { ticks, monotonic_ns: from.number()?, wall_ns: from.number()? })
    }
}

/// The length of a tick, in nanoseconds with 32 binary places.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TickRate(u64);

impl TickRate {
    /// The rate between two moments; `None` unless both clocks advanced.
    pub fn between(first: Anchor, last: Anchor) -> Option<Self> {
        let ns = u128::from(last.monotonic_ns.checked_sub(first.monotonic_ns)?);
        let rate = (ns << 32).checked_div(last.ticks.since(first.ticks).0.into())?;
        u64::try_from(rate).ok().filter(|&rate| rate != 0).map(Self)
    }

    /// The rate as it is stored, which is never zero.
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// The rate that was stored as `bits`.
    pub fn from_bits(bits: u64) -> Option<Self> {
        (bits != 0).then_some(Self(bits))
    }

    /// `ticks` to the nearest nanosecond.
    #[inline]
    pub fn ns(self, ticks: Ticks) -> u64 {
        // Up to some seconds, as nearly all are, it fits one word.
        if let Some(scaled @ ..0x8000_0000_0000_0000) = ticks.0.checked_mul(self.0) {
            return (scaled + (1 << 31)) >> 32;
        }
        let ns = (u128::from(ticks.0) * u128::from(self.0) + (1 << 31)) >> 32;
        u64::try_from(ns).unwrap_or(u64::MAX)
    }

    /// The fewest ticks that last `ns`.
    pub fn ticks(self, ns: u64) -> Ticks {
        let ticks = (u128::from(ns) << 32).div_ceil(self.0.into());
        Ticks(u64::try_from(ticks).unwrap_or(u64::MAX))
    }

    /// Whether the two differ by at most one part in a hundred.
    pub fn agrees_with(self, other: Self) -> bool {
        self.0.abs_diff(other.0) <= self.0 / 100
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(ticks: u64, monotonic_ns: u64) -> Anchor {
        Anchor { ticks: Ticks(ticks), monotonic_ns, wall_ns: 0 }
    }

    #[test]
    fn converts_both_ways() {
        let rate = TickRate::between(at(100, 50), at(4_100, 1_050)).unwrap();
        assert_eq!(rate.ns(Ticks(4_000_000_000 * 86_400)), 1_000_000_000 * 86_400);
        assert_eq!(rate.ticks(1_000), Ticks(4_000));
        assert_eq!(rate.ticks(u64::MAX), Ticks(u64::MAX));
    }

    #[test]
    fn a_clock_that_stands_or_steps_back_has_no_rate() {
        for last in [at(100, 60), at(90, 60), at(200, 50), at(200, 40)] {
            assert_eq!(TickRate::between(at(100, 50), last), None);
        }
    }
}
