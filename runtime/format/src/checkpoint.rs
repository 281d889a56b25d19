//! A thread's running totals, and the open calls that its events do not show yet.

use crate::Ticks;
#[cfg(feature = "std")]
use crate::wire::Cursor;
use crate::wire::Sink;

/// Totals for one id since the recording began.
///
/// An async function takes three ids. The first counts its polls. The second, [`ENDED`], counts
/// futures that ended, with their time from first poll in `total`. The third, [`FATES`], counts
/// futures begun in `short` and futures cancelled in `long`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Finished calls under the minimum duration.
    pub short: u64,
    /// The other finished calls.
    pub long: u64,
    /// Time in the function, counted once however deep it recursed.
    pub total: Ticks,
    /// Time in the function and not in a traced callee.
    pub own: Ticks,
}

/// From an async function's id to that of its ended futures.
pub const ENDED: u32 = 1;
/// From an async function's id to that of its begun and cancelled futures.
pub const FATES: u32 = 2;

impl core::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.short = self.short.saturating_add(other.short);
        self.long = self.long.saturating_add(other.long);
        self.total.0 = self.total.0.saturating_add(other.total.0);
        self.own.0 = self.own.0.saturating_add(other.own.0);
    }
}

/// Something that went wrong on a thread, and is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// Events thrown away because the buffer was full. Their calls were still counted.
    Dropped,
    /// Events that interrupted the recorder itself, from a signal handler.
    Reentered,
    /// Events beyond the deepest nesting that is followed.
    TooDeep,
    /// Exits whose entry was not seen.
    UnmatchedExit,
    /// Times that the clock ran backwards, or jumped ahead.
    ClockStep,
    /// Values that there was no room for.
    LostValue,
    /// Calls that were left without passing their exit.
    Abandoned,
    /// Ticks spent waiting for room in the buffer.
    WaitedTicks,
    /// Calls that unwinding or a `longjmp` left, whose end is guessed.
    Guessed,
    /// One if its switches were asked for, and the kernel refused.
    NoSwitches,
    /// Events left out because the stream had reached its size limit. Their calls were still counted.
    LeftOut,
}

/// A count for each [`Mishap`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mishaps(pub [u64; Self::KINDS]);

impl Mishaps {
    /// How many kinds there are.
    pub const KINDS: usize = Mishap::LeftOut as usize + 1;

    /// The count of one kind.
    pub fn of(&self, mishap: Mishap) -> u64 {
        self.0[mishap as usize]
    }

    /// The entries and exits that should be in the trace and are not.
    pub fn lost_events(&self) -> u64 {
        [Mishap::Dropped, Mishap::Reentered, Mishap::TooDeep, Mishap::LeftOut]
            .into_iter()
            .fold(0, |sum, mishap| sum.saturating_add(self.of(mishap)))
    }
}

impl core::ops::AddAssign for Mishaps {
    fn add_assign(&mut self, other: Self) {
        for (sum, count) in self.0.iter_mut().zip(other.0) {
            *sum = sum.saturating_add(count);
        }
    }
}

/// A decoded checkpoint block.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    /// Whether the thread had ended.
    pub exited: bool,
    /// What went wrong so far.
    pub mishaps: Mishaps,
    /// The ids that have any counts.
    #[cfg(feature = "std")]
    pub counts: Vec<(u32, Counts)>,
    /// [Records](crate::record) that continue the last event block: entries not yet written.
    #[cfg(feature = "std")]
    pub tail: Vec<u8>,
}

impl Checkpoint {
    /// Appends a payload up to its tail, which the caller appends next.
    pub fn encode_head(
        out: &mut impl Sink,
        exited: bool,
        mishaps: Mishaps,
        counts: impl Iterator<Item = (u32, Counts)>,
    ) {
        out.put_number(exited.into());
        out.put_number(Mishaps::KINDS as u64);
        mishaps.0.into_iter().for_each(|count| out.put_number(count));
        for (id, counts) in counts.filter(|(_, counts)| *counts != Counts::default()) {
            let Counts { short, long, total, own } = counts;
            for number in [u64::from(id) + 1, short, long, total.0, own.0] {
                out.put_number(number);
            }
        }
        out.put_number(0);
    }

    /// Reads a payload.
    #[cfg(feature = "std")]
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let mut from = Cursor(payload);
        let mut checkpoint = Self { exited: from.flag()?, ..Self::default() };
        for (known, count) in checkpoint.mishaps.0.iter_mut().zip(from.list(Cursor::number)?) {
            *known = count;
        }
        while let Some(id) = from.small::<u32>()?.checked_sub(1) {
            let (short, long) = (from.number()?, from.number()?);
            let (total, own) = (Ticks(from.number()?), Ticks(from.number()?));
            checkpoint.counts.push((id, Counts { short, long, total, own }));
        }
        checkpoint.tail = from.0.to_vec();
        Some(checkpoint)
    }
}
