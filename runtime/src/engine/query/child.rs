//! A launched process's query in its forked children.
//!
//! A child gets no thread, and nothing here calls the allocator. It begins as a process of its own at
//! its first event, with new variables and `BEGIN`. From then on, the threads that fire probes also
//! send the reports, every so often, and the last one goes at `exit`.

use std::mem::forget;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, ptr};

use luge_format::{Budget, Sink, Ticks};
use luge_query::code::Timer;
use luge_query::protocol::{Gap, Report};

use super::cost::ChildBudget;
use super::reporter::Reporter;
use super::stopwatch::Stopwatch;
use super::thread::{self, Probed, Sweeps, TURN_PATIENCE};
use super::{LIVE, Live, SERVERS, new_variables, plan};
use crate::engine::arch::cpu;
use crate::engine::evidence::dump;
use crate::engine::os::lock::Lock;
use crate::engine::os::signals::Blocked;
use crate::engine::session::SHARED;
use crate::engine::{arming, os, shortcut};

/// The time between rounds, as a rule and while the client is catching up.
const ROUND_NS: u64 = 20_000_000;
const RETRY_NS: u64 = 1_000_000;
/// A child reports each of its first events at once, so that nothing is lost if it only gets ready
/// to `exec`. That many reports and bytes fit in a socket that nobody reads.
const EAGER_ROUNDS: u32 = 64;
const EAGER_BYTES: usize = 16 << 10;
/// Nor do so many events wait for a batch, which may be long in coming if the child is mostly idle.
const HURRIED_EVENTS: u32 = 4096;

/// How a forked child reaches the client. No method calls the allocator or waits.
pub trait Link: Sync {
    /// The number by which the client knows which query a child has.
    fn family(&self) -> u64;
    /// Closes this process's copy of the parent's connection. With `connects`, it first makes one of
    /// its own, so that the client never finds the whole family gone while this child runs.
    ///
    /// # Safety
    /// This is a forked child's only thread.
    unsafe fn leave_parent(&self, connects: bool);
    /// Makes a new connection, and returns whether it could.
    fn connect(&self) -> bool;
    /// The program may have closed the descriptor.
    fn is_connected(&self) -> bool;
    fn send(&self, bytes: &[u8]) -> io::Result<usize>;
    fn is_asked_to_end(&self) -> bool;
    /// How many children could not connect, in memory that the whole family shares.
    fn unreachable(&self) -> &AtomicU64;
}

/// The query that children go on with.
struct Followed {
    serial: u64,
    link: &'static dyn Link,
}

static FOLLOWED: OnceLock<Followed> = OnceLock::new();
/// Whether this process is a child in which that query is at work, or waits for its first event.
static IS_FOLLOWING: AtomicBool = AtomicBool::new(false);
static STATE: Lock<State> = Lock::new(State::Over);
/// When the next round is due, in ticks. It is zero while each event is reported at once.
static NEXT_ROUND: AtomicU64 = AtomicU64::new(0);
static EVENTS_TO_HURRY: AtomicU32 = AtomicU32::new(0);

#[expect(clippy::large_enum_variant, reason = "there is one, and a box would allocate")]
enum State {
    Waiting(Arc<Live>),
    Running(Child),
    Over,
}

struct Child {
    reporter: Reporter,
    link: &'static dyn Link,
    budget: ChildBudget,
    sweeps: Sweeps,
    eager_rounds: u32,
    /// Whether sleds that have been shed are still patched.
    has_shed_sleds: bool,
}

pub fn follow(live: &Live, link: &'static dyn Link) {
    let _ = FOLLOWED.set(Followed { serial: live.serial, link });
}

/// Reports the children that could not connect, if `reporter` has the query that they follow.
pub fn report_unreachable(reporter: &mut Reporter) {
    if let Some(followed) = FOLLOWED.get().filter(|it| it.serial == reporter.live.serial)
        && followed.link.unreachable().swap(0, Relaxed) > 0
    {
        reporter.gap(Gap::Child, "");
    }
}

/// Ends every query but that of a launched process, whose sleds stay as they are. It frees nothing.
/// Returns whether there were queries, and none is left.
///
/// # Safety
/// This is a forked child's only thread.
pub unsafe fn begin_in_child() -> bool {
    SERVERS.store(0, Relaxed);
    IS_FOLLOWING.store(false, Relaxed);
    LIVE.iter().for_each(|slot| slot.store(ptr::null_mut(), Relaxed));
    // SAFETY: the caller's promise. Each slot of the queries changes in one store, and the state is
    // replaced without being dropped.
    let (mut queries, mut state) = unsafe {
        thread::forget_all();
        (plan::QUERIES.seize(), STATE.seize())
    };
    forget(std::mem::replace(&mut *state, State::Over));
    let had_queries = queries.iter().any(Option::is_some);
    for slot in queries.iter_mut() {
        let followed = slot.as_ref().zip(FOLLOWED.get());
        let Some((live, _)) =
            followed.filter(|(live, it)| live.serial == it.serial && !live.has_exited())
        else {
            forget(slot.take());
            continue;
        };
        live.pid.store(std::process::id(), Relaxed);
        // SAFETY: the caller's promise. The first is plain numbers. If the list of gaps was being
        // changed, it is replaced without being dropped.
        unsafe {
            drop(live.known_objects.seize());
            if live.gaps.try_lock().is_none() {
                forget(std::mem::take(&mut *live.gaps.seize()));
            }
        }
        *state = State::Waiting(live.clone());
        IS_FOLLOWING.store(true, Relaxed);
    }
    if let Some(followed) = FOLLOWED.get() {
        // It connects now, because it may go on to lose the right to.
        // SAFETY: the caller's promise.
        os::as_own_code(|| unsafe { followed.link.leave_parent(IS_FOLLOWING.load(Relaxed)) });
    }
    // Most processes that fork have never had a query.
    if SHARED.has_plans.load(Relaxed) {
        plan::update(&queries);
    }
    had_queries && !IS_FOLLOWING.load(Relaxed)
}

/// Switches the query off in this child.
fn stop(state: &mut State) {
    IS_FOLLOWING.store(false, Relaxed);
    let Some(followed) = FOLLOWED.get() else { return };
    let mut queries = plan::QUERIES.lock();
    for slot in queries.iter_mut() {
        if let Some(live) = slot.take_if(|it| it.serial == followed.serial) {
            LIVE[live.place].store(ptr::null_mut(), SeqCst);
            // Other threads may be inside it, and freeing it would call the allocator.
            forget(live);
        }
    }
    plan::update(&queries);
    *state = State::Over;
}

/// Begins the query in a child, if this is its first event. Returns whether the calling thread is to
/// run each event at once.
pub fn before_first_event() -> bool {
    let Some(followed) = FOLLOWED.get().filter(|_| IS_FOLLOWING.load(Relaxed)) else {
        return false;
    };
    let mut state = STATE.lock();
    if let State::Waiting(live) = &*state {
        let live = live.clone();
        match os::as_own_code(|| Child::begin(live, followed.link)) {
            Some(child) => *state = State::Running(child),
            None => {
                followed.link.unreachable().fetch_add(1, Relaxed);
                stop(&mut state);
            }
        }
    }
    EVENTS_TO_HURRY.load(Relaxed) > 0
}

/// Brings a child's next round forward, as a table is filling.
pub fn hasten() {
    NEXT_ROUND.fetch_min(1, Relaxed);
}

/// Switches off the sleds that this child no longer wants. Returns `false` if it is to be tried again.
fn disarm() -> bool {
    let mut is_done = false;
    // This stack may be a signal handler's or a coroutine's small one.
    dump::on_own_stack(&mut || is_done = arming::disarm_unwanted());
    is_done
}

/// Sends a child's reports, if it is time. `thread` is the caller's, and is busy.
#[inline]
pub fn after_events(thread: &Probed, now: Ticks) {
    if thread.hurry.load(Relaxed) != 0 {
        let one_less = |left: u32| left.checked_sub(1);
        if EVENTS_TO_HURRY.fetch_update(Relaxed, Relaxed, one_less).is_err() {
            thread.hurry.store(0, Relaxed);
        }
    }
    if IS_FOLLOWING.load(Relaxed) && now.0 >= NEXT_ROUND.load(Relaxed) {
        os::as_own_code(|| report(thread));
    }
}

#[cold]
fn report(thread: &Probed) {
    // Such a child shares this state with its parent, which reports for both.
    if shortcut::is_vfork_child() {
        return;
    }
    // A handler that jumped out of this would leave the state locked.
    let (_blocked, began) = (Blocked::all(), cpu::now());
    let is_eager = NEXT_ROUND.load(Relaxed) == 0;
    let patience = if is_eager { TURN_PATIENCE } else { Duration::ZERO };
    let Some(mut state) = STATE.lock_within(patience) else { return };
    let State::Running(child) = &mut *state else { return };
    if !child.round(&thread.stopwatch) {
        stop(&mut state);
        disarm();
    }
    if let Some(mut turn) = thread.own_turn() {
        turn.leave_out(cpu::now().since(began));
    }
}

/// Sends a child's last reports.
pub fn at_exit() {
    if !IS_FOLLOWING.load(Relaxed) {
        return;
    }
    // A signal handler's probe would wait in vain for a turn that this thread holds.
    let _blocked = Blocked::all();
    let Some(mut state) = STATE.lock_within(TURN_PATIENCE) else { return };
    // A child of `_Fork` has this state too.
    if let State::Running(child) = &mut *state
        && child.reporter.live.is_of_this_process()
    {
        os::as_own_code(|| {
            if child.stay_connected() {
                child.end();
                let _ = child.reporter.outbox.flush_all(&|bytes| child.link.send(bytes));
            }
        });
        stop(&mut state);
    }
}

impl Child {
    fn begin(live: Arc<Live>, link: &'static dyn Link) -> Option<Self> {
        live.shared.store(new_variables(&live.query)?, Release);
        // An `END` must run for the results to be whole, and a budget has no room for hurry.
        let is_hurried = live.budget == Budget::UNLIMITED;
        let is_eager = is_hurried && live.query.timers().iter().all(|it| it.0 != Timer::End);
        let mut child = Self {
            reporter: Reporter::new(live)?,
            link,
            budget: ChildBudget::new(),
            sweeps: Sweeps::new(),
            has_shed_sleds: false,
            eager_rounds: if is_eager { EAGER_ROUNDS } else { 0 },
        };
        if !link.is_connected() && !link.connect() {
            return None;
        }
        child.introduce();
        child.reporter.begin();
        NEXT_ROUND.store(0, Relaxed);
        EVENTS_TO_HURRY.store(if is_hurried { HURRIED_EVENTS } else { 0 }, Relaxed);
        // The client is to hear of this child even if its first event cannot be run.
        let _ = child.reporter.outbox.flush(&|bytes| link.send(bytes));
        let live = &child.reporter.live;
        LIVE[live.place].store(Arc::as_ptr(live).cast_mut(), SeqCst);
        Some(child)
    }

    fn introduce(&mut self) {
        self.reporter.outbox.report(Report::Forked, |out| out.put_number(self.link.family()));
    }

    /// Connects again if the program has closed the descriptor. Returns whether there is a connection.
    fn stay_connected(&mut self) -> bool {
        if self.link.is_connected() {
            return true;
        } else if !self.link.connect() {
            self.link.unreachable().fetch_add(1, Relaxed);
            return false;
        }
        self.reporter.reconnect();
        self.introduce();
        true
    }

    /// Reports each thread's table. Returns whether it had them all within `patience`.
    fn collect(&mut self, patience: Duration) -> bool {
        let (live, sweeps, mut has_all) = (self.reporter.live.clone(), self.sweeps.is_due(), true);
        thread::visit_all(&mut |thread| {
            let has_ended = sweeps && thread.has_ended();
            let Some(mut turn) =
                thread.turn_within(if has_all { patience } else { Duration::ZERO })
            else {
                has_all = false;
                return false;
            };
            turn.run_queue(None);
            if let Some(side) = turn.side(&live) {
                self.reporter.table(&mut side.table);
                self.budget.add(&live, &mut side.costs);
                side.has_rung = false;
            }
            thread.has_news.fetch_and(!(1 << live.place), Relaxed);
            drop(turn);
            has_ended && thread.release(&live)
        });
        report_unreachable(&mut self.reporter);
        has_all
    }

    /// Returns whether the query goes on.
    fn round(&mut self, stopwatch: &Stopwatch) -> bool {
        let (live, link) = (self.reporter.live.clone(), self.link);
        if !live.is_of_this_process() {
            // This is a child of `_Fork`, which shares the connection of its parent.
            link.unreachable().fetch_add(1, Relaxed);
            return false;
        } else if !self.stay_connected() {
            return false;
        } else if live.has_exited() || link.is_asked_to_end() {
            self.end();
            let _ = self.reporter.outbox.flush(&|bytes| link.send(bytes));
            return false;
        }
        let has_all = self.collect(Duration::ZERO);
        self.budget.check(&live, |sites| {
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
        let is_heard = outbox.flush(&|bytes| link.send(bytes)).is_ok();
        if !is_settled {
            let wait_ns = if outbox.is_sending() { RETRY_NS } else { ROUND_NS };
            NEXT_ROUND.store(cpu::now().0 + live.clock.rate.ticks(wait_ns).0, Relaxed);
        }
        is_heard
    }

    fn end(&mut self) {
        self.collect(TURN_PATIENCE);
        self.reporter.live.close();
        if !self.collect(TURN_PATIENCE) {
            self.reporter.gap(Gap::StuckThread, "");
        }
        self.reporter.end_round();
        self.reporter.end();
        self.reporter.outbox.signal(Report::Last);
    }
}
