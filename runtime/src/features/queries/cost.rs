//! What a query costs, and which of its sites must go for it to keep to its budget.

use std::collections::BTreeMap;

use luge_format::Ticks;
use luge_query::code::MAX_SITES;
use luge_query::{Buffer, Fault};
use zerocopy::FromZeros;

use luge_recorder::ledger::CallTime;
use luge_sys::buffer::MappedList;
use luge_sys::clock;

use super::armed::{ArmedQuery, plan_of_site};
use super::memory::GrowingBuffer;
use crate::features::hot_functions::{self, Load};

/// Freeing a thread's state costs about as much as making it, and is charged along with that.
const SETUP_AND_TEARDOWN: u64 = 2;
/// So much setting up is not charged, because the threads of a pool are set up only once.
const FREE_SETUP_NS: u64 = 30_000_000;

#[derive(Clone, Copy, FromZeros)]
struct Tally {
    events: u32,
    /// The time that is known to be this site's own.
    ticks: u32,
    /// The time in its calls, if they are timed.
    call_ticks: u64,
}

/// What one thread has spent on one query.
#[derive(FromZeros)]
pub struct Costs {
    /// When the count began, or zero if nothing has been counted.
    since: u64,
    /// The time of batches, which is shared out by events, and that of making the thread's state.
    pub shared_ticks: u64,
    pub setup_ticks: u64,
    /// The sites that have a tally.
    sites_len: usize,
    sites: GrowingBuffer<u32, 32, MAX_SITES>,
    tallies: GrowingBuffer<Tally, 64, MAX_SITES>,
}

impl Costs {
    /// Counts an event of `site`. Returns `false` if there is no memory for that.
    #[inline(always)]
    pub fn count(&mut self, site: u32) -> bool {
        match self.tallies.get_mut(site as usize) {
            Some(Tally { events: events @ 1.., .. }) => {
                *events = events.saturating_add(1);
                true
            }
            _ => self.count_first(site).is_ok(),
        }
    }

    #[cold]
    fn count_first(&mut self, site: u32) -> Result<(), Fault> {
        let place = site as usize;
        self.sites.room(self.sites_len..self.sites_len + 1, Fault::NoMemory)?.fill(site);
        self.tallies
            .room(place..place + 1, Fault::NoMemory)?
            .fill(Tally { events: 1, ..Tally::new_zeroed() });
        self.sites_len += 1;
        if self.since == 0 {
            self.since = clock::now().0;
        }
        Ok(())
    }

    /// Adds to the own time of a site that has been counted.
    pub fn charge(&mut self, site: u32, ticks: Ticks) {
        if let Some(tally) = self.tallies.get_mut(site as usize) {
            tally.ticks = tally.ticks.saturating_add(ticks.0.try_into().unwrap_or(u32::MAX));
        }
    }

    /// Adds to the time in the calls of a site that has been counted.
    #[inline(always)]
    pub fn add_call_time(&mut self, site: u32, ticks: Ticks) {
        if let Some(tally) = self.tallies.get_mut(site as usize) {
            tally.call_ticks = tally.call_ticks.saturating_add(ticks.0);
        }
    }

    fn sites(&self) -> impl Iterator<Item = (u32, Tally)> {
        self.sites[..self.sites_len].iter().map(|&site| (site, self.tallies[site as usize]))
    }

    fn clear(&mut self) {
        for &site in &self.sites[..self.sites_len] {
            self.tallies[site as usize] = Tally::new_zeroed();
        }
        (self.since, self.shared_ticks, self.setup_ticks, self.sites_len) = (0, 0, 0, 0);
    }
}

/// The time over which costs are compared with the budget.
struct Window {
    began_ns: u64,
    processor_ns: u64,
    free_setup_ns: u64,
}

/// How long a window was.
struct Spans {
    passed_ns: u64,
    /// The processor time that the whole process is taken to have used.
    busy_ns: u64,
}

impl Window {
    fn new() -> Self {
        Self {
            began_ns: clock::monotonic_ns(),
            processor_ns: clock::process_cpu_ns(),
            free_setup_ns: FREE_SETUP_NS,
        }
    }

    /// Begins the next window, if this one is long enough.
    fn end(&mut self) -> Option<Spans> {
        let passed_ns = clock::monotonic_ns().saturating_sub(self.began_ns);
        if passed_ns < *hot_functions::WINDOW_NS.start() {
            return None;
        }
        let next = Self { free_setup_ns: self.free_setup_ns, ..Self::new() };
        let used_ns = next.processor_ns.saturating_sub(self.processor_ns);
        *self = next;
        Some(Spans { passed_ns, busy_ns: used_ns.max(passed_ns / hot_functions::LEAST_BUSY) })
    }

    /// Empties `costs`, and gives `add` each site that is still on, with its whole cost.
    fn take(&mut self, query: &ArmedQuery, costs: &mut Costs, mut add: impl FnMut(SiteCost)) {
        let rate = query.clock.rate;
        let setup_ns = rate.ns(Ticks(costs.setup_ticks)).saturating_mul(SETUP_AND_TEARDOWN);
        let free_ns = setup_ns.min(self.free_setup_ns);
        self.free_setup_ns -= free_ns;
        let shared_ns = rate.ns(Ticks(costs.shared_ticks)).saturating_add(setup_ns - free_ns);
        let all_events: u64 = costs.sites().map(|(_, tally)| u64::from(tally.events)).sum();
        for (site, tally) in costs.sites().filter(|it| !query.is_shed(it.0)) {
            let events = u64::from(tally.events);
            let of_1000_ns = query.event_costs.of_1000_ns(plan_of_site(&query.program, site));
            let unmeasured_ns = of_1000_ns.saturating_mul(events) / 1000;
            let share_ns = shared_ns.saturating_mul(events) / all_events;
            let ns = rate.ns(Ticks(tally.ticks.into())) + share_ns + unmeasured_ns;
            add(SiteCost { site, ns, in_calls: Ticks(tally.call_ticks) });
        }
        costs.clear();
    }
}

struct SiteCost {
    site: u32,
    ns: u64,
    in_calls: Ticks,
}

/// One thread's costs in the current window.
struct ThreadCosts {
    since: Ticks,
    sites: Vec<SiteCost>,
}

/// Keeps the budget of a query that has a server. It must fit each thread, and the whole process.
pub struct ServerBudget {
    window: Window,
    by_thread: BTreeMap<u32, ThreadCosts>,
}

impl ServerBudget {
    pub fn new() -> Self {
        Self { window: Window::new(), by_thread: BTreeMap::new() }
    }

    pub fn add(&mut self, query: &ArmedQuery, tid: u32, costs: &mut Costs) {
        if costs.since == 0 {
            return costs.clear();
        }
        let new = ThreadCosts { since: Ticks(costs.since), sites: Vec::new() };
        let thread = self.by_thread.entry(tid).or_insert(new);
        self.window.take(query, costs, |cost| thread.sites.push(cost));
    }

    /// The sites to shed, in order. There are none until a window is over.
    pub fn too_hot(&mut self, query: &ArmedQuery) -> Vec<u32> {
        let (mut too_hot, mut of_process) = (Vec::new(), Vec::new());
        let Some(spans) = self.window.end() else { return too_hot };
        for mut thread in std::mem::take(&mut self.by_thread).into_values() {
            // A thread that was late with its costs has gathered them over more than this window.
            let time_ns =
                spans.passed_ns.max(query.clock.rate.ns(clock::now().since(thread.since)));
            hot_functions::fit(
                &loads(query, &mut thread.sites),
                query.budget,
                time_ns,
                &mut too_hot,
            );
            of_process.append(&mut thread.sites);
        }
        hot_functions::fit(
            &loads(query, &mut of_process),
            query.budget,
            spans.busy_ns,
            &mut too_hot,
        );
        too_hot
    }
}

/// The most cost for the least time in calls goes first, so a request's handler outlasts what it calls. Of
/// sites that are not timed, that is the costliest. Sites that only give `stack` its frames go before all.
fn load(query: &ArmedQuery, SiteCost { site, ns, in_calls }: SiteCost) -> Load {
    let is_precious = query.program.site(site).is_some_and(|bound| bound.site.has_clauses());
    let usage =
        CallTime { ticks: in_calls.max(query.clock.rate.ticks(ns)).0, ..CallTime::default() };
    Load { id: site, usage, cost_ns: ns, is_precious }
}

/// One load for each site of `costs`.
fn loads(query: &ArmedQuery, costs: &mut [SiteCost]) -> Vec<Load> {
    costs.sort_by_key(|cost| cost.site);
    let mut loads = Vec::new();
    for of_site in costs.chunk_by(|a, b| a.site == b.site) {
        let ns = of_site.iter().map(|cost| cost.ns).sum();
        let in_calls = of_site.iter().fold(0u64, |sum, cost| sum.saturating_add(cost.in_calls.0));
        loads.push(load(query, SiteCost { site: of_site[0].site, ns, in_calls: Ticks(in_calls) }));
    }
    loads
}

/// Keeps the budget of a query in a forked child, where nothing may be allocated.
pub struct ChildBudget {
    window: Window,
    /// The whole cost of each site, as its own time.
    totals: Costs,
}

impl ChildBudget {
    pub fn new() -> Self {
        Self { window: Window::new(), totals: Costs::new_zeroed() }
    }

    pub fn add(&mut self, query: &ArmedQuery, costs: &mut Costs) {
        self.window.take(query, costs, |SiteCost { site, ns, in_calls }| {
            self.totals.count(site);
            self.totals.add_call_time(site, in_calls);
            self.totals.charge(site, query.clock.rate.ticks(ns));
        });
    }

    /// If a window is over and cost too much, gives `shed` the sites that must go.
    pub fn check(&mut self, query: &ArmedQuery, shed: impl FnOnce(&mut dyn Iterator<Item = u32>)) {
        let Some(spans) = self.window.end() else { return };
        let mut loads = MappedList::new();
        for (site, tally) in self.totals.sites() {
            let ns = query.clock.rate.ns(Ticks(tally.ticks.into()));
            loads.push(load(query, SiteCost { site, ns, in_calls: Ticks(tally.call_ticks) }));
        }
        self.totals.clear();
        let too_hot = hot_functions::too_hot(&mut loads, query.budget, spans.busy_ns, &|_| false);
        if !too_hot.is_empty() {
            shed(&mut too_hot.iter().map(|load| load.id));
        }
    }
}
