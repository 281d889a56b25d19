//! One query, as its server has it: its timers, what the threads have gathered, and its budget.

use std::io;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use luge_format::{Budget, Ticks};
use luge_query::code::Timer;

use super::thread::{self, BORN, LOST, Part, Probed, READING, SWEEP_THREADS, Side, Turn};
use super::{IS_EXITING, LIVE, Live, NO_SITE, SERVED, SERVERS};
use crate::engine::arch::cpu;
use crate::engine::budget::{self, Load};
use crate::engine::control;
use crate::engine::os::{self, Courtesy, Pause, memory};
use crate::engine::thread::Pace;

/// How often threads are checked for having ended, unless many have come.
const SWEEP: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(1);
/// Beyond what is measured, in quarters of a recorded call: an event's sled, its reading of the
/// clock, and the saving of every register for a batch.
const QUARTERS: [u64; 3] = [1, 2, 16];

pub struct Asked {
    live: Arc<Live>,
    /// Where its timers run.
    timed: Option<NonNull<Part>>,
    budget: Budget,
    cost_of_1000: Ticks,
    /// Each site's load in this window, the time and processor time at its start, and those of this round.
    loads: Vec<Load>,
    window_ns: [u64; 2],
    round_ns: u64,
    too_hot: Vec<u32>,
    lost: u64,
    swept: (Instant, u64),
    /// Keeps `exit` waiting.
    serving: Option<Serving>,
}

// SAFETY: it owns what `timed` points at.
unsafe impl Send for Asked {}

pub struct Serving(());

impl Drop for Serving {
    fn drop(&mut self) {
        SERVERS.fetch_sub(1, SeqCst);
    }
}

fn clocks_ns() -> [u64; 2] {
    [libc::CLOCK_MONOTONIC, libc::CLOCK_PROCESS_CPUTIME_ID].map(os::clock_ns)
}

/// Gives `visit` the turn of each thread that it `wants`, and frees a thread for which that says so.
/// Returns whether it had them all within `patience`.
fn each_turn(
    patience: Duration,
    wants: &dyn Fn(&Probed) -> bool,
    visit: &mut dyn FnMut(&Probed, Turn) -> bool,
) -> bool {
    let (_reading, began, mut has_all) = (READING.lock(), Instant::now(), true);
    for slot in thread::slots() {
        let Some(address) = NonNull::new(slot.load(SeqCst)) else { continue };
        // SAFETY: only the holder of `READING` frees a thread.
        let (thread, mut pause) = (unsafe { address.as_ref() }, Pause::new());
        if !wants(thread) {
            continue;
        }
        let turn = loop {
            match thread.turn() {
                None if began.elapsed() < patience => pause.wait(),
                turn => break turn,
            }
        };
        has_all &= turn.is_some();
        if turn.is_some_and(|turn| visit(thread, turn)) {
            slot.store(ptr::null_mut(), SeqCst);
            // SAFETY: the thread has ended, and no other server is looking.
            unsafe { memory::free(address) };
        }
    }
    has_all
}

impl Live {
    /// Drops the open calls of those sites on every thread.
    pub(super) fn forget(&self, is_gone: &dyn Fn(u32) -> bool) {
        each_turn(PATIENCE, &|_| true, &mut |_, mut turn| {
            turn.run(None, &|_| ());
            // SAFETY: this holds the turn.
            turn.part(self.place, self)
                .inspect(|part| unsafe { (*part.own.get()).forget(is_gone) });
            false
        });
    }
}

impl Asked {
    pub(super) fn new(live: Arc<Live>, budget: Budget) -> Self {
        SERVERS.fetch_add(1, SeqCst);
        SERVED.store(live.pid, SeqCst);
        let load = |(bound, id): (&luge_query::Bound, u32)| Load {
            id,
            pace: Pace::default(),
            cost_ns: 0,
            is_precious: bound.site.clauses.iter().any(|it| !it.is_empty()),
        };
        let (loads, window_ns) =
            (live.query.sites().iter().zip(0..).map(load).collect(), clocks_ns());
        Self {
            live,
            timed: memory::leak(),
            budget,
            cost_of_1000: cpu::cost_of_1000_calls(),
            loads,
            window_ns,
            round_ns: window_ns[0],
            too_hot: Vec::new(),
            lost: LOST.load(Relaxed),
            swept: (Instant::now(), BORN.load(Relaxed)),
            serving: Some(Serving(())),
        }
    }

    /// Runs `BEGIN`, and then lets the other probes fire.
    pub(super) fn begin(&mut self) -> Option<()> {
        self.timed?;
        // Events from while the sleds were being switched are not for it.
        each_turn(
            PATIENCE,
            &|it| it.queued.load(Relaxed) != it.taken.load(Relaxed),
            &mut |_, mut turn| (turn.run(None, &|_| ()), false).1,
        );
        self.fire(Timer::Begin);
        LIVE[self.live.place].store(Arc::as_ptr(&self.live).cast_mut(), SeqCst);
        Some(())
    }

    pub fn timers(&self) -> &[(Timer, u16)] {
        self.live.query.timers()
    }

    fn with_timed(&self, work: &mut dyn FnMut(luge_query::Machine)) {
        let Some(part) = self.timed else { return };
        // SAFETY: the part is this one's own, and `work` does not come back here.
        let (own, side) = unsafe { (&mut *part.as_ref().own.get(), &mut *part.as_ref().side()) };
        own.pid = self.live.pid;
        work(self.live.machine(own, &mut side.table));
    }

    pub fn fire(&self, wanted: Timer) {
        for &(_, clause) in self.timers().iter().filter(|it| it.0 == wanted) {
            self.with_timed(&mut |mut machine| machine.timer(clause, cpu::now()));
        }
    }

    pub fn tick(&self, clause: u16) {
        if !self.live.shared().has_exited.load(Relaxed) {
            self.with_timed(&mut |mut machine| machine.timer(clause, cpu::now()));
        }
    }

    pub fn take_timed(&self) -> Vec<u8> {
        let mut table = Vec::new();
        self.with_timed(&mut |machine| machine.table.take(machine.query, &mut table));
        table
    }

    pub fn is_over(&self) -> bool {
        self.live.shared().has_exited.load(Relaxed) || IS_EXITING.load(SeqCst)
    }

    /// Only `END` fires after this.
    pub fn close(&self) {
        self.live.shared().has_exited.store(true, SeqCst);
    }

    /// Gives `send` each thread's table. Returns how many events have been lost since the last time.
    pub fn collect(
        &mut self,
        patience: Duration,
        send: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<u64> {
        let (live, bit) = (self.live.clone(), 1 << self.live.place);
        let sweeps = self.swept.0.elapsed() > SWEEP
            || BORN.load(Relaxed) - self.swept.1 >= SWEEP_THREADS / 2;
        if sweeps {
            self.swept = (Instant::now(), BORN.load(Relaxed));
        }
        let (has_ended, mut sides, mut ended) =
            (std::cell::Cell::new(false), Vec::new(), Vec::new());
        let wants = |it: &Probed| {
            has_ended.set(sweeps && os::has_ended(it.tid.load(Relaxed)));
            has_ended.get()
                || it.has_news.load(Relaxed) & bit != 0
                || it.queued.load(Relaxed) != it.taken.load(Relaxed)
        };
        // All turns first, straight after a sleep, when this thread is least likely to be preempted in one.
        let has_all = each_turn(patience, &wants, &mut |thread, mut turn| {
            if thread.queued.load(Relaxed) != thread.taken.load(Relaxed) {
                turn.run(None, &|_| ());
            }
            thread.has_news.fetch_and(!bit, Relaxed);
            let side = turn.part(live.place, &live).map(Part::flip);
            let part = has_ended.get().then(|| turn.take_part(live.place)).flatten();
            let is_done = has_ended.get() && !turn.has_parts();
            drop(turn);
            sides.extend(side);
            ended.extend(part);
            is_done
        });
        let now_ns = clocks_ns()[0];
        let (passed_ns, mut table, mut sent, mut courtesy) = (
            now_ns - std::mem::replace(&mut self.round_ns, now_ns),
            Vec::new(),
            Ok(()),
            Courtesy::new(),
        );
        for side in sides {
            // SAFETY: the thread now uses its other side, until this flips them again, and only this frees its part.
            let side = unsafe { &mut *side };
            self.weigh(side, passed_ns);
            if !side.table.is_empty() {
                table.clear();
                side.table.take(&live.query, &mut table);
                sent = sent.and_then(|()| send(&table));
            }
            courtesy.give_way();
        }
        // SAFETY: they have been taken from their threads.
        ended.into_iter().for_each(|part| unsafe { memory::free(part) });
        // A thread that is stuck in a probe at the end keeps its last results.
        let stuck =
            u64::from(!has_all && live.shared().has_exited.load(Relaxed) && patience >= PATIENCE);
        let lost = LOST.load(Relaxed);
        sent.map(|()| lost - std::mem::replace(&mut self.lost, lost) + stuck)
    }

    /// Takes the counts of one thread's round, of which each site gets its share of the time spent.
    fn weigh(&mut self, side: &mut Side, passed_ns: u64) {
        let (sites, rate) = (
            side.sites.get(..std::mem::take(&mut side.sites_len)).unwrap_or_default(),
            self.live.clock.rate,
        );
        let quarters_ns = |count: u64| rate.ns(self.cost_of_1000).saturating_mul(count) / 4000;
        let spent_ns = rate.ns(Ticks(side.spent)) + quarters_ns(side.batches * QUARTERS[2]);
        let (all, mut loads) =
            (sites.iter().map(|&it| u64::from(side.events[it as usize])).sum::<u64>(), Vec::new());
        for &site in sites {
            let calls = u64::from(std::mem::take(&mut side.events[site as usize]));
            let quarters = QUARTERS[0]
                + QUARTERS[1] * u64::from(self.live.query.sites()[site as usize].is_timed);
            let (cost_ns, sum) = (
                spent_ns.saturating_mul(calls) / all + quarters_ns(calls * quarters),
                &mut self.loads[site as usize],
            );
            (sum.pace.calls, sum.cost_ns) =
                (sum.pace.calls + calls, sum.cost_ns.saturating_add(cost_ns));
            loads.push(Load { pace: Pace { calls, ticks: 0 }, cost_ns, ..*sum });
        }
        (side.spent, side.batches, side.has_rung) = (0, 0, false);
        if self.budget != Budget::UNLIMITED && passed_ns >= *budget::WINDOW_NS.start() {
            budget::fit(&loads, self.budget, passed_ns, &mut self.too_hot);
        }
    }

    /// Switches off the sites that are too hot, and returns them.
    pub fn keep_to_budget(&mut self) -> Vec<u32> {
        let now_ns = clocks_ns();
        let [passed_ns, used_ns] = [0, 1].map(|at| now_ns[at].saturating_sub(self.window_ns[at]));
        if self.budget != Budget::UNLIMITED && passed_ns >= *budget::WINDOW_NS.start() {
            let loads: Vec<_> = self.loads.iter().copied().filter(|it| it.pace.calls > 0).collect();
            budget::fit(
                &loads,
                self.budget,
                used_ns.max(passed_ns / budget::LEAST_BUSY),
                &mut self.too_hot,
            );
            self.loads.iter_mut().for_each(|it| (it.pace.calls, it.cost_ns) = (0, 0));
            self.window_ns = now_ns;
        }
        let (live, too_hot, mut shed) =
            (&*self.live, std::mem::take(&mut self.too_hot), Vec::new());
        let is_too_hot = |site: u32| too_hot.binary_search(&site).is_ok();
        if !too_hot.is_empty() {
            let slots = live.by_id.iter().chain(live.by_channel.iter().map(|it| &it.1));
            shed.extend(
                slots.filter(|it| is_too_hot(it.load(Relaxed))).map(|it| it.swap(NO_SITE, Relaxed)),
            );
            // If this fails, the sleds that stay on do nothing.
            let _ = control::lock().and_then(|mut control| control.plan_queries(live));
            live.forget(&is_too_hot);
        }
        shed
    }

    /// A warning for each site whose sleds a handler has rewritten since the last time.
    pub fn take_disturbances(&self) -> Vec<String> {
        let sites = std::mem::take(&mut *self.live.disturbed.lock());
        let warning = |&site: &u32| {
            format!(
                "a handler for `{}` came or went, so some of its calls are missed",
                self.live.query.names[site as usize]
            )
        };
        sites.iter().map(warning).collect()
    }

    /// Undoes its patches. `exit` waits until the result is dropped.
    pub fn detach(mut self) -> Option<Serving> {
        self.serving.take()
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        let live = &self.live;
        LIVE[live.place].store(ptr::null_mut(), SeqCst);
        let has_all = each_turn(PATIENCE, &|_| true, &mut |thread, mut turn| {
            // First, or it might go on to have more.
            let has_ended = os::has_ended(thread.tid.load(Relaxed));
            let (part, is_spare) = (turn.take_part(live.place), !turn.has_parts());
            let is_idle = thread.queued.load(Relaxed) == thread.taken.load(Relaxed)
                || SERVERS.load(SeqCst) <= 1;
            drop(turn);
            // SAFETY: it has been taken from its thread.
            part.into_iter().for_each(|part| unsafe { memory::free(part) });
            has_ended && is_spare && is_idle
        });
        if !has_all {
            // A thread may yet resume inside it.
            std::mem::forget(live.clone());
        }
        // SAFETY: it is this one's own.
        self.timed.into_iter().for_each(|part| unsafe { memory::free(part) });
        if let Ok(mut control) = control::lock() {
            control.queries.retain(|it| !Arc::ptr_eq(it, live));
            let _ = control.plan_queries(live);
        }
    }
}
