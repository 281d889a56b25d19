//! Says which functions' calls may be counted, and samples the threads of a process that nobody drains.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use luge_format::function::Origin;
use luge_recorder::plan;
use luge_recorder::session::Session;
use luge_recorder::thread::registry;
use luge_recorder::thread::sampling::{Pace, SHORTEST_INTERVAL};
use luge_recorder::timing::{self, Counting};
use luge_sys::clock;
use luge_sys::wait::Wakeup;

use super::feature;
use crate::sites::functions::Functions;

/// Whether some thread of the recording has asked for samples.
static IS_NEEDED: AtomicBool = AtomicBool::new(false);
/// The mean time between samples that the budget allows; zero if there is no budget.
static INTERVAL_NS: AtomicU64 = AtomicU64::new(0);

/// Says when the calls of each of the `functions` are counted: never, unless the recording `may_count`. A
/// function that the budget has counted stays so, unless it is to have `another_chance`.
///
/// Returns whether any function's calls may come to be counted without the budget's doing.
pub fn choose_counting(functions: &Functions, may_count: bool, another_chance: bool) -> bool {
    let mut is_any_automatic = false;
    for (id, function) in functions.traced() {
        let needs_times = function.is_async
            || function.has_values()
            || feature::all().any(|feature| feature.is_precious(id));
        let counting = match function.origin {
            _ if !may_count || needs_times => Counting::Never,
            _ if timing::of(id) == Counting::Always && !another_chance => Counting::Always,
            Origin::Compiler => Counting::WhenHot,
            Origin::Attribute => Counting::ForBudget,
            Origin::Import => Counting::Never,
        };
        timing::set(id, counting);
        is_any_automatic |= counting == Counting::WhenHot;
    }
    is_any_automatic
}

/// Says whether samples are needed from now on.
pub fn set_needed(is_needed: bool) {
    IS_NEEDED.store(is_needed, Relaxed);
}

/// Has samples taken no more often than this.
#[cfg_attr(not(feature = "budget"), expect(dead_code))]
pub fn set_least_interval(interval: Duration) {
    INTERVAL_NS.store(luge_format::saturating_ns(interval), Relaxed);
}

pub struct Sampler {
    pace: Pace,
    due: Instant,
}

impl Sampler {
    pub fn new() -> Self {
        Self { pace: Pace::default(), due: Instant::now() }
    }

    /// Waits like [`Wakeup::wait`], and samples the threads of `session` meanwhile if that is needed.
    pub fn wait(&mut self, session: &Session, wakeup: &Wakeup, wakes: u32, timeout: Duration) {
        if !IS_NEEDED.load(Relaxed) {
            return wakeup.wait(wakes, timeout);
        }
        let (end, cpu_before_ns) = (Instant::now() + timeout, clock::thread_cpu_ns());
        loop {
            wakeup.wait(wakes, self.due.min(end).saturating_duration_since(Instant::now()));
            let now = Instant::now();
            if now >= self.due {
                self.sample(session, now);
            }
            if now >= end || wakeup.count() != wakes {
                break;
            }
        }
        let spent_ns = clock::thread_cpu_ns().saturating_sub(cpu_before_ns);
        session.ledger.weighing_ns.fetch_add(spent_ns, Relaxed);
    }

    fn sample(&mut self, session: &Session, began: Instant) {
        let mut was_busy = false;
        registry::visit_within(Duration::ZERO, &mut |thread| {
            was_busy |= thread.is_in(session) && thread.tree().sample(&plan::is_recorded);
        });
        let shortest = SHORTEST_INTERVAL.max(Duration::from_nanos(INTERVAL_NS.load(Relaxed)));
        self.due = began + self.pace.next_wait(shortest, began.elapsed(), was_busy);
    }
}
