//! Counts the events that no probe saw, for just the queries that wanted them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use luge_query::protocol::Loss;

use super::{Live, MAX_QUERIES, thread};

/// How many sets of queries there are. A set has a bit for the place of each.
const SETS: usize = 1 << MAX_QUERIES;

/// For each cause, and each set of queries that wanted an event, how many were lost. The trampolines
/// add to it too.
pub static COUNTS: [[AtomicU64; SETS]; Loss::ALL.len()] =
    [const { [const { AtomicU64::new(0) }; SETS] }; Loss::ALL.len()];

/// Where in [`COUNTS`] the counts of that cause begin, in bytes.
pub const fn offset_of(cause: Loss) -> usize {
    cause as usize * SETS * size_of::<AtomicU64>()
}

#[cold]
#[inline(never)]
pub fn add(cause: Loss, queries: u8, count: u64) {
    COUNTS[cause as usize][usize::from(queries) % SETS].fetch_add(count, Relaxed);
}

/// The losses of one query.
pub struct Losses {
    place: usize,
    has_imports: bool,
    /// For each cause, the count that has been reported or was there before the query.
    seen: [u64; Loss::ALL.len()],
}

impl Losses {
    /// Those from now on.
    pub fn new(live: &Live) -> Self {
        let has_imports = !live.imports.is_empty();
        let mut losses = Self { place: live.place, has_imports, seen: [0; Loss::ALL.len()] };
        for &cause in Loss::ALL {
            losses.take(cause);
        }
        losses
    }

    /// How many there have been since the last time.
    pub fn take(&mut self, cause: Loss) -> u64 {
        let is_of_imports = cause == Loss::NoImportRecord && self.has_imports;
        let mut total = if is_of_imports { thread::LOST.load(Relaxed) } else { 0 };
        for (set, count) in COUNTS[cause as usize].iter().enumerate() {
            if set >> self.place & 1 != 0 {
                total += count.load(Relaxed);
            }
        }
        total - std::mem::replace(&mut self.seen[cause as usize], total)
    }
}
