//! Measures the cost of a recording's calls over successive windows of time, and counts or sheds the functions
//! that are too hot.
//!
//! This module neither allocates nor takes the control lock. So no client can hold it up, and a forked child,
//! which has no thread to spare, can run it inside a traced call.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use luge_format::cost::CallCost;
use luge_format::sled::WAKES_ID;
use luge_format::{Budget, Ticks};
use luge_recorder::ledger::CallTime;
use luge_recorder::session::Session;
use luge_recorder::thread::registry;
use luge_recorder::timing::{self, Counting};
use luge_recorder::{ids, overheads, plan, record};
use luge_sys::buffer::MappedList;
use luge_sys::clock;
use luge_sys::wait::CpuYielder;

use super::limit;
use crate::features::hot_functions::{LEAST_BUSY, Load, WINDOW_NS, too_hot};
use crate::recording::{catalog, feature};
use crate::sites::arming::{self, Switching};
use crate::sites::partial;

/// Measuring the costs may take one part in this many of the budget.
const OWN_SHARE: u64 = 5;
/// The first window is only this long, and so is the one after any change. Their length then doubles up to the
/// usual one. So functions that are far too hot are not timed for a whole window.
const EARLY_WINDOW_NS: u64 = 5_000_000;

/// What is known of one id in this window.
#[derive(Clone, Copy, Default)]
struct Function {
    has_values: bool,
    /// Whether the function's calls are timed, and could be counted.
    may_be_counted: bool,
    /// Whether the function has been chosen to be shed.
    is_too_hot: bool,
    /// Whether a thread that has ended called the function.
    had_ended_thread: bool,
    /// The function's calls in all threads.
    usage: CallTime,
    cost_ns: u64,
    /// What counting all of those calls would save.
    saving_ns: u64,
    /// One more than the index of the function's latest entry in [`Window::loads`].
    latest_load: usize,
}

/// What is done to the functions that are too hot.
#[derive(Clone, Copy, PartialEq)]
enum Remedy {
    /// Shed those that do not fit even once all that can be is counted.
    Shed,
    /// Count the calls of others, until the rest fits.
    Count,
}

/// Running sums, as they were when a window began.
#[derive(Clone, Copy, Default)]
struct Readings {
    wall_ns: u64,
    processor_ns: u64,
    threads_ns: u64,
    writing_ns: u64,
    cpu_clock_ns: u64,
}

impl Readings {
    fn now(session: &Session) -> Self {
        Self {
            wall_ns: clock::monotonic_ns(),
            processor_ns: clock::process_cpu_ns(),
            threads_ns: session.ledger.threads_ns(session.settings.rate),
            writing_ns: session.ledger.writing_ns(),
            cpu_clock_ns: session
                .settings
                .rate
                .ns(Ticks(session.ledger.reading_ticks.load(Relaxed))),
        }
    }

    /// The time that the whole process's budget is a share of.
    fn busy_ns(self) -> u64 {
        self.processor_ns.max(self.wall_ns / LEAST_BUSY)
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            wall_ns: self.wall_ns.saturating_sub(earlier.wall_ns),
            processor_ns: self.processor_ns.saturating_sub(earlier.processor_ns),
            threads_ns: self.threads_ns.saturating_sub(earlier.threads_ns),
            writing_ns: self.writing_ns.saturating_sub(earlier.writing_ns),
            cpu_clock_ns: self.cpu_clock_ns.saturating_sub(earlier.cpu_clock_ns),
        }
    }
}

pub struct Window {
    /// The readings at the window's start; `None` before the first window.
    began: Option<Readings>,
    length_ns: u64,
    /// Whether any function has been counted or shed.
    was_over_budget: bool,
    cost_of_1000_ns: u64,
    /// The functions, indexed by id.
    functions: MappedList<Function>,
    /// The ids that are recorded now.
    recorded: MappedList<u32>,
    /// The loads of each thread that ran, one thread after another, and the index at which each thread's
    /// loads end.
    loads: MappedList<Load>,
    thread_ends: MappedList<usize>,
    to_shed: MappedList<u32>,
}

impl Window {
    pub const fn new() -> Self {
        Self {
            began: None,
            length_ns: 0,
            was_over_budget: false,
            cost_of_1000_ns: 0,
            functions: MappedList::new(),
            recorded: MappedList::new(),
            loads: MappedList::new(),
            thread_ends: MappedList::new(),
            to_shed: MappedList::new(),
        }
    }

    /// How long until the window ends.
    fn remaining(&self) -> Duration {
        let Some(began) = self.began else { return Duration::ZERO };
        let passed_ns = clock::monotonic_ns().saturating_sub(began.wall_ns);
        Duration::from_nanos(self.length_ns.saturating_sub(passed_ns))
    }

    /// If the window has ended, sheds what is too hot and begins the next. Returns how long to wait before
    /// the next call.
    pub fn keep_to_budget(&mut self, session: &Session) -> Duration {
        /// The wait after another thread was in the way, which is never for long.
        const RETRY: Duration = Duration::from_millis(2);
        if self.to_shed.is_empty() && self.remaining().is_zero() && self.weigh(session).is_none() {
            return RETRY;
        }
        self.to_shed.sort_unstable();
        if !self.to_shed.is_empty() && !try_shed(session, &self.to_shed) {
            return RETRY;
        }
        self.to_shed.clear();
        self.remaining()
    }

    /// Ends the window, and fills `to_shed`. Returns `None` if another thread was in the way.
    fn weigh(&mut self, session: &Session) -> Option<()> {
        let own_clock = || clock::thread_cpu_ns();
        let (own_before_ns, budget) = (own_clock(), limit::get());
        self.list_functions(session)?;
        let now = Readings::now(session);
        self.read_threads(session)?;
        let mut has_changed = true;
        match self.began.replace(now) {
            Some(began) => has_changed = self.apply_remedies(session, budget, now.since(began)),
            // Earlier calls belong to no window.
            None => {
                self.cost_of_1000_ns = session.settings.rate.ns(overheads::cost_of_1000_calls());
                self.recorded.iter().for_each(|&id| _ = session.ledger.take(id));
            }
        }
        // With very many threads and functions, weighing must itself be kept within the budget.
        let own_ns = own_clock().saturating_sub(own_before_ns);
        session.ledger.weighing_ns.fetch_add(own_ns, Relaxed);
        let cheap_ns =
            own_ns.saturating_mul(OWN_SHARE * Budget::UNLIMITED.millionths()) / budget.millionths();
        let least_ns = if has_changed { EARLY_WINDOW_NS } else { 2 * self.length_ns };
        self.length_ns = cheap_ns.clamp(least_ns.min(*WINDOW_NS.start()), *WINDOW_NS.end());
        Some(())
    }

    /// Counts or sheds what has been too hot in the time that has `passed`. Returns whether there was any.
    fn apply_remedies(&mut self, session: &Session, budget: Budget, mut passed: Readings) -> bool {
        // An early window may have seen only a burst, which is judged as in a whole window.
        passed.wall_ns = passed.wall_ns.max(*WINDOW_NS.start());
        self.work_out_costs(session, passed);
        let count_timed = |window: &Self| {
            let ids = window.recorded.iter();
            ids.filter(|&&id| window.functions[id as usize].may_be_counted).count()
        };
        let timed_before = count_timed(self);
        self.fit_threads(session, budget, passed, Remedy::Shed);
        self.fit_process(session, budget, passed, Remedy::Shed);
        if session.reads_cpu_clock() && self.is_cpu_clock_dear(budget, passed) {
            // The next window shows what must still be shed.
            self.to_shed.clear();
            give_up_cpu_time(session);
            return true;
        }
        // Counting loses no call, so a recording that has been over its budget keeps well clear of it.
        self.was_over_budget |= !self.to_shed.is_empty();
        let half = Budget::from_millionths(budget.millionths() / 2).unwrap_or(budget);
        let for_timing = if self.was_over_budget { half } else { budget };
        self.fit_threads(session, for_timing, passed, Remedy::Count);
        self.fit_process(session, for_timing, passed, Remedy::Count);
        // Only shedding all that a thread calls saves its set-up, so that is the last resort.
        if self.to_shed.is_empty() && self.add_cost_of_threads(passed) {
            self.fit_process(session, budget, passed, Remedy::Shed);
        }
        let has_changed = !self.to_shed.is_empty() || count_timed(self) < timed_before;
        self.was_over_budget |= has_changed;
        has_changed
    }

    /// Whether the readings of the CPU clock took much of the budget, and much of what some function is to be shed
    /// for. A thread that often waits reads the clock at its outermost traced call, whichever that is.
    fn is_cpu_clock_dear(&self, budget: Budget, passed: Readings) -> bool {
        const PARTS_OF_BUDGET: u64 = 8;
        const PARTS_OF_FUNCTION: u64 = 4;
        let allowed_ns = budget.of(passed.busy_ns());
        let mut costs = self.to_shed.iter().map(|&id| self.functions[id as usize].cost_ns);
        passed.cpu_clock_ns > allowed_ns / PARTS_OF_BUDGET
            && costs.any(|cost_ns| passed.cpu_clock_ns > cost_ns / PARTS_OF_FUNCTION)
    }

    fn list_functions(&mut self, session: &Session) -> Option<()> {
        let is_sampled = session.has_sampler() || session.settings.is_drained;
        catalog::with_timeout(Duration::ZERO, |catalog| {
            self.functions.grow_to(ids::in_use(), Function::default());
            self.recorded.clear();
            if let Some(wakes) = self.functions.get_mut(WAKES_ID as usize)
                && plan::is_recorded(WAKES_ID)
            {
                *wakes = Function::default();
                self.recorded.push(WAKES_ID);
            }
            for (id, described) in catalog.functions.traced() {
                if let Some(function) = self.functions.get_mut(id as usize)
                    && plan::is_recorded(id)
                {
                    // A probe costs about as much more than a sled as values do.
                    let has_values = described.has_values() || described.is_probed;
                    let is_timed =
                        matches!(timing::of(id), Counting::ForBudget | Counting::WhenHot);
                    let may_be_counted = is_sampled && is_timed;
                    *function = Function { has_values, may_be_counted, ..Function::default() };
                    self.recorded.push(id);
                }
            }
        })
    }

    /// Takes the calls that each thread has made since the last window.
    fn read_threads(&mut self, session: &Session) -> Option<()> {
        self.loads.clear();
        self.thread_ends.clear();
        let mut yielder = CpuYielder::start();
        let has_visited = registry::visit_within(Duration::ZERO, &mut |thread| {
            if !thread.is_in(session) || !thread.has_run() {
                return;
            }
            let first_load = self.loads.len();
            thread.take_recent_calls(&self.recorded, &mut |id, usage| {
                let recorded =
                    self.functions.get_mut(id as usize).filter(|_| plan::is_recorded(id));
                let Some(function) = recorded else { return };
                function.usage += usage;
                if function.latest_load <= first_load {
                    self.loads.push(Load {
                        id,
                        usage: CallTime::default(),
                        cost_ns: 0,
                        is_precious: false,
                    });
                    function.latest_load = self.loads.len();
                }
                if let Some(load) = self.loads.get_mut(function.latest_load.wrapping_sub(1)) {
                    load.usage += usage;
                }
            });
            self.thread_ends.push(self.loads.len());
            yielder.yield_if_due();
        });
        has_visited.then_some(())
    }

    /// Gives each function its cost in the whole process.
    fn work_out_costs(&mut self, session: &Session, passed: Readings) {
        let (mut all_calls, mut all_timed_calls) = (0, 0);
        for &id in self.recorded.iter() {
            let (function, charges) = (&mut self.functions[id as usize], session.ledger.take(id));
            function.usage += charges.of_ended_threads;
            function.had_ended_thread = charges.of_ended_threads.calls > 0;
            let evaluation = charges.evaluation.0.saturating_mul(function.usage.calls);
            function.cost_ns =
                session.settings.rate.ns(Ticks(charges.slow.0.saturating_add(evaluation)));
            all_calls += function.usage.calls;
            all_timed_calls += function.usage.calls.saturating_sub(function.usage.counted_calls);
        }
        let counted = overheads::cost_of_1000_counted_calls(session.settings.calibration);
        let counted_ns = session.settings.rate.ns(counted);
        let [timed_path, counted_path] = [self.cost_of_1000_ns, counted_ns]
            .map(|warm_ns| CallCost::new(warm_ns, all_calls, passed.processor_ns));
        for &id in self.recorded.iter() {
            let function = &mut self.functions[id as usize];
            let CallTime { calls, counted_calls, .. } = function.usage;
            let timed = calls.saturating_sub(counted_calls);
            function.cost_ns += timed_path.of(timed, if function.has_values { timed } else { 0 });
            function.cost_ns += counted_path.of(counted_calls, 0);
            function.cost_ns += share(passed.writing_ns, timed, all_timed_calls);
            if function.may_be_counted {
                function.saving_ns = function.cost_ns.saturating_sub(counted_path.of(calls, 0));
            }
        }
    }

    /// Shares the cost of threads that came and went among the functions that they called. Returns whether
    /// there were any. A thread that stays is paid for only once, and so does not count.
    fn add_cost_of_threads(&mut self, passed: Readings) -> bool {
        let called = |id: &&u32| self.functions[**id as usize].had_ended_thread;
        let count = self.recorded.iter().filter(called).count() as u64;
        let Some(each_ns) = passed.threads_ns.checked_div(count) else { return false };
        for &id in self.recorded.iter() {
            let function = &mut self.functions[id as usize];
            function.cost_ns += if function.had_ended_thread { each_ns } else { 0 };
        }
        true
    }

    /// Applies `remedy` until each thread's cost fits the budget, as a share of the time that passed.
    fn fit_threads(&mut self, session: &Session, budget: Budget, passed: Readings, remedy: Remedy) {
        let mut start = 0;
        for thread in 0..self.thread_ends.len() {
            let end = self.thread_ends[thread];
            self.fit(session, start..end, budget, passed.wall_ns, remedy);
            start = end;
        }
    }

    /// Applies `remedy` until the whole process's cost fits the budget, as a share of the CPU time that it used.
    fn fit_process(&mut self, session: &Session, budget: Budget, passed: Readings, remedy: Remedy) {
        let start = self.loads.len();
        for &id in self.recorded.iter() {
            if let Function { usage, cost_ns: 1.., .. } = self.functions[id as usize] {
                self.loads.push(Load { id, usage, cost_ns: 0, is_precious: false });
            }
        }
        self.fit(session, start..self.loads.len(), budget, passed.busy_ns(), remedy);
    }

    fn fit(
        &mut self,
        session: &Session,
        loads: Range<usize>,
        budget: Budget,
        mut time_ns: u64,
        remedy: Remedy,
    ) {
        let loads = &mut self.loads[loads];
        for load in loads.iter_mut() {
            let function = self.functions[load.id as usize];
            let part_of = |ns| share(ns, load.usage.calls, function.usage.calls);
            let is_counted = remedy == Remedy::Shed || !function.may_be_counted;
            let saved_ns = if is_counted { part_of(function.saving_ns) } else { 0 };
            load.cost_ns = part_of(function.cost_ns).saturating_sub(saved_ns);
            time_ns = time_ns.saturating_sub(saved_ns);
            load.is_precious = match remedy {
                Remedy::Shed => is_precious(session, load.id),
                Remedy::Count => function.saving_ns == 0 || !function.may_be_counted,
            };
        }
        let is_shed = |id| self.functions[id as usize].is_too_hot;
        for load in too_hot(loads, budget, time_ns, &is_shed) {
            let function = &mut self.functions[load.id as usize];
            if remedy == Remedy::Shed {
                function.is_too_hot = true;
                self.to_shed.push(load.id);
            } else if !load.is_precious {
                function.may_be_counted = false;
                timing::set(load.id, Counting::Always);
            }
        }
    }
}

/// Ends the readings of the CPU clock, and has the trace say so. If another thread is in the way, the readings
/// go on until a later window tries again.
fn give_up_cpu_time(session: &Session) {
    if catalog::with_timeout(Duration::ZERO, |it| it.process.has_waits = false).is_some()
        && catalog::publish_within(Duration::ZERO, session)
    {
        session.stop_reading_cpu_clock();
    }
}

fn is_precious(session: &Session, id: u32) -> bool {
    session.settings.slow_call.is_some() && feature::all().any(|feature| feature.is_precious(id))
}

/// Stops recording the functions of `ids`, which are in order. Returns `false` if another thread was in the way, in which case
/// the caller tries again.
fn try_shed(session: &Session, ids: &[u32]) -> bool {
    let Some(_switching) = Switching::try_now() else { return false };
    // The session or the budget may have changed since the functions were weighed.
    if session.is_over() || limit::get() == Budget::UNLIMITED {
        return true;
    }
    let functions = ids.strip_prefix(&[WAKES_ID]).unwrap_or(ids);
    record::begin_change(functions);
    partial::mark(ids, Some(clock::now()));
    ids.iter().for_each(|&id| plan::shed(id));
    let is_done = arming::disarm_unwanted();
    record::end_change(&[]);
    catalog::publish_within(Duration::ZERO, session) && is_done
}

/// The share of `amount` that `part` of `whole` has.
fn share(amount: u64, part: u64, whole: u64) -> u64 {
    (u128::from(amount) * u128::from(part) / u128::from(whole.max(1))) as u64
}
