//! A thread measures what its slow paths and its arguments cost, for the budget.
//!
//! Only some events are timed, and each stands for those since the last. The gaps vary, so that they
//! do not fall into step with the program.

use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use luge_format::Ticks;
use luge_format::record::ID_SHIFT;
use luge_sys::{OwnCode, clock, spare_stack};

use super::recorder::Recorder;
use crate::callbacks::CALLBACKS;
use crate::thread::mapping;
use crate::thread::state::Sampling;
use crate::thread::word::Word;

/// The cap on a sample. A slow path that takes longer was preempted, or waited for room as the user chose.
const LONGEST_SLOW_PATH_NS: u64 = 20_000;
const LONGEST_SETUP_NS: u64 = 50_000;
/// Slow paths are sampled about this often, or with the longest mean gap if that is more often.
const SLOW_PATH_INTERVAL_NS: u64 = 100_000;
const LONGEST_SLOW_PATH_GAP: u64 = 32;
/// Arguments are sampled about once in this much of the time that they take, or in the longest gap.
const EVALUATION_GAP_NS: u64 = 20_000;
const LONGEST_EVALUATION_GAP: u64 = 1024;

/// How a trampoline reached Rust. That takes time which Rust cannot measure itself.
#[derive(Clone, Copy)]
pub enum SlowPath {
    SavingEverything,
    CCall,
}

/// Begins a gap of about `mean` unsampled events, in the counters `left` and `skipped`. Returns how many
/// events the sample that ends the last gap stands for.
fn begin_gap(left: &Word, skipped: &Word, mean: u64) -> u64 {
    let gap = clock::noise() % (2 * mean).max(1);
    let events = skipped.get() + 1;
    left.set(gap);
    skipped.set(gap);
    events
}

impl Recorder<'_> {
    /// Does `work`, which is a slow path for the function of `key`.
    #[inline(always)]
    pub fn on_slow_path(self, path: SlowPath, key: u32, work: impl FnOnce()) {
        let left = self.sampling.slow_events_left.get();
        self.sampling.slow_events_left.set(left.wrapping_sub(1));
        let began = (left == 0).then(|| {
            self.sampling.preempted_ticks.set(0);
            clock::now()
        });
        work();
        if let Some(began) = began {
            self.charge_slow_path(path, key, began);
        }
    }

    #[cold]
    fn charge_slow_path(self, path: SlowPath, key: u32, began: Ticks) {
        let (session, now) = (self.session(), clock::now());
        let running = now.since(began).since(Ticks(self.sampling.preempted_ticks.get()));
        let inside = running.min(session.settings.rate.ticks(LONGEST_SLOW_PATH_NS));
        let outside = match path {
            SlowPath::SavingEverything => session.overheads.saving_everything,
            SlowPath::CCall => session.overheads.c_call,
        };
        let Sampling { slow_events_left, slow_events_skipped, slow_path_sampled_at, .. } =
            &self.sampling;
        let passed_ns = session.settings.rate.ns(now.since(Ticks(slow_path_sampled_at.get())));
        slow_path_sampled_at.set(now.0);
        let mean_gap = SLOW_PATH_INTERVAL_NS * (slow_events_skipped.get() + 1) / passed_ns.max(1);
        let mean_gap = mean_gap.min(LONGEST_SLOW_PATH_GAP);
        let events = begin_gap(slow_events_left, slow_events_skipped, mean_gap);
        // The budget counts a read of the clock for each event, and the sample took one more.
        let each = (inside.0 + outside.0).saturating_sub(2 * session.overheads.clock.0);
        session.ledger.add_slow_path(key >> ID_SHIFT, Ticks(each * events));
    }

    /// Notes that a reading of the CPU clock `took` that long. The kernel often preempts a thread as it returns from
    /// one, which costs the program nothing extra. So a reading counts only for as long as the one before took.
    pub fn note_reading(self, took: Ticks) {
        let Sampling { latest_reading_ticks, preempted_ticks, .. } = &self.sampling;
        let cost = took.0.min(latest_reading_ticks.get());
        latest_reading_ticks.set(took.0);
        preempted_ticks.add(took.0 - cost);
        if self.session().reads_cpu_clock() {
            self.session().ledger.reading_ticks.fetch_add(cost, Relaxed);
        }
    }

    /// If the fast path has timed the arguments of the innermost call, which is of `key`, charges for them.
    #[inline(always)]
    pub fn charge_evaluation(self, key: u32) {
        let passed_at = Ticks(self.sampling.arguments_passed_at.get());
        if passed_at != Ticks(0) {
            self.sampling.arguments_passed_at.set(0);
            self.charge_evaluation_until(key, passed_at);
        }
    }

    #[cold]
    fn charge_evaluation_until(self, key: u32, passed_at: Ticks) {
        let (session, top) = (self.session(), self.top.get());
        let since_entry = passed_at.since(Ticks(self.frame(top).start.get()));
        // The rest of the entry's fast path, and this sample's own read of the clock, lie in between.
        let evaluation = since_entry.since(Ticks(2 * session.overheads.clock.0));
        let mean_gap = EVALUATION_GAP_NS / session.settings.rate.ns(evaluation).max(1);
        let Sampling { arguments_left, arguments_skipped, .. } = &self.sampling;
        let mean_gap = mean_gap.min(LONGEST_EVALUATION_GAP);
        let calls = begin_gap(arguments_left, arguments_skipped, mean_gap);
        if self.key(top) == key {
            session.ledger.add_evaluation(key >> ID_SHIFT, evaluation, calls);
        }
    }

    /// Charges for joining the recording, which started at `began`.
    pub fn charge_setup(self, began: Ticks, is_newly_mapped: bool) {
        // Until the pool of spare states overflows, each new state is kept for later threads, and so is paid
        // for once.
        if is_newly_mapped && !mapping::have_spares_run_over() {
            return;
        }
        let session = self.session();
        let measured = clock::now().since(began).min(session.settings.rate.ticks(LONGEST_SETUP_NS));
        // The first mapping, its first page faults and the hook at the thread's exit are not in the measured
        // time.
        let factor = if is_newly_mapped { 3 } else { 2 };
        session.ledger.setup_ticks.fetch_add(measured.0 * factor, Relaxed);
    }

    /// Calls `Callbacks::on_deadline`, if that is due by `now`.
    #[inline(always)]
    pub fn meet_timer_if_due(self, now: Ticks) {
        if now.0 >= self.timer_due.get() {
            self.meet_timer();
        }
    }

    #[cold]
    #[inline(never)]
    fn meet_timer(self) {
        /// How long until the next try, if there is no memory for a stack.
        const RETRY: Duration = Duration::from_millis(80);
        let (_own, session, mut wait) = (OwnCode::enter(), self.session(), RETRY);
        if let Some(callbacks) = CALLBACKS.get() {
            spare_stack::run(&mut || wait = (callbacks.on_deadline)(session));
        }
        let wait = session.settings.rate.ticks(luge_format::saturating_ns(wait));
        self.timer_due.set(clock::now().0.saturating_add(wait.0));
        self.reset_deadline();
    }
}
