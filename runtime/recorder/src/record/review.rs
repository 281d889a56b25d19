//! Chooses, for each calling context, whether its next calls are timed or counted.
//!
//! A thread earns an *allowance* of timed calls as time passes. While it keeps within that, every call is
//! timed, so short runs are exact. Once it is in debt, contexts become counted, the shortest first. A counted
//! context still has a few calls timed now and then, and is timed again if it has cooled.

use core::ops::RangeInclusive;
use core::sync::atomic::Ordering::Relaxed;

use luge_format::Ticks;
use luge_format::record::ID_SHIFT;
use luge_sys::clock;

use super::recorder::Recorder;
use crate::callbacks::CALLBACKS;
use crate::thread::tree::Node;
use crate::timing::{self, Counting};

/// The time that pays for one timed call, so that those take about 1% of a thread's time.
const SHORT_CALL_NS: u64 = 2_500;
/// The same for a call that may be stored, so that those fill at most 0.8 MB a second.
const STORED_CALL_NS: u64 = 20_000;
/// The most time that a thread can save up. The first threads of a recording begin with that much.
const MOST_SAVED_NS: u64 = 250_000_000;
const THREADS_WITH_SAVINGS: u64 = 16;
/// A younger thread times every call, as a sampler may not have found it yet.
const LEAST_AGE_NS: u64 = 10_000_000;
/// The longest mean duration that becomes counted. It rises through this range with the thread's debt.
const COUNTED_BELOW_NS: RangeInclusive<u64> = 1_000..=1_000_000;
const DEBT_FOR_EACH_NS: u64 = 2_000;
/// A counted context is hot for as long as timing it would take one part in this many of the allowance.
const HOT_SHARE: u64 = 4;
/// A context whose calls are off the processor for this long, on average, is not counted.
const LONG_MEAN_WAIT_NS: u64 = 10_000;
/// A context inside a counted call is *rare* while its calls begin at least this far apart.
const RARE_GAP_NS: u64 = 200_000;
/// After this many calls, a rare context is timed only if its calls take that long on average.
const FIRST_RARE_CALLS: u64 = 8;
/// The time that pays for timing one call of a rare context, and how many such calls a thread can save up for.
const RARE_CALL_NS: u64 = 1_000_000;
const MOST_RARE_CALLS_SAVED: u64 = 256;

/// How many calls are timed before the first review, between later ones, and between runs of counted calls.
const FIRST_TIMED_CALLS: u32 = 64;
const TIMED_CALLS: u32 = 256;
const TIMED_CALLS_BETWEEN_RUNS: u32 = 32;
/// The same between reviews that can only find out that the budget wants the calls counted.
const TIMED_CALLS_FOR_BUDGET: u32 = 2048;
/// The same for a function that is never counted, which a change of the filter may alter.
const TIMED_CALLS_IF_NEVER_COUNTED: u32 = 1 << 16;
/// The length of a run of counted calls, which doubles from one to the next.
const COUNTED_CALLS: RangeInclusive<u32> = 2048..=65_536;
/// A context stays timed if two of its counted calls that are no further apart contain timed ones.
const CALLS_BETWEEN_INTERRUPTIONS: u32 = 64;

/// Has the next calls of `node` timed, and then reviewed.
fn time_next(node: &Node, calls: u32) {
    node.calls_to_time.store(calls, Relaxed);
    node.review_at.set(node.timed.get() + u64::from(calls));
    node.time_since_review.set(0);
}

/// Keeps the mean duration of the calls of `node` since its last review, if that is the least so far.
fn note_mean(node: &Node) {
    let calls = node.calls_to_time.load(Relaxed);
    // A review inside a counted call may come before all of those calls have been timed.
    if calls != 0 && node.timed.get() >= node.review_at.get() {
        let mean = u32::try_from(node.time_since_review.get() / u64::from(calls)).unwrap_or(0);
        let least = node.least_mean.load(Relaxed);
        if mean != 0 && (least == 0 || mean < least) {
            node.least_mean.store(mean, Relaxed);
        }
    }
}

impl Recorder<'_> {
    /// Gives a thread that joins `now` its first allowance.
    pub fn begin_allowance(self, now: Ticks) {
        let saved_ns = if self.number.get() <= THREADS_WITH_SAVINGS { MOST_SAVED_NS } else { 0 };
        let rate = self.session().settings.rate;
        self.paid_until.set(now.since(rate.ticks(saved_ns)).0);
        self.counts_from.set(now.0.saturating_add(rate.ticks(LEAST_AGE_NS).0));
    }

    /// Whether the call that begins in the context `node` is to be counted.
    #[inline(always)]
    pub fn is_to_count(self, node: &Node) -> bool {
        let is_due = self.counted.get() != 0 || node.timed.get() >= node.review_at.get();
        node.counted.get() < node.counted_until.get() || (is_due && self.review(node))
    }

    fn counting_of(self, node: &Node) -> Counting {
        let is_sampled = match self.session().settings.is_drained {
            true => self.shared_room().is_some(),
            false => self.session().has_sampler(),
        };
        // The context of all the functions that have no room for their own has key 0, and so is timed.
        match timing::of(node.key() >> ID_SHIFT) {
            Counting::Never => Counting::Never,
            _ if node.stays_timed.get() => Counting::Never,
            counting => {
                if is_sampled {
                    counting
                } else {
                    Counting::ForBudget
                }
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn review(self, node: &Node) -> bool {
        let (counting, now) = (self.counting_of(node), clock::now());
        self.meet_timer_if_due(now);
        if matches!(counting, Counting::WhenHot | Counting::Always) {
            self.ask_for_samples(now);
        }
        let is_inside_counted = self.counted.get() != 0;
        if is_inside_counted && counting == Counting::WhenHot && self.pays_for_rare_call(node, now)
        {
            return false;
        }
        let is_counted = match counting {
            Counting::Never | Counting::ForBudget => false,
            _ if is_inside_counted => true,
            _ if self.tends_to_wait(node) => false,
            Counting::Always => true,
            Counting::WhenHot => self.is_hot_and_short(node, now),
        };
        if is_counted {
            self.count_next(node, now);
            return true;
        }
        if is_inside_counted {
            self.note_interruption();
        }
        node.calls_to_count.store(0, Relaxed);
        match counting {
            Counting::Never => time_next(node, TIMED_CALLS_IF_NEVER_COUNTED),
            Counting::WhenHot if node.timed.get() == 0 => time_next(node, FIRST_TIMED_CALLS),
            Counting::WhenHot => time_next(node, TIMED_CALLS),
            _ => time_next(node, TIMED_CALLS_FOR_BUDGET),
        }
        false
    }

    /// Whether to time a call of `node` inside a counted one. A hot function's seldom taken path is where its
    /// slowest calls spend their time.
    fn pays_for_rare_call(self, node: &Node, now: Ticks) -> bool {
        let rate = self.session().settings.rate;
        let is_rare = node.counted.get() == 0
            && rate.ns(now.since(Ticks(node.reviewed_at.get()))) >= RARE_GAP_NS
            && (node.timed.get() < FIRST_RARE_CALLS || self.tends_to_be_long(node));
        let most_saved = rate.ticks(MOST_RARE_CALLS_SAVED * RARE_CALL_NS);
        let paid_until = Ticks(self.rare_paid_until.get()).max(now.since(most_saved));
        if !is_rare || paid_until > now {
            return false;
        }
        self.rare_paid_until.set(paid_until.0.saturating_add(rate.ticks(RARE_CALL_NS).0));
        node.reviewed_at.set(now.0);
        true
    }

    fn tends_to_be_long(self, node: &Node) -> bool {
        let mean = node.time_since_review.get() / node.timed.get().max(1);
        self.session().settings.rate.ns(Ticks(mean)) >= RARE_GAP_NS
    }

    /// Timing costs such calls nothing to speak of. And a sampler that shares the thread's processor finds the
    /// thread in them far too often.
    fn tends_to_wait(self, node: &Node) -> bool {
        let mean_wait = node.waited.get() / node.timed.get().max(1);
        self.session().settings.rate.ns(Ticks(mean_wait)) >= LONG_MEAN_WAIT_NS
    }

    /// Judges `node` by the calls since its last review. If it is to stay timed, pays for its next calls.
    fn is_hot_and_short(self, node: &Node, now: Ticks) -> bool {
        let (rate, timed) = (self.session().settings.rate, node.calls_to_time.load(Relaxed));
        let Some(mean) = node.time_since_review.get().checked_div(timed.into()) else {
            return false;
        };
        let may_be_stored = mean >= self.min_duration.get() / 4;
        let price_ns = if may_be_stored { STORED_CALL_NS } else { SHORT_CALL_NS };
        let counted = u64::from(node.calls_to_count.load(Relaxed));
        let since_review_ns = rate.ns(now.since(Ticks(node.reviewed_at.get())));
        if since_review_ns < counted * price_ns * HOT_SHARE {
            return true;
        }
        let most_debt = rate.ticks(*COUNTED_BELOW_NS.end() * DEBT_FOR_EACH_NS);
        let paid_until = Ticks(self.paid_until.get())
            .max(now.since(rate.ticks(MOST_SAVED_NS)))
            .min(Ticks(now.0.saturating_add(most_debt.0)));
        let debt_ns = rate.ns(paid_until.since(now));
        if debt_ns > 0
            && now.0 >= self.counts_from.get()
            && rate.ns(Ticks(mean)) < *COUNTED_BELOW_NS.start() + debt_ns / DEBT_FOR_EACH_NS
        {
            return true;
        }
        let price = rate.ticks(price_ns * u64::from(TIMED_CALLS));
        self.paid_until.set(paid_until.0.saturating_add(price.0));
        false
    }

    /// Has the next calls of `node` counted, and a few after those timed.
    fn count_next(self, node: &Node, now: Ticks) {
        let calls = (2 * node.calls_to_count.load(Relaxed))
            .clamp(*COUNTED_CALLS.start(), *COUNTED_CALLS.end());
        node.calls_to_count.store(calls, Relaxed);
        // The length varies, so that the timed calls do not fall into step with the program.
        let more = clock::noise() % u64::from(calls / 4);
        node.counted_until.set(node.counted.get() + u64::from(calls) + more);
        node.reviewed_at.set(now.0);
        note_mean(node);
        time_next(node, TIMED_CALLS_BETWEEN_RUNS);
    }

    /// Has the thread sampled from `now` on, unless it is already.
    fn ask_for_samples(self, now: Ticks) {
        if self.tree_head.last_sample.at.get() == 0 {
            self.tree_head.last_sample.at.set(now.0);
            CALLBACKS.get().inspect(|callbacks| (callbacks.on_samples_wanted)(self.session()));
        }
    }

    /// Notes that a timed call is about to begin inside the open counted calls.
    pub fn note_interruption(self) {
        self.counted_contexts(&mut |offset| {
            let node = self.tree().node(offset);
            let counted = (node.counted.get() as u32).wrapping_add(1);
            let earlier = node.counted_when_interrupted.load(Relaxed);
            node.counted_when_interrupted.store(counted, Relaxed);
            if earlier != 0 && counted.wrapping_sub(earlier) <= CALLS_BETWEEN_INTERRUPTIONS {
                node.stays_timed.set(true);
                node.counted_until.set(0);
            }
        });
    }
}
