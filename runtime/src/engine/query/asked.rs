//! One query, as its server has it: gathering the threads' results, and keeping the budget.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::{Duration, Instant};

use luge_query::protocol::{Gap, Report};

use super::child::{self, Link};
use super::cost::ServerBudget;
use super::reporter::Reporter;
use super::stopwatch::Stopwatch;
use super::thread::{self, Probed, Sweeps, TURN_PATIENCE};
use super::{IS_EXITING, LIVE, Live, Outbox, SERVED, SERVERS, libraries, plan};
use crate::engine::arch::cpu;
use crate::engine::os::{Courtesy, Pause};
use crate::engine::skipped::{self, SearchTimer};
use crate::engine::{arming, control};

/// How long a round waits for threads that are inside a probe. A later round gets what they hand over.
const ROUND_PATIENCE: Duration = Duration::from_micros(200);
/// The same before a tick, which is to see all that came before it.
const TICK_PATIENCE: Duration = Duration::from_millis(50);

pub struct Asked {
    reporter: Reporter,
    budget: ServerBudget,
    stopwatch: Stopwatch,
    sweeps: Sweeps,
    uprobe_search: SearchTimer,
    /// Whether sleds that have been shed are still patched.
    has_shed_sleds: bool,
    serving: Option<Serving>,
}

/// Keeps `exit` waiting.
pub struct Serving(());

impl Drop for Serving {
    fn drop(&mut self) {
        SERVERS.fetch_sub(1, SeqCst);
    }
}

impl Asked {
    pub(super) fn new(live: Arc<Live>) -> Option<Self> {
        let reporter = Reporter::new(live)?;
        SERVERS.fetch_add(1, SeqCst);
        SERVED.store(std::process::id(), SeqCst);
        Some(Self {
            reporter,
            budget: ServerBudget::new(),
            stopwatch: Stopwatch::default(),
            sweeps: Sweeps::new(),
            uprobe_search: SearchTimer::new(),
            has_shed_sleds: false,
            serving: Some(Serving(())),
        })
    }

    /// Runs `BEGIN`, and then lets the other probes fire.
    pub(super) fn begin(&mut self) {
        // Events from while the sleds were being switched are not for it.
        thread::with_each_turn(&mut |turn| turn.run_queue(None));
        self.reporter.outbox.signal(Report::Armed);
        self.reporter.begin();
        self.budget = ServerBudget::new();
        let live = &self.reporter.live;
        LIVE[live.place].store(Arc::as_ptr(live).cast_mut(), SeqCst);
    }

    /// Has forked children go on with this query, and report over `link`.
    pub fn follow_forks(&self, link: &'static dyn Link) {
        child::follow(&self.reporter.live, link);
    }

    pub fn outbox(&mut self) -> &mut Outbox {
        &mut self.reporter.outbox
    }

    pub fn is_over(&self) -> bool {
        self.reporter.live.has_exited() || IS_EXITING.load(SeqCst)
    }

    pub fn until_next_tick(&self) -> Duration {
        self.reporter.until_next_tick()
    }

    /// Takes the results that `thread` has handed over, if it has.
    fn take(&mut self, live: &Live, thread: &Probed) {
        // SAFETY: this is the query's server.
        unsafe {
            thread.take_handed_over(live, |side| {
                let mut mark = cpu::now();
                self.reporter.table(&mut side.table);
                side.costs.shared_ticks += self.stopwatch.lap(&mut mark, live.clock.rate).0;
                self.budget.add(live, thread.tid.load(Relaxed), &mut side.costs);
                side.has_rung = false;
            });
        }
    }

    /// Asks `thread` for its results, if it has any.
    fn request(&mut self, live: &Live, thread: &Probed) {
        let bit = 1 << live.place;
        if thread.requested.load(Acquire) & bit != 0 {
            return;
        }
        // What came too late for the last round must go first, as there are only two sides.
        self.take(live, thread);
        if thread.has_news.load(Relaxed) & bit != 0 || thread.has_waiting_events() {
            thread.requested.fetch_or(bit, Release);
        }
    }

    /// Takes the results that `thread` has been asked for. Returns `false` if it is inside a probe.
    fn receive(&mut self, live: &Live, thread: &Probed) -> bool {
        let is_requested = || thread.requested.load(Acquire) & 1 << live.place != 0;
        if is_requested()
            && let Some(mut turn) = thread.try_turn()
        {
            turn.run_queue(Some(&self.stopwatch));
        }
        let is_received = !is_requested();
        if is_received {
            self.take(live, thread);
        }
        is_received
    }

    /// Reports each thread's table. Returns whether it had them all within `patience`.
    fn collect(&mut self, patience: Duration) -> bool {
        let (live, sweeps) = (self.reporter.live.clone(), self.sweeps.is_due());
        let (mut courtesy, mut has_all) = (Courtesy::new(), true);
        thread::visit_all(&mut |thread| {
            let has_ended = sweeps && thread.has_ended();
            self.request(&live, thread);
            let is_received = self.receive(&live, thread);
            has_all &= is_received;
            courtesy.give_way();
            has_ended && is_received && thread.release(&live)
        });
        let (began, mut pause) = (Instant::now(), Pause::new());
        while !has_all && began.elapsed() < patience {
            pause.wait();
            has_all = true;
            thread::visit_all(&mut |thread| {
                has_all &= self.receive(&live, thread);
                false
            });
        }
        has_all
    }

    fn keep_to_budget(&mut self) {
        let too_hot = self.budget.too_hot(&self.reporter.live);
        if !too_hot.is_empty() {
            self.reporter.shed(&mut too_hot.into_iter());
            self.has_shed_sleds = true;
        }
        // If another thread is patching or forking, the next round tries again.
        self.has_shed_sleds = self.has_shed_sleds && !arming::disarm_unwanted();
    }

    /// Reports what the threads have gathered, sheds what is too hot, and fires the ticks that are due.
    pub fn round(&mut self) {
        let is_ticking = self.until_next_tick().is_zero();
        self.collect(if is_ticking { TICK_PATIENCE } else { ROUND_PATIENCE });
        self.keep_to_budget();
        self.uprobe_search.run_if_due(|| self.reporter.live.search_for_uprobes());
        child::report_unreachable(&mut self.reporter);
        self.reporter.end_round();
        if is_ticking {
            self.reporter.tick(&self.stopwatch);
        }
    }

    /// Reports the last results, and fires `END`.
    pub fn end(&mut self) {
        // The first has threads' waiting events fire, and the second takes what came meanwhile.
        let had_all = self.collect(TURN_PATIENCE);
        self.reporter.live.close();
        if !self.collect(if had_all { TURN_PATIENCE } else { TICK_PATIENCE }) {
            self.reporter.gap(Gap::StuckThread, "");
        }
        skipped::search_now(|| self.reporter.live.search_for_uprobes());
        libraries::note_unannounced(&self.reporter.live);
        child::report_unreachable(&mut self.reporter);
        self.reporter.end_round();
        self.reporter.end();
    }

    /// Undoes its patches, and returns the reports that still wait. `exit` waits until the second
    /// part of the result is dropped.
    pub fn detach(mut self) -> (Outbox, Option<Serving>) {
        (std::mem::take(self.outbox()), self.serving.take())
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        let live = &self.reporter.live;
        let mut queries = plan::QUERIES.lock();
        if queries[live.place].take_if(|it| Arc::ptr_eq(it, live)).is_none() {
            // It was refused before it had a place.
            return;
        }
        LIVE[live.place].store(ptr::null_mut(), SeqCst);
        plan::update(&queries);
        let is_last = queries.iter().all(Option::is_none);
        drop(queries);

        let (began, mut has_all) = (Instant::now(), true);
        thread::visit_all(&mut |thread| {
            // First, or it might go on to have more.
            let has_ended = thread.has_ended();
            let Some(mut turn) = thread.turn_within(TURN_PATIENCE.saturating_sub(began.elapsed()))
            else {
                has_all = false;
                return false;
            };
            let part = turn.remove_part(live);
            let is_spare = !turn.has_parts() && (is_last || !thread.has_waiting_events());
            drop(turn);
            drop(part);
            has_ended && is_spare
        });
        if !has_all {
            // A thread may yet resume inside it.
            std::mem::forget(live.clone());
        }
        if control::try_lock().is_none() {
            // It may be held for another client, and the sleds are not to wait for that.
            arming::disarm_unwanted();
        }
        if let Ok(mut control) = control::lock() {
            control.queries.retain(|it| !Arc::ptr_eq(it, live));
            let _ = control.patch_for_queries();
        }
    }
}
