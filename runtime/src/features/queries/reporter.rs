//! Runs a query's timers, and turns its results into reports. A server does this, or in a forked
//! child whichever thread fires a probe, so nothing here calls the allocator.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use luge_format::{Budget, Sink};
use luge_query::code::{MAX_NAMES, Timer};
use luge_query::protocol::{Gap, Loss, Report};
use luge_query::{Table, ThreadState};
use zerocopy::FromZeros;

use luge_sys::clock;
use luge_sys::memory::MappedBox;

use super::armed::ArmedQuery;
use super::losses::{self, Losses};
use super::memory::Growing;
use super::outbox::Outbox;
use super::plans;
use super::stopwatch::Stopwatch;

/// With so many bytes waiting for the client, outputs are dropped and counted.
const BACKLOG_WITHOUT_OUTPUTS: usize = 4 << 20;
/// With so many bytes waiting, the rows of aggregates are dropped too.
const BACKLOG_WITHOUT_ROWS: usize = 24 << 20;
const TICKS_ARE_LATE: &str =
    "`tick:` clauses cost more than the budget allows, so they fire less often; see `--budget`";

/// The state of a query's timers.
#[derive(FromZeros)]
struct Timers {
    /// For each tick, when it is next due, in nanoseconds since the query began.
    due_ns: [u64; MAX_NAMES],
    /// No tick fires before this, so that the ticks keep to the budget.
    earliest_ns: u64,
    is_late: bool,
    own: ThreadState<Growing>,
}

pub struct Reporter {
    pub query: Arc<ArmedQuery>,
    pub outbox: Outbox,
    timers: MappedBox<Timers>,
    /// What the timers' clauses have aggregated. It is out only while it is being reported.
    timers_table: Option<MappedBox<Table<Growing>>>,
    losses: Losses,
    /// How many of the query's sites and gaps the client knows of.
    known_sites: u32,
    known_gaps: usize,
}

impl Reporter {
    pub fn new(query: Arc<ArmedQuery>) -> Option<Self> {
        let mut timers = MappedBox::<Timers>::zeroed()?;
        timers.own.pid = query.pid.load(Relaxed);
        let (losses, known_sites) = (Losses::new(&query), query.program.names.len() as u32);
        let (outbox, timers_table) = (Outbox::default(), Some(MappedBox::zeroed()?));
        Some(Self { query, outbox, timers, timers_table, losses, known_sites, known_gaps: 0 })
    }

    /// Starts again on a connection that knows only what the client sent.
    pub fn reconnect(&mut self) {
        self.outbox = Outbox::default();
        self.known_sites = self.query.program.names.len() as u32;
    }

    fn now_ns(&self) -> u64 {
        self.query.clock.rate.ns(clock::now().since(self.query.clock.start))
    }

    fn run_clause(&mut self, clause: u16) {
        if let Some(table) = &mut self.timers_table {
            self.query.machine(&mut self.timers.own, table).timer(clause, clock::now());
        }
    }

    /// Reports what the timers have done, as a round of its own.
    fn end_timers(&mut self) {
        if let Some(mut table) = self.timers_table.take() {
            self.table(&mut table);
            self.timers_table = Some(table);
        }
        self.end_round();
    }

    fn fire_all(&mut self, wanted: Timer) {
        let query = self.query.clone();
        for &(_, clause) in query.program.timers().iter().filter(|it| it.0 == wanted) {
            self.run_clause(clause);
        }
        self.end_timers();
    }

    /// Fires `BEGIN`, and starts the ticks.
    pub fn begin(&mut self) {
        self.losses = Losses::new(&self.query);
        self.fire_all(Timer::Begin);
        let now_ns = self.now_ns();
        for (due_ns, (timer, _)) in self.timers.due_ns.iter_mut().zip(self.query.program.timers()) {
            *due_ns = match timer {
                Timer::EveryNs(interval_ns) => now_ns.saturating_add(*interval_ns),
                Timer::Begin | Timer::End => u64::MAX,
            };
        }
    }

    pub fn end(&mut self) {
        self.fire_all(Timer::End);
    }

    pub fn until_next_tick(&self) -> Duration {
        let due_ns = self.timers.due_ns.iter().take(self.query.program.timers().len()).min();
        let next_ns = due_ns.map_or(u64::MAX, |&due_ns| due_ns.max(self.timers.earliest_ns));
        Duration::from_nanos(next_ns.saturating_sub(self.now_ns()))
    }

    /// Fires the ticks that are due. `stopwatch` is the calling thread's.
    pub fn tick(&mut self, stopwatch: &Stopwatch) {
        let (query, now_ns, mut mark) = (self.query.clone(), self.now_ns(), clock::now());
        stopwatch.lap(&mut mark, query.clock.rate);
        for (place, &(timer, clause)) in query.program.timers().iter().enumerate() {
            let due_ns = self.timers.due_ns[place];
            let Timer::EveryNs(interval_ns) = timer else { continue };
            if due_ns > now_ns || query.has_exited() {
                continue;
            }
            self.run_clause(clause);
            // Ticks that a stopped process missed are skipped.
            let next_ns = due_ns.saturating_add(interval_ns);
            self.timers.due_ns[place] =
                if next_ns > now_ns { next_ns } else { now_ns.saturating_add(interval_ns) };
        }
        let cost_ns = query.clock.rate.ns(stopwatch.lap(&mut mark, query.clock.rate));
        let rest_ns =
            cost_ns.saturating_mul(Budget::UNLIMITED.millionths() / query.budget.millionths());
        self.timers.earliest_ns = now_ns.saturating_add(rest_ns);
        let is_outlasted = |it: &(Timer, u16)| matches!(it.0, Timer::EveryNs(ns) if ns < rest_ns);
        if query.program.timers().iter().any(is_outlasted)
            && !std::mem::replace(&mut self.timers.is_late, true)
        {
            self.outbox.report(Report::Warning, |out| out.put(TICKS_ARE_LATE.as_bytes()));
        }
        self.end_timers();
    }

    /// Names the sites that libraries have brought, before anything refers to them.
    fn new_sites(&mut self) {
        while self.known_sites < self.query.program.site_count() {
            let site = self.known_sites;
            let name = self.query.program.name(site).unwrap_or_default();
            let is_async = self.query.program.site(site).is_some_and(|it| it.site.is_async);
            self.outbox.report(Report::Site, |out| {
                out.put_number(is_async.into());
                out.put(name.as_bytes());
            });
            self.known_sites += 1;
        }
    }

    /// Reports what `table` holds, and empties it.
    pub fn table(&mut self, table: &mut Table<Growing>) {
        let (backlog, query) = (self.outbox.backlog(), self.query.id.bit());
        if backlog > BACKLOG_WITHOUT_OUTPUTS {
            losses::add(Loss::UnreadOutput, query, table.discard_outputs());
        }
        if backlog > BACKLOG_WITHOUT_ROWS {
            losses::add(Loss::UnreadRow, query, table.discard_entries());
        }
        if !table.is_empty() {
            self.new_sites();
            self.outbox.report(Report::Table, |out| table.take(out));
        }
    }

    /// Switches `sites` off, and reports them.
    pub fn shed(&mut self, sites: &mut dyn Iterator<Item = u32>) {
        self.new_sites();
        self.outbox.report(Report::Shed, |out| {
            plans::shed(&self.query, &mut sites.inspect(|&site| out.put_number(site.into())));
        });
    }

    pub fn gap(&mut self, gap: Gap, about: &str) {
        report_gap(&mut self.outbox, gap, about);
    }

    /// Reports the new sites, losses and gaps, and that every thread's table has been reported.
    pub fn end_round(&mut self) {
        self.new_sites();
        for &cause in Loss::ALL {
            let count = self.losses.take(cause);
            if count > 0 {
                self.outbox.report(Report::Lost, |out| {
                    out.put_number(cause as u64);
                    out.put_number(count);
                });
            }
        }
        if let Some(gaps) = self.query.gaps.try_lock() {
            for (gap, about) in gaps.iter().skip(self.known_gaps) {
                report_gap(&mut self.outbox, *gap, about);
            }
            self.known_gaps = gaps.len();
        }
        self.outbox.signal(Report::Round);
    }
}

fn report_gap(outbox: &mut Outbox, gap: Gap, about: &str) {
    outbox.report(Report::Gap, |out| {
        out.put_number(gap as u64);
        out.put(about.as_bytes());
    });
}
