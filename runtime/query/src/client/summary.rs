//! The states of all threads for one key, merged, and what they come to.

use std::collections::BTreeMap;

use num_bigint::BigInt;
use num_traits::ToPrimitive;

use crate::aggregate::{Aggregator, FINE_BITS, word};
use crate::value::{Kind, Value};

#[derive(Clone, Debug, PartialEq)]
pub enum Summary {
    Integer(i128),
    Real(f64),
    /// The buckets that are not empty, in order.
    Buckets(Vec<Bucket>),
}

/// How many values were from `least` to `greatest`, once rounded down. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bucket {
    pub least: Option<i128>,
    pub greatest: Option<i128>,
    pub count: u64,
}

impl Summary {
    /// What rows are sorted by: a float, and then an exact integer for those that floats cannot tell apart.
    pub fn weight(&self) -> (f64, i128) {
        match self {
            Self::Integer(number) => (*number as f64, *number),
            Self::Real(number) => (*number, 0),
            Self::Buckets(buckets) => (buckets.iter().map(|it| it.count as f64).sum(), 0),
        }
    }
}

/// What the variance of some numbers follows from.
#[derive(Clone, Copy, Debug, Default)]
struct Spread {
    count: f64,
    mean: f64,
    /// The sum of the numbers' squared distances from their mean.
    squares: f64,
}

impl Spread {
    fn merge(self, other: Self) -> Self {
        if self.count == 0.0 || other.count == 0.0 {
            return if self.count == 0.0 { other } else { self };
        }
        let (count, distance) = (self.count + other.count, other.mean - self.mean);
        let between = distance * distance * (self.count * other.count / count);
        let mean = self.mean + distance * (other.count / count);
        Self { count, mean, squares: self.squares + other.squares + between }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Moments {
    integers: u64,
    sum: i128,
    squares: BigInt,
    real_sum: f64,
    reals: Spread,
}

#[derive(Clone, Debug)]
pub enum State {
    Count(u64),
    Extreme(Option<Value>),
    Moments(Box<Moments>),
    Buckets(BTreeMap<i64, u64>),
}

fn limits(function: Aggregator, bucket: i64) -> [Option<i128>; 2] {
    let size = bucket.unsigned_abs() as u32;
    let [least, greatest] = match function {
        Aggregator::Lquantize { low, step, steps } => {
            let start = |bucket: i64| {
                i128::from(low).saturating_add(i128::from(bucket).saturating_mul(step.into()))
            };
            return [
                (bucket >= 0).then(|| start(bucket)),
                (bucket < steps.cast_signed()).then(|| start(bucket + 1) - 1),
            ];
        }
        Aggregator::Percentile => {
            let (leading, dropped) =
                (i128::from(size % (1 << FINE_BITS)), (size >> FINE_BITS).min(64));
            [leading << dropped, ((leading + 1) << dropped) - 1]
        }
        _ => [1 << size.min(64) >> 1, (1 << size.min(64)) - 1],
    };
    if bucket < 0 { [-greatest, -least] } else { [least, greatest] }.map(Some)
}

impl State {
    pub fn new(function: Aggregator) -> Self {
        match function {
            Aggregator::Count => Self::Count(0),
            Aggregator::Min | Aggregator::Max => Self::Extreme(None),
            _ if function.has_buckets() => Self::Buckets(BTreeMap::new()),
            _ => Self::Moments(Box::default()),
        }
    }

    /// Merges `words`, which are one thread's state for `function`.
    pub fn add(&mut self, function: Aggregator, bucket: i64, words: &[u64]) {
        let at = |place: usize| words.get(place).copied().unwrap_or(0);
        let count = |count: &mut u64| *count = count.saturating_add(at(0));
        match self {
            Self::Count(all) => count(all),
            Self::Buckets(all) => count(all.entry(bucket).or_default()),
            Self::Extreme(known) => {
                let new = Kind::from_number(at(1) as u8).map(|kind| Value { kind, bits: at(2) });
                *known = new
                    .filter(|&new| known.is_none_or(|known| function.prefers(new, known)))
                    .or(*known);
            }
            Self::Moments(all) => {
                all.integers = all.integers.saturating_add(at(word::INTEGERS));
                all.sum = all.sum.saturating_add(
                    i128::from(at(word::SUM + 1)) << 64 | i128::from(at(word::SUM)),
                );
                all.squares +=
                    (0..3).rev().fold(BigInt::ZERO, |sum, it| (sum << 64) + at(word::SQUARES + it));
                let (reals, sum) = (at(word::REALS) as f64, f64::from_bits(at(word::REAL_SUM)));
                let squares = f64::from_bits(at(word::REAL_SPREAD));
                all.reals = all.reals.merge(Spread { count: reals, mean: sum / reals, squares });
                all.real_sum += sum;
            }
        }
    }

    pub fn summary(&self, function: Aggregator, percent: f64) -> Summary {
        match self {
            Self::Count(count) => Summary::Integer((*count).into()),
            Self::Extreme(value) => match value.and_then(Value::integer) {
                Some(number) => Summary::Integer(number),
                None => Summary::Real(value.and_then(|it| it.real().ok()).unwrap_or(f64::NAN)),
            },
            Self::Moments(all) => all.summary(function),
            Self::Buckets(all) if function == Aggregator::Percentile => {
                let total: f64 = all.values().map(|&it| it as f64).sum();
                let mut left = (total * percent / 100.0).ceil().max(1.0);
                let mut found = 0;
                for (&bucket, &count) in all {
                    left -= count as f64;
                    if left <= 0.0 {
                        found = bucket;
                        break;
                    }
                }
                let [least, greatest] = limits(function, found).map(Option::unwrap_or_default);
                Summary::Integer((least + greatest) / 2)
            }
            Self::Buckets(all) => {
                let bucket = |(&bucket, &count)| {
                    let [least, greatest] = limits(function, bucket);
                    Bucket { least, greatest, count }
                };
                Summary::Buckets(all.iter().map(bucket).collect())
            }
        }
    }
}

impl Moments {
    fn summary(&self, function: Aggregator) -> Summary {
        let (integers, sum) = (self.integers as f64, self.sum as f64 + self.real_sum);
        Summary::Real(match function {
            Aggregator::Sum if self.reals.count == 0.0 => return Summary::Integer(self.sum),
            Aggregator::Sum => sum,
            Aggregator::Avg => sum / (integers + self.reals.count),
            _ => {
                let spread = (&self.squares * self.integers - BigInt::from(self.sum).pow(2))
                    .to_f64()
                    .unwrap_or(f64::NAN);
                let mean = self.sum as f64 / integers;
                let all =
                    Spread { count: integers, mean, squares: spread / integers }.merge(self.reals);
                (all.squares / all.count).sqrt()
            }
        })
    }
}
