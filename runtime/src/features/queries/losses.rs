//! Counts the events that no probe saw, for just the queries that wanted them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use luge_query::protocol::Loss;
use luge_recorder::query_queue::{self, LossCounts};

use super::armed::ArmedQuery;

/// The counts of one cause. The trampolines add to two of them too.
fn counts(cause: Loss) -> &'static LossCounts {
    static OTHERS: [LossCounts; Loss::ALL.len()] = [const { [const { AtomicU64::new(0) }; _] }; _];
    match cause {
        Loss::Reentered => &query_queue::losses().by_reentry,
        Loss::NoMemory => &query_queue::losses().without_memory,
        _ => &OTHERS[cause as usize],
    }
}

/// Counts so many events as lost to that set of `queries`.
#[cold]
#[inline(never)]
pub fn add(cause: Loss, queries: u8, count: u64) {
    counts(cause).get(usize::from(queries)).map(|lost| lost.fetch_add(count, Relaxed));
}

/// The losses of one query.
pub struct Losses {
    place: usize,
    has_imports: bool,
    /// For each cause, the count that has been reported or was there before the query.
    seen: [u64; Loss::ALL.len()],
}

impl Losses {
    /// The losses of `query` from now on.
    pub fn new(query: &ArmedQuery) -> Self {
        let has_imports = !query.imports.is_empty();
        let mut losses = Self { place: query.id.place, has_imports, seen: [0; Loss::ALL.len()] };
        for &cause in Loss::ALL {
            losses.take(cause);
        }
        losses
    }

    /// How many events have been lost by that `cause` since the last time.
    pub fn take(&mut self, cause: Loss) -> u64 {
        let is_of_imports = cause == Loss::NoImportRecord && self.has_imports;
        let mut total =
            if is_of_imports { query_queue::losses().of_imports.load(Relaxed) } else { 0 };
        for (set, count) in counts(cause).iter().enumerate() {
            if set >> self.place & 1 != 0 {
                total += count.load(Relaxed);
            }
        }
        total - std::mem::replace(&mut self.seen[cause as usize], total)
    }
}
