//! Runs a thread's events through each query's machine, and measures what that costs.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use luge_format::record::FutureId;
use luge_format::{Budget, Ticks};
use luge_query::Poll;
use luge_query::protocol::Loss;

use luge_recorder::plan;
use luge_recorder::query_queue::{self, Queued, QueuedEvent, QueuedPoll};
use luge_sys::{OwnCode, clock, process};
use zerocopy::IntoBytes;

use super::armed::{ArmedQuery, Machine, NEXT_CHILD_ROUND, SERVERS_WAKEUP};
use super::cost::Costs;
use super::stopwatch::Stopwatch;
use super::thread::ThreadTurn;
use super::{losses, plans};
use crate::features::messages::ChannelRing;

/// The time of a run with up to so many events is charged to the site of the last one.
const FEW_EVENTS: u64 = 3;

/// What an event is about.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// A function, for the queries whose plan for it has the bit `wanted`.
    Function {
        id: u32,
        wanted: u8,
    },
    Channel(&'a ChannelRing),
}

impl Subject<'_> {
    #[inline]
    fn site(self, query: &ArmedQuery) -> Option<u32> {
        match self {
            Self::Function { id, wanted } => query.site_of(id, wanted),
            Self::Channel(ring) => query.site_of_channel(ring),
        }
    }

    /// Counts an event as lost to the queries that wanted it.
    #[cold]
    pub fn lose(self, cause: Loss) {
        let queries = match self {
            Self::Function { id, wanted } => {
                query_queue::wanted_by(id, wanted == plan::EXIT).load(Relaxed)
            }
            Self::Channel(_) => plans::messages_wanted_by(),
        };
        losses::add(cause, queries, 1);
    }
}

/// An event that cannot be queued.
pub struct Immediate<'a> {
    pub subject: Subject<'a>,
    /// Gives the event to one query's machine, with that query's site for it.
    pub fire: &'a dyn Fn(&mut Machine, u32),
}

/// The site that `query` has for a queued `event`, if it wants the event.
#[inline(always)]
fn site_of(event: &QueuedEvent, query: &ArmedQuery) -> Option<u32> {
    query.site_of(event.id, if event.is_entry { plan::ENTRY } else { plan::EXIT })
}

#[inline(always)]
fn poll_of(event: &QueuedEvent) -> Poll {
    match event.poll {
        QueuedPoll::FirstOrNone => Poll::FirstOrNone,
        QueuedPoll::Last(born) => Poll::Ready(FutureId { address: 0, born }),
        QueuedPoll::Other => Poll::Other,
    }
}

/// Measures one run, query by query.
struct Timing<'a> {
    stopwatch: &'a Stopwatch,
    /// Where the stretch of the run that has not been measured begins.
    mark: Ticks,
    /// The time before the first probe, such as that of reading an import's values, once it is known.
    prelude: Option<Ticks>,
}

impl ThreadTurn<'_> {
    /// Leaves `spent` out of the durations of the thread's open calls.
    pub fn leave_out(&mut self, spent: Ticks) {
        self.queries.for_each_state(|state| state.machine.leave_out(spent));
    }

    /// Drops the open calls of the sites for which `is_gone` holds.
    pub fn forget_calls(&mut self, query: &ArmedQuery, is_gone: &dyn Fn(u32) -> bool) {
        if let Some((state, _)) = self.queries.get(query.id) {
            state.machine.forget(is_gone);
        }
    }

    /// Gives the thread a state for `query`, if that wants any of these events.
    #[cold]
    fn make_state(
        &mut self,
        query: &ArmedQuery,
        mut waiting: Range<u64>,
        immediate: Option<&Immediate>,
    ) {
        let mut wanted = u64::from(immediate.is_some_and(|it| it.subject.site(query).is_some()));
        while let Some(queued) = self.thread.queue.next(&mut waiting) {
            wanted += u64::from(match queued {
                Queued::Event(event) => site_of(&event, query).is_some(),
                Queued::Value(value) => {
                    value.is_last && query.site_of(value.id, plan::VALUES).is_some()
                }
            });
        }
        if wanted == 0 {
            return;
        }
        let _own = OwnCode::enter();
        let Some(state) = self.queries.insert(query.id) else {
            return losses::add(Loss::NoMemory, query.id.bit(), wanted);
        };
        let tid = self.thread.tid.load(Relaxed);
        if process::thread_id() == tid {
            self.thread.learn_name();
        }
        state.machine.pid = query.pid.load(Relaxed);
        state.machine.tid = tid;
        state.machine.name = self.thread.name.each_ref().map(|byte| byte.load(Relaxed));
    }

    /// For the thread itself: has each query run the queued events, and then `immediate`. The time
    /// since `began` is charged to them, and left out of the durations of the open calls.
    #[inline]
    pub fn run_own(&mut self, began: Ticks, immediate: Option<&Immediate>) {
        let timing = Timing { stopwatch: &self.thread.stopwatch, mark: began, prelude: None };
        self.run(Some(timing), immediate);
        self.leave_out(clock::now().since(began));
    }

    /// For another thread: has each query run the queued events. With the caller's `stopwatch`, the
    /// time is charged to them.
    pub fn run_queue(&mut self, stopwatch: Option<&Stopwatch>) {
        let timing = |stopwatch| Timing { stopwatch, mark: clock::now(), prelude: None };
        self.run(stopwatch.map(timing), None);
    }

    fn run(&mut self, mut timing: Option<Timing>, immediate: Option<&Immediate>) {
        let waiting = self.thread.queue.waiting();
        self.for_each_firing(|turn, query| {
            turn.run_query(query, waiting.clone(), immediate, timing.as_mut());
            turn.queries.hand_over_if_requested(query.id);
        });
        self.thread.queue.mark_taken(waiting.end);
    }

    #[inline(always)]
    fn run_query(
        &mut self,
        query: &ArmedQuery,
        mut waiting: Range<u64>,
        immediate: Option<&Immediate>,
        timing: Option<&mut Timing>,
    ) {
        let has_budget = query.budget != Budget::UNLIMITED;
        let mut timing = timing.filter(|_| has_budget);
        if let Some(timing) = &mut timing {
            // After the first query, this passes over the time of those that have no budget.
            let before = timing.stopwatch.lap(&mut timing.mark, query.clock.rate);
            timing.prelude.get_or_insert(before);
        }
        let is_new = self.queries.get(query.id).is_none();
        if is_new {
            self.make_state(query, waiting.clone(), immediate);
        }
        let thread = self.thread;
        let Some((state, results)) = self.queries.get(query.id) else { return };
        let sheddings = query.sheddings.load(Acquire);
        if std::mem::replace(&mut state.sheddings, sheddings) != sheddings {
            state.machine.forget(&|site| query.is_shed(site));
        }

        let mut machine = query.machine(&mut state.machine, &mut results.table);
        let (mut events, mut last_site) = (0, 0);
        // An event that cannot be paid for is not run.
        let mut admit = |costs: &mut Costs, site: &u32| {
            let is_counted = !has_budget || costs.count(*site);
            if is_counted {
                events += 1;
                last_site = *site;
            } else {
                losses::add(Loss::NoMemory, query.id.bit(), 1);
            }
            is_counted
        };
        while let Some(queued) = thread.queue.next(&mut waiting) {
            let event = match queued {
                Queued::Event(event) => event,
                Queued::Value(value) => {
                    // The values of one sled count as one event.
                    let site = query.site_of(value.id, plan::VALUES);
                    if let Some(site) =
                        site.filter(|site| !value.is_last || admit(&mut results.costs, site))
                    {
                        machine.add_values(site, value.record.as_bytes(), value.is_last);
                        if has_budget && value.is_last {
                            results.costs.charge(site, value.evaluation);
                        }
                    }
                    machine.thread.leave_out(value.evaluation);
                    continue;
                }
            };
            let Some(site) = site_of(&event, query).filter(|site| admit(&mut results.costs, site))
            else {
                continue;
            };
            if event.is_entry {
                machine.enter(site, event.time, poll_of(&event), event.stack);
            } else {
                if has_budget && let Some(start) = machine.thread.start_of_innermost(site) {
                    results.costs.add_call_time(site, event.time.since(start));
                }
                machine.exit(site, event.time, poll_of(&event), event.stack);
            }
        }
        // What came before the probes was done for the immediate event, if there is one.
        let mut owes_prelude = immediate.is_none();
        if let Some(immediate) = immediate
            && let Some(site) =
                immediate.subject.site(query).filter(|site| admit(&mut results.costs, site))
        {
            (immediate.fire)(&mut machine, site);
            owes_prelude = true;
        }
        if events == 0 {
            return;
        }

        if results.table.is_filling() && !std::mem::replace(&mut results.has_woken_server, true) {
            let _own = OwnCode::enter();
            SERVERS_WAKEUP.wake();
            NEXT_CHILD_ROUND.fetch_min(1, Relaxed);
        }
        if let Some(timing) = timing {
            let prelude = timing.prelude.filter(|_| owes_prelude).unwrap_or_default();
            let ticks = timing.stopwatch.lap(&mut timing.mark, query.clock.rate).0 + prelude.0;
            if is_new {
                results.costs.setup_ticks += ticks;
            } else if events <= FEW_EVENTS {
                results.costs.charge(last_site, Ticks(ticks));
            } else {
                results.costs.shared_ticks += ticks;
            }
        }
        self.queries.set_has_results(query.id, true);
    }
}
