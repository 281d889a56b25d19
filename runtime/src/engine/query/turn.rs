//! Runs a thread's events through each query's machine, and measures what that costs.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use luge_format::record::{ENTER, ID_SHIFT};
use luge_format::{Budget, Ticks};
use luge_query::Poll;
use luge_query::protocol::Loss;

use super::cost::Costs;
use super::memory::Mapped;
use super::stopwatch::Stopwatch;
use super::thread::{NOT_RECORDED, OF_FIRST_OR_LAST_POLL, OF_POLL, Part, Probed, QUEUE, Side};
use super::{BELL, LIVE, Live, Machine, child, losses, plan};
use crate::engine::arch::cpu;
use crate::engine::black_box::Ring;
use crate::engine::os::lock::Guard;
use crate::engine::os::{self, OwnCode};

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
    Channel(&'a Ring),
}

impl Subject<'_> {
    #[inline]
    fn site(self, live: &Live) -> Option<u32> {
        match self {
            Self::Function { id, wanted } => live.site_of(id, wanted),
            Self::Channel(ring) => live.site_of_channel(ring),
        }
    }

    /// Counts an event as lost to the queries that wanted it.
    #[cold]
    pub fn lose(self, cause: Loss) {
        let queries = match self {
            Self::Function { id, wanted } => plan::wanted_by(id, wanted == plan::EXIT),
            Self::Channel(_) => plan::messages_wanted_by(),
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

/// An event that waits in a thread's queue.
struct Queued {
    /// The function's key, with the record's tag and the flags of a poll.
    bits: u32,
    stack: u32,
    time: Ticks,
    poll: Poll,
}

impl Queued {
    /// Takes the first event off those that are `waiting`.
    #[inline(always)]
    fn take(thread: &Probed, waiting: &mut Range<u64>) -> Option<Self> {
        let mut next = || {
            let [head, time] = &thread.queue[waiting.next()? as usize % QUEUE];
            Some((head.load(Relaxed), time.load(Relaxed)))
        };
        let (head, time) = next()?;
        let bits = head as u32;
        let poll = if bits & OF_POLL == 0 {
            Poll::Whole
        } else if bits & OF_FIRST_OR_LAST_POLL == 0 {
            Poll::Other
        } else if head & ENTER != 0 {
            Poll::Whole
        } else {
            let (_, birth) = next()?;
            Poll::Ready(Ticks(birth & !NOT_RECORDED))
        };
        Some(Self { bits, stack: (head >> 32) as u32, time: Ticks(time), poll })
    }

    #[inline(always)]
    fn is_entry(&self) -> bool {
        u64::from(self.bits) & ENTER != 0
    }

    #[inline(always)]
    fn site(&self, live: &Live) -> Option<u32> {
        live.site_of(self.bits >> ID_SHIFT, if self.is_entry() { plan::ENTRY } else { plan::EXIT })
    }
}

/// The holder of a thread's turn.
pub struct Turn<'a> {
    pub thread: &'a Probed,
    _held: Guard<'a, ()>,
}

/// Measures one run, query by query.
struct Timing<'a> {
    stopwatch: &'a Stopwatch,
    /// Where the part of the run that has not been measured begins.
    mark: Ticks,
    /// The time before the first probe, such as that of reading an import's values, once it is known.
    prelude: Option<Ticks>,
}

impl<'a> Turn<'a> {
    #[inline]
    pub fn new(thread: &'a Probed, held: Guard<'a, ()>) -> Self {
        Self { thread, _held: held }
    }

    fn part(&self, live: &Live) -> Option<&Part> {
        // SAFETY: a part is freed only once the holder of its turn has taken it out.
        let part = unsafe { self.thread.parts[live.place].load(Relaxed).as_ref() };
        part.filter(|it| it.serial.load(Relaxed) == live.serial)
    }

    /// The side that the probes of `live` use on this thread.
    pub fn side(&mut self, live: &Live) -> Option<&mut Side> {
        // SAFETY: this holds the turn.
        self.part(live).map(|part| unsafe { &mut *part.side() })
    }

    /// Takes away the thread's share of a query. Only that query's server may.
    pub fn remove_part(&mut self, live: &Live) -> Option<Mapped<Part>> {
        for set in [&self.thread.has_news, &self.thread.requested, &self.thread.handed_over] {
            set.fetch_and(!(1 << live.place), Relaxed);
        }
        // SAFETY: this holds the turn, and the server is not using the side that was handed over.
        unsafe { Mapped::from_raw(self.thread.parts[live.place].swap(ptr::null_mut(), Relaxed)) }
    }

    pub fn has_parts(&self) -> bool {
        self.thread.parts.iter().any(|it| !it.load(Relaxed).is_null())
    }

    /// Leaves `spent` out of the durations of the thread's open calls.
    pub fn leave_out(&mut self, spent: Ticks) {
        for part in &self.thread.parts {
            // SAFETY: this holds the turn, and a part is freed only once its holder has taken it out.
            if let Some(own) = unsafe { part.load(Relaxed).as_ref().map(|it| &mut *it.own.get()) } {
                own.spent = own.spent.wrapping_add(spent.0);
            }
        }
    }

    /// Drops the open calls of those sites.
    pub fn forget_calls(&mut self, live: &Live, is_gone: &dyn Fn(u32) -> bool) {
        if let Some(part) = self.part(live) {
            // SAFETY: this holds the turn.
            unsafe { (*part.own.get()).forget(is_gone) };
        }
    }

    /// Gives the thread a share of `live`, if that wants any of these events.
    #[cold]
    fn make_part(&mut self, live: &Live, mut waiting: Range<u64>, immediate: Option<&Immediate>) {
        let mut wanted = u64::from(immediate.is_some_and(|it| it.subject.site(live).is_some()));
        while let Some(event) = Queued::take(self.thread, &mut waiting) {
            wanted += u64::from(event.site(live).is_some());
        }
        if wanted == 0 {
            return;
        }
        let _own = OwnCode::new();
        let Some(mut new) = Mapped::<Part>::zeroed() else {
            return losses::add(Loss::NoMemory, 1 << live.place, wanted);
        };
        let tid = self.thread.tid.load(Relaxed);
        if os::thread_id() == tid {
            self.thread.learn_name();
        }
        new.serial.store(live.serial, Relaxed);
        let own = new.own.get_mut();
        (own.pid, own.tid) = (live.pid.load(Relaxed), tid);
        own.name = self.thread.name.each_ref().map(|byte| byte.load(Relaxed));
        // A part that is still there is of a query whose server gave up waiting for this turn. It is
        // leaked, because the new server may be looking at it.
        self.thread.parts[live.place].store(new.into_raw(), Release);
    }

    /// For the thread itself: has each query run the queued events, and then `immediate`. The time
    /// since `began` is charged to them, and left out of the durations of the open calls.
    #[inline]
    pub fn run_own(&mut self, began: Ticks, immediate: Option<&Immediate>) {
        let timing = Timing { stopwatch: &self.thread.stopwatch, mark: began, prelude: None };
        self.run(Some(timing), immediate);
        self.leave_out(cpu::now().since(began));
    }

    /// For another thread: has each query run the queued events. With the caller's `stopwatch`, the
    /// time is charged to them.
    pub fn run_queue(&mut self, stopwatch: Option<&Stopwatch>) {
        let timing = |stopwatch| Timing { stopwatch, mark: cpu::now(), prelude: None };
        self.run(stopwatch.map(timing), None);
    }

    fn run(&mut self, mut timing: Option<Timing>, immediate: Option<&Immediate>) {
        let waiting = self.thread.taken.load(Relaxed)..self.thread.queued.load(Acquire);
        for slot in &LIVE {
            // SAFETY: a query is freed only once it is out of its slot and has then had every turn.
            let Some(live) = (unsafe { slot.load(SeqCst).as_ref() }) else { continue };
            self.run_query(live, waiting.clone(), immediate, timing.as_mut());
            self.hand_over_if_asked(live);
        }
        self.thread.taken.store(waiting.end, Release);
    }

    #[inline(always)]
    fn run_query(
        &mut self,
        live: &Live,
        mut waiting: Range<u64>,
        immediate: Option<&Immediate>,
        timing: Option<&mut Timing>,
    ) {
        let has_budget = live.budget != Budget::UNLIMITED;
        let mut timing = timing.filter(|_| has_budget);
        if let Some(timing) = &mut timing {
            // After the first query, this passes over the time of those that have no budget.
            let before = timing.stopwatch.lap(&mut timing.mark, live.clock.rate);
            timing.prelude.get_or_insert(before);
        }
        let is_new = self.part(live).is_none();
        if is_new {
            self.make_part(live, waiting.clone(), immediate);
        }
        let (thread, Some(part)) = (self.thread, self.part(live)) else { return };
        // SAFETY: this holds the turn.
        let (own, side) = unsafe { (&mut *part.own.get(), &mut *part.side()) };
        let sheddings = live.sheddings.load(Acquire);
        if part.sheddings.load(Relaxed) != sheddings {
            part.sheddings.store(sheddings, Relaxed);
            own.forget(&|site| live.is_shed(site));
        }

        let mut machine = live.machine(own, &mut side.table);
        let (mut events, mut last_site) = (0, 0);
        // An event that cannot be paid for is not run.
        let mut admit = |costs: &mut Costs, site: &u32| {
            let is_counted = !has_budget || costs.count(*site);
            if is_counted {
                events += 1;
                last_site = *site;
            } else {
                losses::add(Loss::NoMemory, 1 << live.place, 1);
            }
            is_counted
        };
        while let Some(event) = Queued::take(thread, &mut waiting) {
            let Some(site) = event.site(live).filter(|site| admit(&mut side.costs, site)) else {
                continue;
            };
            if event.is_entry() {
                machine.enter(site, event.time, event.poll, event.stack);
            } else {
                if has_budget && let Some(start) = machine.own.start_of_innermost(site) {
                    side.costs.add_call_time(site, event.time.since(start));
                }
                machine.exit(site, event.time, event.poll, event.stack);
            }
        }
        // What came before the probes was done for the immediate event, if there is one.
        let mut owes_prelude = immediate.is_none();
        if let Some(immediate) = immediate
            && let Some(site) =
                immediate.subject.site(live).filter(|site| admit(&mut side.costs, site))
        {
            (immediate.fire)(&mut machine, site);
            owes_prelude = true;
        }
        if events == 0 {
            return;
        }

        thread.has_news.store(thread.has_news.load(Relaxed) | 1 << live.place, Relaxed);
        if side.table.is_filling() && !std::mem::replace(&mut side.has_rung, true) {
            let _own = OwnCode::new();
            BELL.ring();
            child::hasten();
        }
        let Some(timing) = timing else { return };
        let prelude = timing.prelude.filter(|_| owes_prelude).unwrap_or_default();
        let ticks = timing.stopwatch.lap(&mut timing.mark, live.clock.rate).0 + prelude.0;
        if is_new {
            side.costs.setup_ticks += ticks;
        } else if events <= FEW_EVENTS {
            side.costs.charge(last_site, Ticks(ticks));
        } else {
            side.costs.shared_ticks += ticks;
        }
    }

    /// If the server of `live` has asked, leaves the results so far to it, and goes on in the other side.
    #[inline(always)]
    fn hand_over_if_asked(&mut self, live: &Live) {
        let (thread, bit) = (self.thread, 1 << live.place);
        if thread.requested.load(Acquire) & bit == 0 {
            return;
        }
        if let Some(part) = self.part(live) {
            part.flip();
            thread.has_news.fetch_and(!bit, Relaxed);
            thread.handed_over.fetch_or(bit, Release);
        }
        thread.requested.fetch_and(!bit, Release);
    }
}
