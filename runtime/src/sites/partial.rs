//! Which functions the recording has traced for only a part of its time.
//!
//! The budget marks such functions without allocating or taking the catalog's lock, so this is a table by id.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use luge_format::Ticks;
use luge_format::function::Partial;

use luge_recorder::by_id;
use luge_recorder::ids::ById;

const WHOLE: u64 = 0;
/// The mark of a partial function that was never shed. Any greater mark is the time at which the budget first
/// shed the function.
const NEVER_SHED: u64 = 1;

static MARKS: ById<AtomicU64> = by_id!(AtomicU64::new(WHOLE));
static CHANGES: AtomicU64 = AtomicU64::new(0);

/// Marks `ids` as partial. Only the holder of `arming::Switching` calls this.
pub fn mark(ids: &[u32], shed_at: Option<Ticks>) {
    let (new, mut is_news) = (shed_at.map_or(NEVER_SHED, |time| time.0.max(NEVER_SHED + 1)), false);
    for &id in ids {
        let mark = MARKS.of(id);
        if mark.load(Relaxed) < new.min(NEVER_SHED + 1) {
            mark.store(new, Relaxed);
            is_news = true;
        }
    }
    CHANGES.fetch_add(is_news.into(), Release);
}

pub fn of(id: u32) -> Option<Partial> {
    match MARKS.of(id).load(Relaxed) {
        WHOLE => None,
        NEVER_SHED => Some(Partial { id, shed_at: None }),
        time => Some(Partial { id, shed_at: Some(Ticks(time)) }),
    }
}

/// How often marks have been added in this recording.
pub fn changes() -> u64 {
    CHANGES.load(Acquire)
}

/// Clears all marks, for a new recording.
pub fn forget() {
    if CHANGES.swap(0, Relaxed) != 0 {
        MARKS.used().iter().for_each(|mark| mark.store(WHOLE, Relaxed));
    }
}
