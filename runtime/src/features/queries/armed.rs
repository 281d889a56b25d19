//! One query, as traced threads see it.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use luge_format::Budget;
use luge_query::code::MAX_SITES;
use luge_query::protocol::Gap;
use luge_query::{Clock, Host, Needs, Query, SharedState, Table, ThreadState, Value};
use luge_recorder::ids::ById;
use luge_recorder::plan;
use luge_sys::lock::Lock;
use luge_sys::memory::MappedBox;
use luge_sys::wait::Wakeup;
use zerocopy::FromZeros;

use super::event_costs::EventCosts;
use super::memory::{Growing, ReplaceableBox};
use super::statics;
use super::turn::QueryId;
use crate::expose::Exposed;
use crate::features::messages::ChannelRing;
use crate::recording::feature;
use crate::sites::imports::ImportFilter;
use crate::sites::skipped;

/// Woken when servers should look at threads soon.
pub static SERVERS_WAKEUP: Wakeup = Wakeup::new();
/// When the next round of a forked child is due, in ticks. It is zero while each event is reported at once.
pub static NEXT_CHILD_ROUND: AtomicU64 = AtomicU64::new(0);

pub type Machine<'a> = luge_query::Machine<'a, Growing>;

/// What a query wants of each function.
#[derive(FromZeros)]
pub struct Sites {
    /// For each function id: zero, or its site's number above the bits of the query's [plan] for it.
    by_id: ById<AtomicU32>,
    /// A bit for each site that the budget has switched off.
    shed: SiteSet,
    /// A bit for each site of which the client knows that some calls are missed.
    with_gap: SiteSet,
}

#[derive(FromZeros)]
struct SiteSet([AtomicU64; MAX_SITES / 64]);

impl SiteSet {
    fn word(&self, site: u32) -> &AtomicU64 {
        &self.0[site as usize % MAX_SITES / 64]
    }

    fn contains(&self, site: u32) -> bool {
        self.word(site).load(Relaxed) >> (site % 64) & 1 != 0
    }

    /// Returns whether `site` is new to the set.
    fn insert(&self, site: u32) -> bool {
        self.word(site).fetch_or(1 << (site % 64), Relaxed) >> (site % 64) & 1 == 0
    }
}

/// How much of the process's code a query has been fitted to.
#[derive(Clone, Copy, Default)]
pub struct KnownObjects {
    /// The place of the first function that the query has not seen.
    pub next_function: usize,
    /// How many of the patcher's problems it has reported.
    pub problems: usize,
    /// How many objects had been loaded.
    pub loads: u64,
}

/// A query, as traced threads see it.
pub struct ArmedQuery {
    pub program: Query,
    /// The query's variables. A forked child gets new ones.
    pub shared: ReplaceableBox<SharedState<Growing>>,
    pub clock: Clock,
    pub budget: Budget,
    pub event_costs: EventCosts,
    pub id: QueryId,
    /// The process that the query is at work in.
    pub pid: AtomicU32,
    pub sites: MappedBox<Sites>,
    pub by_channel: Vec<(&'static ChannelRing, u32)>,
    /// How often sites have been shed.
    pub sheddings: AtomicU32,
    pub statics: Vec<&'static Exposed>,
    pub imports: ImportFilter,
    pub known_objects: Lock<KnownObjects>,
    /// What the query does not cover. The list only grows.
    pub gaps: Lock<Vec<(Gap, String)>>,
}

impl Host for ArmedQuery {
    fn exposed(&self, place: u32) -> Option<Value> {
        statics::read(self.statics.get(place as usize)?)
    }

    fn snapshot(&self, why: &str) {
        feature::all().for_each(|feature| feature.on_snapshot_wanted(why));
    }

    fn is_signal_stack(&self, stack: u32) -> bool {
        luge_sys::signals::alternate_stack_holds(stack)
    }
}

/// Variables for `query` that are all zero.
pub fn new_variables(query: &Query) -> Option<MappedBox<SharedState<Growing>>> {
    let mut shared = MappedBox::<SharedState<Growing>>::zeroed()?;
    shared.prepare(query).ok()?;
    Some(shared)
}

impl ArmedQuery {
    /// The site of a function, if the query wants the events that have this bit in a plan.
    #[inline(always)]
    pub fn site_of(&self, id: u32, wanted: u8) -> Option<u32> {
        let word = self.sites.by_id.of(id).load(Acquire);
        (word as u8 & wanted != 0).then_some(word >> u8::BITS)
    }

    pub fn plan_of(&self, id: u32) -> u8 {
        self.sites.by_id.of(id).load(Relaxed) as u8
    }

    /// Makes `site` that of the function. Returns `false` if the function had one already.
    pub fn set_site(&self, id: u32, site: u32) -> bool {
        let word = site << u8::BITS | u32::from(plan_of_site(&self.program, site));
        self.sites.by_id.of(id).swap(word, Release) == 0
    }

    pub fn site_of_channel(&self, ring: &ChannelRing) -> Option<u32> {
        let &(_, site) = self.by_channel.iter().find(|it| ptr::eq(it.0, ring))?;
        (!self.is_shed(site)).then_some(site)
    }

    pub fn is_shed(&self, site: u32) -> bool {
        self.sites.shed.contains(site)
    }

    pub fn is_of_this_process(&self) -> bool {
        self.pid.load(Relaxed) == std::process::id()
    }

    pub fn has_exited(&self) -> bool {
        self.shared.has_exited.load(Relaxed)
    }

    /// Only `END` fires after this.
    pub fn close(&self) {
        self.shared.has_exited.store(true, SeqCst);
    }

    pub fn machine<'a>(
        &'a self,
        own: &'a mut ThreadState<Growing>,
        table: &'a mut Table<Growing>,
    ) -> Machine<'a> {
        let (query, shared) = (&self.program, &*self.shared);
        Machine { query, shared, host: self, clock: self.clock, thread: own, table }
    }

    /// Has no probe of these `sites` fire any more.
    pub fn mark_shed(&self, sites: &mut dyn Iterator<Item = u32>) {
        for site in sites {
            self.sites.shed.insert(site);
        }
        for word in self.sites.by_id.used() {
            let known = word.load(Relaxed);
            if known != 0 && self.is_shed(known >> u8::BITS) {
                word.store(0, Relaxed);
            }
        }
        self.sheddings.fetch_add(1, Release);
    }

    /// Notes something that the query does not cover, for its client.
    pub fn add_gap(&self, gap: Gap, about: String) {
        self.gaps.lock().push((gap, about));
    }

    /// Notes that the query misses calls of a function, unless it has already.
    pub fn add_gap_of_site(&self, site: u32, gap: Gap, about: impl FnOnce() -> String) {
        if self.sites.with_gap.insert(site) {
            self.add_gap(gap, about());
        }
    }

    /// Notes the functions whose sleds have stopped working. Returns whether it could look.
    pub fn search_for_uprobes(&self) -> bool {
        let is_wanted = |id, role| self.site_of(id, plan::query_bit(role)).is_some();
        skipped::search(&is_wanted, &mut |id, obstacle| {
            let Some(site) = self.site_of(id, !0) else { return };
            let name = |site| self.program.name(site).unwrap_or_default().into();
            let warning =
                || luge_format::skipped::warnings(&[(site, obstacle)], true, &name).concat();
            self.add_gap_of_site(site, Gap::Function, warning);
        })
    }
}

/// What `query` wants of one of its sites.
pub fn plan_of_site(query: &Query, site: u32) -> u8 {
    let Some(bound) = query.site(site) else { return 0 };
    let [entry, exit] = bound.needs;
    let has_values = entry.has(Needs::VALUES) || exit.has(Needs::VALUES);
    let bits = [
        (plan::EXIT, bound.is_tracked),
        (plan::VALUES, has_values),
        (plan::CLOCK, bound.is_timed),
        (plan::ENTRY_NOW, entry.has(Needs::NOW)),
        (plan::EXIT_NOW, exit.has(Needs::NOW)),
    ];
    bits.into_iter().fold(plan::ENTRY, |all, (bit, is_set)| if is_set { all | bit } else { all })
}
