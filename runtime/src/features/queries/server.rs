//! One query, as its server has it: gathering the threads' results, and keeping the budget.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use luge_format::Sink;
use luge_query::protocol::{Gap, Report};

use luge_sys::clock;
use luge_sys::wait::{self, CpuYielder};

use super::armed::{ArmedQuery, SERVERS_WAKEUP};
use super::cost::ServerBudget;
use super::family::Family;
use super::outbox::Outbox;
use super::reporter::Reporter;
use super::stopwatch::Stopwatch;
use super::thread::{self, QueryThread, Results, Sweeps, TURN_TIMEOUT};
use super::{child, libraries, plans};
use crate::recording::control;
use crate::sites::arming;
use crate::sites::skipped::{self, SearchTimer};

/// How long a round waits for threads that are inside a probe. A later round gets what they hand over.
const ROUND_TIMEOUT: Duration = Duration::from_micros(200);
/// How long a round waits for them before a tick, which is to see all that came before it.
const TICK_TIMEOUT: Duration = Duration::from_millis(50);
/// How long `exit` waits for the last results to be sent to a client that keeps reading.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// How many servers have yet to send their last results.
static SERVERS: AtomicU32 = AtomicU32::new(0);
/// The process of those servers. A child has their count, and no server.
static SERVED: AtomicU32 = AtomicU32::new(0);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Has each server end its query, and waits for that.
pub fn at_exit() {
    if SERVED.load(SeqCst) == std::process::id() {
        IS_EXITING.store(true, SeqCst);
        SERVERS_WAKEUP.wake();
        wait::wait_until(EXIT_TIMEOUT, &mut || SERVERS.load(SeqCst) == 0);
    }
}

pub struct Server {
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

impl Server {
    pub(super) fn new(query: Arc<ArmedQuery>) -> Option<Self> {
        let reporter = Reporter::new(query)?;
        // Queries are armed under the control lock, so no other server is being made.
        if SERVED.swap(std::process::id(), SeqCst) != std::process::id() {
            SERVERS.store(0, SeqCst);
        }
        SERVERS.fetch_add(1, SeqCst);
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
        let step_ns = self.reporter.query.clock.rate.ns(clock::step());
        self.reporter.outbox.report(Report::Armed, |out| out.put_number(step_ns));
        self.reporter.begin();
        self.budget = ServerBudget::new();
        thread::start_firing(&self.reporter.query);
    }

    /// Has forked children go on with this query, and report as its `family`.
    pub fn follow_forks(&self, family: Family) {
        child::follow(&self.reporter.query, family);
    }

    pub fn outbox(&mut self) -> &mut Outbox {
        &mut self.reporter.outbox
    }

    pub fn is_over(&self) -> bool {
        self.reporter.query.has_exited() || IS_EXITING.load(SeqCst)
    }

    pub fn until_next_tick(&self) -> Duration {
        self.reporter.until_next_tick()
    }

    /// Reports and empties the `results` that `thread` has handed over.
    fn take(&mut self, query: &ArmedQuery, thread: &QueryThread, results: &mut Results) {
        let mut mark = clock::now();
        self.reporter.table(&mut results.table);
        results.costs.shared_ticks += self.stopwatch.lap(&mut mark, query.clock.rate).0;
        self.budget.add(query, thread.tid.load(Relaxed), &mut results.costs);
        results.has_woken_server = false;
    }

    /// Asks `thread` for its results, if it has any, and takes those that came too late for the last round.
    fn request(&mut self, query: &ArmedQuery, thread: &QueryThread) {
        let take = |results: &mut Results| self.take(query, thread, results);
        thread.queries.request(query.id, thread.has_waiting_events(), take);
    }

    /// Takes the results that `thread` has been asked for. Returns `false` if the thread is inside a probe.
    fn receive(&mut self, query: &ArmedQuery, thread: &QueryThread) -> bool {
        if thread.queries.is_requested(query.id)
            && let Some(mut turn) = thread.try_turn()
        {
            turn.run_queue(Some(&self.stopwatch));
        }
        let is_received = !thread.queries.is_requested(query.id);
        if is_received {
            thread.queries.take_handed_over(query.id, |results| self.take(query, thread, results));
        }
        is_received
    }

    /// Reports each thread's table. Returns whether it had them all within `timeout`.
    fn collect(&mut self, timeout: Duration) -> bool {
        let query = self.reporter.query.clone();
        let (mut yielder, mut has_all) = (CpuYielder::start(), true);
        thread::visit_all(&mut |thread| {
            self.request(&query, thread);
            has_all &= self.receive(&query, thread);
            yielder.yield_if_due();
        });
        has_all = has_all
            || wait::wait_until(timeout, &mut || {
                let mut has_all = true;
                thread::visit_all(&mut |thread| has_all &= self.receive(&query, thread));
                has_all
            });
        if self.sweeps.is_due() {
            thread::free_ended(&|thread| thread.release(&query));
        }
        has_all
    }

    fn keep_to_budget(&mut self) {
        let too_hot = self.budget.too_hot(&self.reporter.query);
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
        self.collect(if is_ticking { TICK_TIMEOUT } else { ROUND_TIMEOUT });
        self.keep_to_budget();
        self.uprobe_search.run_if_due(|| self.reporter.query.search_for_uprobes());
        child::report_unreachable(&mut self.reporter);
        self.reporter.end_round();
        if is_ticking {
            self.reporter.tick(&self.stopwatch);
        }
    }

    /// Reports the last results, and fires `END`.
    pub fn end(&mut self) {
        // The first has threads' waiting events fire, and the second takes what came meanwhile.
        let had_all = self.collect(TURN_TIMEOUT);
        self.reporter.query.close();
        if !self.collect(if had_all { TURN_TIMEOUT } else { TICK_TIMEOUT }) {
            self.reporter.gap(Gap::StuckThread, "");
        }
        skipped::search_now(|| self.reporter.query.search_for_uprobes());
        libraries::note_unannounced(&self.reporter.query);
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

impl Drop for Server {
    fn drop(&mut self) {
        let query = &self.reporter.query;
        let mut queries = plans::QUERIES.lock();
        if queries[query.id.place].take_if(|it| Arc::ptr_eq(it, query)).is_none() {
            // The query was refused before it had a place.
            return;
        }
        let stopped = thread::stop_firing(query);
        plans::update(&queries);
        let is_last = queries.iter().all(Option::is_none);
        drop(queries);

        stopped.free();
        thread::free_ended(&|thread| {
            let has_states = thread.try_turn().is_none_or(|turn| turn.queries.has_states());
            !has_states && (is_last || !thread.has_waiting_events())
        });
        if control::try_lock().is_none() {
            // The control lock may be held for another client, and the sleds must not wait for it.
            arming::disarm_unwanted();
        }
        let control = control::lock();
        plans::TAKEN_PLACES.fetch_and(!(query.id.bit()), SeqCst);
        let _ = control.and_then(|mut control| plans::patch(&mut control));
    }
}
