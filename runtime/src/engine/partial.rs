//! Which functions the recording has traced for only a part of its time.
//!
//! The budget marks them without allocating or taking the catalog's lock, so this is a table by id.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use luge_format::Ticks;
use luge_format::function::{MAX_IDS, Partial};

use super::thread::IDS_IN_USE;

const WHOLE: u64 = 0;
/// Any greater mark is the time at which the budget first shed the function.
const NEVER_SHED: u64 = 1;

static MARKS: [AtomicU64; MAX_IDS] = [const { AtomicU64::new(WHOLE) }; MAX_IDS];
static CHANGES: AtomicU64 = AtomicU64::new(0);

/// Only the holder of an [`arming::Turn`](super::arming::Turn) calls this.
pub fn mark(ids: &[u32], shed_at: Option<Ticks>) {
    let (new, mut is_news) = (shed_at.map_or(NEVER_SHED, |time| time.0.max(NEVER_SHED + 1)), false);
    for &id in ids {
        let mark = &MARKS[id as usize % MAX_IDS];
        if mark.load(Relaxed) < new.min(NEVER_SHED + 1) {
            mark.store(new, Relaxed);
            is_news = true;
        }
    }
    CHANGES.fetch_add(is_news.into(), Release);
}

pub fn of(id: u32) -> Option<Partial> {
    match MARKS[id as usize % MAX_IDS].load(Relaxed) {
        WHOLE => None,
        NEVER_SHED => Some(Partial { id, shed_at: None }),
        time => Some(Partial { id, shed_at: Some(Ticks(time)) }),
    }
}

/// How often marks have been added in this recording.
pub fn changes() -> u64 {
    CHANGES.load(Acquire)
}

/// For a new recording.
pub fn forget() {
    if CHANGES.swap(0, Relaxed) != 0 {
        MARKS.iter().take(IDS_IN_USE.load(Relaxed)).for_each(|mark| mark.store(WHOLE, Relaxed));
    }
}
