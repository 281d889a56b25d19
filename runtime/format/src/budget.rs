//! How much of a thread's time tracing may take.

/// A share of time, in millionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget(u32);

impl Budget {
    /// What a flight recorder or a live process has, unless it is given another.
    pub const DEFAULT: Self = Self(50_000);
    /// All of the time, so that nothing is shed.
    pub const UNLIMITED: Self = Self(1_000_000);
    /// Millionths in one percent.
    pub const PERCENT: u64 = 10_000;

    /// The error names the range.
    pub fn from_millionths(millionths: u64) -> Result<Self, String> {
        match millionths {
            100..=1_000_000 => Ok(Self(millionths as u32)),
            _ => Err("the budget is out of range; choose a percentage from 0.01 to 100".into()),
        }
    }

    /// The share of time, in millionths.
    pub fn millionths(self) -> u64 {
        self.0.into()
    }

    /// The budget's share of `whole`.
    pub fn of(self, whole: u64) -> u64 {
        whole.saturating_mul(self.millionths()) / Self::UNLIMITED.millionths()
    }
}
