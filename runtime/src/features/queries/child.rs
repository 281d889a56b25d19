//! A launched process's query in its forked children.
//!
//! A child gets no thread, and nothing here calls the allocator. It begins as a process of its own at
//! its first event, with new variables and `BEGIN`. From then on, the threads that fire probes also
//! send the reports, every so often, and the last one goes at `exit`.

use std::mem::forget;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use luge_format::{Budget, Sink, Ticks};
use luge_query::code::Timer;
use luge_query::protocol::{Gap, Report};

use luge_recorder::shared;
use luge_sys::lock::Lock;
use luge_sys::signals::Blocked;
use luge_sys::{OnlyThread, as_own_code, clock, spare_stack};

use super::armed::{ArmedQuery, NEXT_CHILD_ROUND, new_variables};
use super::cost::ChildBudget;
use super::family::Family;
use super::plans;
use super::reporter::Reporter;
use super::stopwatch::Stopwatch;
use super::thread::{self, QueryThread, Sweeps, TURN_TIMEOUT};
use crate::sites::arming;

/// The time between rounds, as a rule and while the client is catching up.
const ROUND_NS: u64 = 20_000_000;
const RETRY_NS: u64 = 1_000_000;
/// A child reports each of its first events at once, so that nothing is lost if it only gets ready
/// to `exec`. That many reports and bytes fit in a socket that nobody reads.
const EAGER_ROUNDS: u32 = 64;
const EAGER_BYTES: usize = 16 << 10;
/// Nor do so many events wait for a batch, which may be long in coming if the child is mostly idle.
const HURRIED_EVENTS: u32 = 4096;

/// The query that children go on with.
struct Followed {
    serial: u64,
    family: Family,
}

static FOLLOWED: OnceLock<Followed> = OnceLock::new();
/// Whether this process is a child in which that query is at work, or waits for its first event.
static IS_FOLLOWING: AtomicBool = AtomicBool::new(false);
static STATE: Lock<State> = Lock::new(State::Over);
static EVENTS_TO_HURRY: AtomicU32 = AtomicU32::new(0);

#[expect(clippy::large_enum_variant, reason = "there is one, and a box would allocate")]
enum State {
    Waiting(Arc<ArmedQuery>),
    Running(Child),
    Over,
}

struct Child {
    reporter: Reporter,
    family: &'static Family,
    budget: ChildBudget,
    sweeps: Sweeps,
    eager_rounds: u32,
    /// Whether sleds that have been shed are still patched.
    has_shed_sleds: bool,
}

pub fn follow(query: &ArmedQuery, family: Family) {
    let _ = FOLLOWED.set(Followed { serial: query.id.serial, family });
}

/// Reports the children that could not connect, if `reporter` has the query that they follow.
pub fn report_unreachable(reporter: &mut Reporter) {
    if let Some(followed) = FOLLOWED.get().filter(|it| it.serial == reporter.query.id.serial)
        && followed.family.unreachable().swap(0, Relaxed) > 0
    {
        reporter.gap(Gap::Child, "");
    }
}

/// Ends every query but that of a launched process, whose sleds stay as they are. It frees nothing.
/// Returns whether there were queries, and none is left.
pub fn begin_in_child(only_thread: OnlyThread) -> bool {
    IS_FOLLOWING.store(false, Relaxed);
    plans::TAKEN_PLACES.store(0, Relaxed);
    thread::forget_all(only_thread);
    let mut state = STATE.reset(only_thread, State::Over);
    // SAFETY: each slot of the queries changes in one store.
    #[allow(unsafe_code)]
    let mut queries = unsafe { plans::QUERIES.seize(only_thread) };
    let had_queries = queries.iter().any(Option::is_some);
    for slot in queries.iter_mut() {
        let followed = slot.as_ref().zip(FOLLOWED.get());
        let Some((query, _)) =
            followed.filter(|(query, it)| query.id.serial == it.serial && !query.has_exited())
        else {
            forget(slot.take());
            continue;
        };
        query.pid.store(std::process::id(), Relaxed);
        plans::TAKEN_PLACES.store(query.id.bit(), Relaxed);
        // SAFETY: what the lock guards is plain numbers.
        #[allow(unsafe_code)]
        drop(unsafe { query.known_objects.seize(only_thread) });
        query.gaps.lock_or_reset(only_thread);
        *state = State::Waiting(query.clone());
        IS_FOLLOWING.store(true, Relaxed);
    }
    if let Some(followed) = FOLLOWED.get() {
        // The child connects now, because it may drop its privileges later.
        as_own_code(|| followed.family.leave_parent(only_thread, IS_FOLLOWING.load(Relaxed)));
    }
    // Most processes that fork have never had a query.
    if shared::has_plans() {
        plans::update(&queries);
    }
    had_queries && !IS_FOLLOWING.load(Relaxed)
}

/// Switches the query off in this child.
fn stop(state: &mut State) {
    IS_FOLLOWING.store(false, Relaxed);
    let Some(followed) = FOLLOWED.get() else { return };
    let mut queries = plans::QUERIES.lock();
    for slot in queries.iter_mut() {
        if let Some(query) = slot.take_if(|it| it.id.serial == followed.serial) {
            thread::stop_firing(&query);
            // Other threads may be inside it, and freeing it would call the allocator.
            forget(query);
        }
    }
    plans::update(&queries);
    *state = State::Over;
}

/// Begins the query in a child, if this is its first event. Returns whether the calling thread is to
/// run each event at once.
pub fn before_first_event() -> bool {
    let Some(followed) = FOLLOWED.get().filter(|_| IS_FOLLOWING.load(Relaxed)) else {
        return false;
    };
    let mut state = STATE.lock();
    if let State::Waiting(query) = &*state {
        let query = query.clone();
        match as_own_code(|| Child::begin(query, &followed.family)) {
            Some(child) => *state = State::Running(child),
            None => {
                followed.family.unreachable().fetch_add(1, Relaxed);
                stop(&mut state);
            }
        }
    }
    EVENTS_TO_HURRY.load(Relaxed) > 0
}

/// Switches off the sleds that this child no longer wants. Returns `false` if it is to be tried again.
fn disarm() -> bool {
    let mut is_done = false;
    // The current stack may be a signal handler's or a coroutine's small one.
    spare_stack::run(&mut || is_done = arming::disarm_unwanted());
    is_done
}

/// Sends a child's reports, if it is time. `thread` is the caller's, and is busy.
#[inline]
pub fn after_events(thread: &QueryThread, now: Ticks) {
    if thread.queue.hurry.load(Relaxed) != 0 {
        let one_less = |left: u32| left.checked_sub(1);
        if EVENTS_TO_HURRY.fetch_update(Relaxed, Relaxed, one_less).is_err() {
            thread.queue.hurry.store(0, Relaxed);
        }
    }
    if IS_FOLLOWING.load(Relaxed) && now.0 >= NEXT_CHILD_ROUND.load(Relaxed) {
        as_own_code(|| report(thread));
    }
}

#[cold]
fn report(thread: &QueryThread) {
    // A `vfork` child shares this state with its parent, which reports for both.
    if shared::is_vfork_child() {
        return;
    }
    // A handler that jumped out of this would leave the state locked.
    let (_blocked, began) = (Blocked::all(), clock::now());
    let is_eager = NEXT_CHILD_ROUND.load(Relaxed) == 0;
    let timeout = if is_eager { TURN_TIMEOUT } else { Duration::ZERO };
    let Some(mut state) = STATE.lock_within(timeout) else { return };
    let State::Running(child) = &mut *state else { return };
    if !child.round(&thread.stopwatch) {
        stop(&mut state);
        disarm();
    }
    if let Some(mut turn) = thread.own_turn() {
        turn.leave_out(clock::now().since(began));
    }
}

/// Sends a child's last reports.
pub fn at_exit() {
    if !IS_FOLLOWING.load(Relaxed) {
        return;
    }
    // A signal handler's probe would wait in vain for a turn that this thread holds.
    let _blocked = Blocked::all();
    let Some(mut state) = STATE.lock_within(TURN_TIMEOUT) else { return };
    // A child of `_Fork` has this state too.
    if let State::Running(child) = &mut *state
        && child.reporter.query.is_of_this_process()
    {
        as_own_code(|| {
            if child.stay_connected() {
                child.end();
                let _ = child.reporter.outbox.flush_all(&|bytes| child.family.send(bytes));
            }
        });
        stop(&mut state);
    }
}

impl Child {
    fn begin(query: Arc<ArmedQuery>, family: &'static Family) -> Option<Self> {
        query.shared.replace(new_variables(&query.program)?);
        // An `END` must run for the results to be whole, and a budget has no room for hurry.
        let is_hurried = query.budget == Budget::UNLIMITED;
        let is_eager = is_hurried && query.program.timers().iter().all(|it| it.0 != Timer::End);
        let mut child = Self {
            reporter: Reporter::new(query)?,
            family,
            budget: ChildBudget::new(),
            sweeps: Sweeps::new(),
            has_shed_sleds: false,
            eager_rounds: if is_eager { EAGER_ROUNDS } else { 0 },
        };
        if !family.is_connected() && !family.connect() {
            return None;
        }
        child.introduce();
        child.reporter.begin();
        NEXT_CHILD_ROUND.store(0, Relaxed);
        EVENTS_TO_HURRY.store(if is_hurried { HURRIED_EVENTS } else { 0 }, Relaxed);
        // The client is to hear of this child even if its first event cannot be run.
        let _ = child.reporter.outbox.flush(&|bytes| family.send(bytes));
        thread::start_firing(&child.reporter.query);
        Some(child)
    }

    fn introduce(&mut self) {
        self.reporter.outbox.report(Report::Forked, |out| out.put_number(self.family.number));
    }

    /// Connects again if the program has closed the descriptor. Returns whether there is a connection.
    fn stay_connected(&mut self) -> bool {
        if self.family.is_connected() {
            return true;
        } else if !self.family.connect() {
            self.family.unreachable().fetch_add(1, Relaxed);
            return false;
        }
        self.reporter.reconnect();
        self.introduce();
        true
    }

    /// Reports each thread's table. Returns whether it had them all within `timeout`.
    fn collect(&mut self, timeout: Duration) -> bool {
        let (query, mut has_all) = (self.reporter.query.clone(), true);
        thread::visit_all(&mut |thread| {
            let Some(mut turn) = thread.turn_within(if has_all { timeout } else { Duration::ZERO })
            else {
                has_all = false;
                return;
            };
            turn.run_queue(None);
            if let Some((_, results)) = turn.queries.get(query.id) {
                self.reporter.table(&mut results.table);
                self.budget.add(&query, &mut results.costs);
                results.has_woken_server = false;
            }
            turn.queries.set_has_results(query.id, false);
        });
        if self.sweeps.is_due() {
            thread::free_ended(&|thread| thread.release(&query));
        }
        report_unreachable(&mut self.reporter);
        has_all
    }

    /// Returns whether the query goes on.
    fn round(&mut self, stopwatch: &Stopwatch) -> bool {
        let (query, family) = (self.reporter.query.clone(), self.family);
        if !query.is_of_this_process() {
            // This is a child of `_Fork`, which shares the connection of its parent.
            family.unreachable().fetch_add(1, Relaxed);
            return false;
        } else if !self.stay_connected() {
            return false;
        } else if query.has_exited() || family.is_asked_to_end() {
            self.end();
            let _ = self.reporter.outbox.flush(&|bytes| family.send(bytes));
            return false;
        }
        let has_all = self.collect(Duration::ZERO);
        self.budget.check(&query, |sites| {
            self.reporter.shed(sites);
            self.has_shed_sleds = true;
        });
        self.has_shed_sleds = self.has_shed_sleds && !disarm();
        self.reporter.end_round();
        if self.reporter.until_next_tick().is_zero() {
            self.reporter.tick(stopwatch);
        }
        let outbox = &mut self.reporter.outbox;
        let is_settled = has_all
            && self.eager_rounds > 0
            && outbox.sent_in_all() + outbox.backlog() < EAGER_BYTES;
        if is_settled {
            self.eager_rounds -= 1;
            outbox.signal(Report::Settled);
        } else {
            self.eager_rounds = 0;
        }
        let is_heard = outbox.flush(&|bytes| family.send(bytes)).is_ok();
        if !is_settled {
            let wait_ns = if outbox.is_sending() { RETRY_NS } else { ROUND_NS };
            NEXT_CHILD_ROUND.store(clock::now().0 + query.clock.rate.ticks(wait_ns).0, Relaxed);
        }
        is_heard
    }

    fn end(&mut self) {
        self.collect(TURN_TIMEOUT);
        self.reporter.query.close();
        if !self.collect(TURN_TIMEOUT) {
            self.reporter.gap(Gap::StuckThread, "");
        }
        self.reporter.end_round();
        self.reporter.end();
        self.reporter.outbox.signal(Report::Last);
    }
}
