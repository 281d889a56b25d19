//! What a thread keeps for each key of an aggregate. Integers are summed exactly, so that the result
//! does not depend on how they were spread over threads.

use std::cmp::Ordering;

use luge_format::Cursor;

use crate::value::{Fault, Kind, Value};

pub const MAX_STEPS: u64 = 1000;
/// A bucket of [`Aggregator::Percentile`] is told by this many leading bits.
pub(crate) const FINE_BITS: u32 = 7;

/// An aggregating function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregator {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    Stddev,
    Quantize,
    /// A histogram whose buckets lie within a hundredth of their middles.
    Percentile,
    Lquantize {
        low: i64,
        step: u64,
        steps: u64,
    },
}

/// Where each part of the state of a sum, an average or a deviation lies.
pub mod word {
    pub const INTEGERS: usize = 0;
    /// The sum of the integers, in two words.
    pub const SUM: usize = 1;
    pub const REALS: usize = 3;
    pub const REAL_SUM: usize = 4;
    /// The sum of the integers' squares, in three words.
    pub const SQUARES: usize = 5;
    /// The sum of the floats' squared distances from their mean.
    pub const REAL_SPREAD: usize = 8;
}

/// Adds an integer to the state of a sum, an average or a deviation.
#[inline(always)]
pub(crate) fn add_to_sum(state: &mut [u64], number: i128) {
    if let [count, low, high, ..] = state {
        let sum = (i128::from(*high) << 64 | i128::from(*low)).wrapping_add(number);
        (*count, *low, *high) = (*count + 1, sum as u64, (sum >> 64) as u64);
    }
}

impl Aggregator {
    const PLAIN: [Self; 8] = [
        Self::Count,
        Self::Sum,
        Self::Avg,
        Self::Min,
        Self::Max,
        Self::Stddev,
        Self::Quantize,
        Self::Percentile,
    ];

    pub(crate) fn numbers(self) -> [u64; 4] {
        let number = Self::PLAIN.iter().take_while(|&&it| it != self).count() as u64;
        match self {
            Self::Lquantize { low, step, steps } => [number, low.cast_unsigned(), step, steps],
            _ => [number, 0, 0, 0],
        }
    }

    pub(crate) fn decode(from: &mut Cursor) -> Option<Self> {
        let numbers @ [number, low, step, steps] =
            [from.number()?, from.number()?, from.number()?, from.number()?];
        let linear = Self::Lquantize { low: low.cast_signed(), step, steps };
        Some(*Self::PLAIN.get(number as usize).unwrap_or(&linear))
            .filter(|it| it.numbers() == numbers)
    }

    #[inline]
    pub(crate) fn state_words(self) -> usize {
        match self {
            Self::Min | Self::Max => 3,
            Self::Sum | Self::Avg => word::SQUARES,
            Self::Stddev => word::REAL_SPREAD + 1,
            _ => 1,
        }
    }

    #[inline]
    pub(crate) fn has_buckets(self) -> bool {
        matches!(self, Self::Quantize | Self::Percentile | Self::Lquantize { .. })
    }

    /// A histogram is a count, with the bucket as one more key. Greater values have no lesser bucket.
    #[inline(always)]
    pub(crate) fn bucket(self, value: Value) -> Result<i64, Fault> {
        let number = value.floor()?;
        let size = number.unsigned_abs() as u64;
        let bits = u64::BITS - size.leading_zeros();
        let bucket = match self {
            Self::Lquantize { low, step, steps } => {
                let above = (number - i128::from(low)).checked_div_euclid(step.into()).unwrap_or(0);
                return Ok(above.clamp(-1, steps.into()) as i64);
            }
            Self::Percentile => {
                let dropped = bits.saturating_sub(FINE_BITS);
                i64::from(dropped << FINE_BITS) + (size >> dropped).cast_signed()
            }
            _ => bits.into(),
        };
        Ok(if number < 0 { -bucket } else { bucket })
    }

    /// Adds `value`, which is a number, to a `state` that began as zeros.
    pub(crate) fn add(self, state: &mut [u64], value: Value) {
        match (state, value.integer()) {
            ([count, kind, bits], _) => {
                let known = Kind::from_number(*kind as u8).map(|kind| Value { kind, bits: *bits });
                if known.is_none_or(|known| *count == 0 || self.prefers(value, known)) {
                    (*count, *kind, *bits) = (1, value.kind as u64, value.bits);
                }
            }
            (state @ [_, _, _, _, _, ..], Some(number)) => {
                add_to_sum(state, number);
                if let [low, middle, high, _] = &mut state[word::SQUARES..] {
                    let (sum, carry) = (u128::from(*middle) << 64 | u128::from(*low))
                        .overflowing_add(number.unsigned_abs().pow(2));
                    (*low, *middle, *high) =
                        (sum as u64, (sum >> 64) as u64, *high + u64::from(carry));
                }
            }
            ([_, _, _, count, sum, rest @ ..], None) => {
                let (real, before) = (f64::from_bits(value.bits), f64::from_bits(*sum));
                if let ([.., spread], n @ 1..) = (rest, *count) {
                    let distance = real - before / n as f64;
                    *spread = (f64::from_bits(*spread)
                        + distance * distance * (n as f64 / (n + 1) as f64))
                        .to_bits();
                }
                (*count, *sum) = (*count + 1, (before + real).to_bits());
            }
            _ => {}
        }
    }

    /// Whether `new` is to replace a `known` least or greatest. NaN always does.
    pub(crate) fn prefers(self, new: Value, known: Value) -> bool {
        let wanted = if self == Self::Min { Ordering::Less } else { Ordering::Greater };
        new.compare(known) == Ok(Some(wanted)) || new.real().is_ok_and(f64::is_nan)
    }
}
