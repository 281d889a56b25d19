//! Which functions the recording wants and cannot trace, and the search for uprobes that are set meanwhile.
//!
//! The writer thread marks such functions and writes their list, so this is a table by id, and only
//! [`warnings`] allocates.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::{Duration, Instant};

use luge_format::sites::Role;
use luge_format::skipped::{self, Obstacle, Skipped};

use luge_recorder::ids::{self, ById};
use luge_recorder::{by_id, plan};
use luge_sys::{clock, wait};

use super::arming;
use super::fork_gate::NoFork;
use super::functions::Functions;

/// A mark is zero or the number of an [`Obstacle`], with this bit if that was found midway.
const MIDWAY: u8 = 0x80;
/// How often to search, since the kernel tells nobody of a uprobe. A uprobe that comes and goes between two
/// searches is missed.
const SEARCH_INTERVAL: Duration = Duration::from_millis(100);
/// A search reads each traced sled. In a large program the interval grows to this many times the search's
/// cost.
const INTERVAL_PER_COST: u32 = 200;
/// How long a last search waits for a `fork` or another search.
const TIMEOUT: Duration = Duration::from_millis(100);

static MARKS: ById<AtomicU8> = by_id!(AtomicU8::new(0));
static MARKED: AtomicU64 = AtomicU64::new(0);

/// Notes that calls of a function are missing. Its first obstacle is the one that is kept.
pub fn mark(Skipped { id, obstacle, is_midway }: Skipped) {
    let mark = obstacle as u8 | if is_midway { MIDWAY } else { 0 };
    if MARKS.of(id).compare_exchange(0, mark, Relaxed, Relaxed).is_ok() {
        MARKED.fetch_add(1, Release);
    }
}

/// How many functions have been marked in this recording.
pub fn count() -> u64 {
    MARKED.load(Acquire)
}

fn of(id: u32) -> Option<Skipped> {
    let mark = MARKS.of(id).load(Relaxed);
    Some(Skipped {
        id,
        obstacle: Obstacle::from_number(mark & !MIDWAY)?,
        is_midway: mark & MIDWAY != 0,
    })
}

pub fn is_midway(id: u32) -> bool {
    of(id).is_some_and(|it| it.is_midway)
}

pub fn all() -> impl Iterator<Item = Skipped> {
    (0..ids::in_use() as u32).filter_map(of)
}

/// Clears all marks, for a new recording.
pub fn forget() {
    if MARKED.swap(0, Relaxed) != 0 {
        MARKS.used().iter().for_each(|mark| mark.store(0, Relaxed));
    }
}

/// The warnings about those of `functions` that were marked midway.
pub fn warnings(functions: &Functions) -> Vec<String> {
    let mut found = Vec::new();
    for (id, function) in functions.traced() {
        found.extend(of(id).filter(|it| it.is_midway).map(|it| (function, it.obstacle)));
    }
    skipped::warnings(&found, true, &|function| function.name())
}

/// Tells `found` the id of each function with a `wanted` sled that has stopped working. Returns `false` if it
/// could not look, as another thread is patching, searching or forking.
pub fn search(wanted: &dyn Fn(u32, Role) -> bool, found: &mut dyn FnMut(u32, Obstacle)) -> bool {
    // A forked child must not find the sites in use.
    let Some(_no_fork) = NoFork::try_now() else { return false };
    luge_patcher::find_obstacles(
        &|place, role| wanted(arming::id_at(place), role),
        &mut |place, obstacle| found(arming::id_at(place), obstacle),
    )
}

/// A [`search`] that marks the recorded functions.
pub fn search_recorded() -> bool {
    search(&|id, _| plan::is_recorded(id), &mut |id, obstacle| {
        mark(Skipped { id, obstacle, is_midway: true })
    })
}

/// Tries `search` until it could look, for a snapshot or a stop.
pub fn search_now(mut search: impl FnMut() -> bool) {
    wait::wait_until(TIMEOUT, &mut search);
}

/// Searches now and then, on a thread of luge's own.
pub struct SearchTimer {
    due: Instant,
}

impl SearchTimer {
    pub fn new() -> Self {
        Self { due: Instant::now() + SEARCH_INTERVAL }
    }

    /// Runs `search` if that is due. `search` returns whether it could look.
    pub fn run_if_due(&mut self, search: impl FnOnce() -> bool) {
        let began = Instant::now();
        if began < self.due {
            return;
        }
        let cpu_time = || Duration::from_nanos(clock::thread_cpu_ns());
        let cpu_time_before = cpu_time();
        if search() {
            let cost = cpu_time().saturating_sub(cpu_time_before);
            self.due = began + SEARCH_INTERVAL.max(cost * INTERVAL_PER_COST);
        }
    }
}
