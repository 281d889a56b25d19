//! Runs a thread's events through each query's machine, and measures what that costs.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::{Duration, Instant};

use luge_format::{Budget, Ticks};
use luge_query::Poll;
use luge_query::protocol::Loss;

use luge_recorder::plan;
use luge_recorder::query_queue::{self, Queued, QueuedPoll};
use luge_sys::lock::Guard;
use luge_sys::memory::MappedBox;
use luge_sys::{OwnCode, clock, process};

use super::armed::{ArmedQuery, FIRING, Machine, NEXT_CHILD_ROUND, SERVERS_WAKEUP};
use super::cost::Costs;
use super::stopwatch::Stopwatch;
use super::thread::{self, QueryThread, Results, ThreadQueryState};
use super::{losses, plans};
use crate::features::messages::ChannelRing;

/// How long anyone waits for a turn. A server holds one for microseconds, unless it is preempted.
pub const TURN_TIMEOUT: Duration = Duration::from_secs(1);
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
fn site_of(event: &Queued, query: &ArmedQuery) -> Option<u32> {
    query.site_of(event.id, if event.is_entry { plan::ENTRY } else { plan::EXIT })
}

#[inline(always)]
fn poll_of(event: &Queued) -> Poll {
    match event.poll {
        QueuedPoll::FirstOrNone => Poll::FirstOrNone,
        QueuedPoll::Last(born) => Poll::Ready(born),
        QueuedPoll::Other => Poll::Other,
    }
}

/// Gives `visit` the turn of each thread. Returns whether it got them all in time.
pub fn with_each(visit: &mut dyn FnMut(&mut Turn)) -> bool {
    let (began, mut has_all) = (Instant::now(), true);
    thread::visit_all(&mut |thread| match thread
        .turn_within(TURN_TIMEOUT.saturating_sub(began.elapsed()))
    {
        Some(mut turn) => visit(&mut turn),
        None => has_all = false,
    });
    has_all
}

impl QueryThread {
    #[inline]
    pub fn try_turn(&self) -> Option<Turn<'_>> {
        self.turn.try_lock().map(|held| Turn { thread: self, _held: held })
    }

    pub fn turn_within(&self, timeout: Duration) -> Option<Turn<'_>> {
        self.turn.lock_within(timeout).map(|held| Turn { thread: self, _held: held })
    }

    /// The turn, for the thread itself.
    #[inline]
    pub fn own_turn(&self) -> Option<Turn<'_>> {
        let turn = self.try_turn().or_else(|| self.wait_for_server());
        self.is_shut_out.store(turn.is_none(), Relaxed);
        turn
    }

    /// Sleeping lets a preempted server finish. One that has been stopped is waited for only once.
    #[cold]
    fn wait_for_server(&self) -> Option<Turn<'_>> {
        let _own = OwnCode::enter();
        if self.is_shut_out.load(Relaxed) { None } else { self.turn_within(TURN_TIMEOUT) }
    }

    /// Frees the state for `query` of a thread that has ended, if its results have been taken. Returns
    /// whether no query has anything left there. Only the query's server may.
    pub fn release(&self, query: &ArmedQuery) -> bool {
        let unread = [&self.has_news, &self.requested, &self.handed_over];
        if unread.iter().any(|set| set.load(Acquire) & 1 << query.place != 0)
            || self.has_waiting_events()
        {
            return false;
        }
        let Some(mut turn) = self.try_turn() else { return false };
        drop(turn.remove_state(query));
        !turn.has_states()
    }
}

/// The holder of a thread's turn.
pub struct Turn<'a> {
    pub thread: &'a QueryThread,
    _held: Guard<'a, ()>,
}

/// Measures one run, query by query.
struct Timing<'a> {
    stopwatch: &'a Stopwatch,
    /// Where the stretch of the run that has not been measured begins.
    mark: Ticks,
    /// The time before the first probe, such as that of reading an import's values, once it is known.
    prelude: Option<Ticks>,
}

impl<'a> Turn<'a> {
    fn state(&self, query: &ArmedQuery) -> Option<&ThreadQueryState> {
        // SAFETY: a state is freed only once the holder of its turn has taken it out.
        let state = unsafe { self.thread.states[query.place].load(Relaxed).as_ref() };
        state.filter(|it| it.serial.load(Relaxed) == query.serial)
    }

    /// The results that the probes of `query` add to on this thread.
    pub fn results(&mut self, query: &ArmedQuery) -> Option<&mut Results> {
        // SAFETY: this holds the turn.
        self.state(query).map(|state| unsafe { &mut *state.current_results() })
    }

    /// Takes away the thread's state for a query. Only that query's server may.
    pub fn remove_state(&mut self, query: &ArmedQuery) -> Option<MappedBox<ThreadQueryState>> {
        for set in [&self.thread.has_news, &self.thread.requested, &self.thread.handed_over] {
            set.fetch_and(!(1 << query.place), Relaxed);
        }
        // SAFETY: this holds the turn, and the server is not using the results that were handed over.
        unsafe {
            MappedBox::from_raw(self.thread.states[query.place].swap(ptr::null_mut(), Relaxed))
        }
    }

    pub fn has_states(&self) -> bool {
        self.thread.states.iter().any(|it| !it.load(Relaxed).is_null())
    }

    /// Leaves `spent` out of the durations of the thread's open calls.
    pub fn leave_out(&mut self, spent: Ticks) {
        for state in &self.thread.states {
            // SAFETY: this holds the turn, and a state is freed only once its holder has taken it out.
            if let Some(own) = unsafe { state.load(Relaxed).as_ref().map(|it| &mut *it.own.get()) }
            {
                own.spent = own.spent.wrapping_add(spent.0);
            }
        }
    }

    /// Drops the open calls of those sites.
    pub fn forget_calls(&mut self, query: &ArmedQuery, is_gone: &dyn Fn(u32) -> bool) {
        if let Some(state) = self.state(query) {
            // SAFETY: this holds the turn.
            unsafe { (*state.own.get()).forget(is_gone) };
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
        while let Some(event) = self.thread.queue.next(&mut waiting) {
            wanted += u64::from(site_of(&event, query).is_some());
        }
        if wanted == 0 {
            return;
        }
        let _own = OwnCode::enter();
        let Some(mut new) = MappedBox::<ThreadQueryState>::zeroed() else {
            return losses::add(Loss::NoMemory, 1 << query.place, wanted);
        };
        let tid = self.thread.tid.load(Relaxed);
        if process::thread_id() == tid {
            self.thread.learn_name();
        }
        new.serial.store(query.serial, Relaxed);
        let own = new.own.get_mut();
        (own.pid, own.tid) = (query.pid.load(Relaxed), tid);
        own.name = self.thread.name.each_ref().map(|byte| byte.load(Relaxed));
        // A state that is still there is of a query whose server gave up waiting for this turn. It is
        // leaked, because the new server may be looking at it.
        self.thread.states[query.place].store(new.into_raw().as_ptr(), Release);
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
        for slot in &FIRING {
            // SAFETY: a query is freed only once it is out of its slot and has then had every turn.
            let Some(query) = (unsafe { slot.load(SeqCst).as_ref() }) else { continue };
            self.run_query(query, waiting.clone(), immediate, timing.as_mut());
            self.hand_over_if_asked(query);
        }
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
        let is_new = self.state(query).is_none();
        if is_new {
            self.make_state(query, waiting.clone(), immediate);
        }
        let (thread, Some(state)) = (self.thread, self.state(query)) else { return };
        // SAFETY: this holds the turn.
        let (own, results) = unsafe { (&mut *state.own.get(), &mut *state.current_results()) };
        let sheddings = query.sheddings.load(Acquire);
        if state.sheddings.load(Relaxed) != sheddings {
            state.sheddings.store(sheddings, Relaxed);
            own.forget(&|site| query.is_shed(site));
        }

        let mut machine = query.machine(own, &mut results.table);
        let (mut events, mut last_site) = (0, 0);
        // An event that cannot be paid for is not run.
        let mut admit = |costs: &mut Costs, site: &u32| {
            let is_counted = !has_budget || costs.count(*site);
            if is_counted {
                events += 1;
                last_site = *site;
            } else {
                losses::add(Loss::NoMemory, 1 << query.place, 1);
            }
            is_counted
        };
        while let Some(event) = thread.queue.next(&mut waiting) {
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

        thread.has_news.store(thread.has_news.load(Relaxed) | 1 << query.place, Relaxed);
        if results.table.is_filling() && !std::mem::replace(&mut results.has_woken_server, true) {
            let _own = OwnCode::enter();
            SERVERS_WAKEUP.wake();
            NEXT_CHILD_ROUND.fetch_min(1, Relaxed);
        }
        let Some(timing) = timing else { return };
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

    /// If the server of `query` has asked, leaves the results so far to it, and goes on in the other results.
    #[inline(always)]
    fn hand_over_if_asked(&mut self, query: &ArmedQuery) {
        let (thread, bit) = (self.thread, 1 << query.place);
        if thread.requested.load(Acquire) & bit == 0 {
            return;
        }
        if let Some(state) = self.state(query) {
            state.swap_results();
            thread.has_news.fetch_and(!bit, Relaxed);
            thread.handed_over.fetch_or(bit, Release);
        }
        thread.requested.fetch_and(!bit, Release);
    }
}
