//! Queries in a traced process. `luge_query` runs their probes, and `live` talks to their clients.
#![allow(unsafe_code)]

mod asked;
mod child;
mod cost;
pub(super) mod hooks;
mod libraries;
pub(super) mod losses;
mod memory;
mod offer;
mod outbox;
pub(super) mod plan;
mod reporter;
mod statics;
mod stopwatch;
pub(super) mod thread;
mod turn;

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use luge_format::Budget;
use luge_format::function::MAX_IDS;
use luge_format::import::Import;
use luge_query::code::MAX_SITES;
use luge_query::protocol::Gap;
use luge_query::{Clock, Host, Own, Query, Shared, Table, Value};

pub(super) use self::asked::Asked;
pub(super) use self::child::{Link, begin_in_child};
use self::libraries::KnownObjects;
pub(super) use self::libraries::on_object_loaded;
use self::memory::{Growing, Mapped};
pub(super) use self::offer::Offer;
pub(super) use self::outbox::Outbox;
pub use self::statics::expose;
use super::black_box::Ring;
use super::control::Control;
use super::os::lock::Lock;
use super::os::memory::Zeroed;
use super::os::signals::Blocked;
use super::os::{Bell, Pause};
use super::session::SHARED;
use super::trigger::alarm;
use crate::Error;
use crate::expose::Exposed;

const MAX_QUERIES: usize = 6;
/// How long `exit` waits for the last results to be sent to a client that keeps reading.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

/// The queries whose probes fire, each in its place.
static LIVE: [AtomicPtr<Live>; MAX_QUERIES] =
    [const { AtomicPtr::new(ptr::null_mut()) }; MAX_QUERIES];
/// Rung when servers should look at threads soon.
pub(super) static BELL: Bell = Bell::new();
static SERVERS: AtomicU32 = AtomicU32::new(0);
/// The process of the servers. A child of `_Fork` has their count, and no server.
static SERVED: AtomicU32 = AtomicU32::new(0);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

type Machine<'a> = luge_query::Machine<'a, Growing>;

// SAFETY: it is `FromZeros`, and zeros own no memory.
unsafe impl Zeroed for Shared<Growing> {}

/// What a query wants of each function.
struct Sites {
    /// For each function id: zero, or its site's number above the bits of the query's [plan] for it.
    by_id: [AtomicU32; MAX_IDS],
    /// A bit for each site that the budget has switched off.
    shed: SiteSet,
    /// A bit for each site of which the client knows that some calls are missed.
    with_gap: SiteSet,
}

// SAFETY: it is all atomics.
unsafe impl Zeroed for Sites {}

struct SiteSet([AtomicU64; MAX_SITES / 64]);

impl SiteSet {
    fn word(&self, site: u32) -> &AtomicU64 {
        &self.0[site as usize % MAX_SITES / 64]
    }

    fn contains(&self, site: u32) -> bool {
        self.word(site).load(Relaxed) >> (site % 64) & 1 != 0
    }

    /// Returns whether it is new.
    fn insert(&self, site: u32) -> bool {
        self.word(site).fetch_or(1 << (site % 64), Relaxed) >> (site % 64) & 1 == 0
    }
}

/// A query, as traced threads see it.
pub struct Live {
    query: Query,
    /// Its variables, which it owns. A forked child gets new ones.
    shared: AtomicPtr<Shared<Growing>>,
    clock: Clock,
    budget: Budget,
    event_costs: cost::EventCosts,
    /// Its place in [`LIVE`], and what tells it from other queries that have had that place.
    place: usize,
    serial: u64,
    /// The process that it is at work in.
    pid: AtomicU32,
    sites: Mapped<Sites>,
    by_channel: Vec<(&'static Ring, u32)>,
    /// How often sites have been shed.
    sheddings: AtomicU32,
    statics: Vec<&'static Exposed>,
    imports: Vec<Import>,
    known_objects: Lock<KnownObjects>,
    /// What it does not cover. The list only grows.
    gaps: Lock<Vec<(Gap, String)>>,
}

impl Drop for Live {
    fn drop(&mut self) {
        // SAFETY: the variables are this query's own, and no probe of it runs any more.
        drop(unsafe { Mapped::from_raw(*self.shared.get_mut()) });
    }
}

impl Host for Live {
    fn exposed(&self, place: u32) -> Option<Value> {
        statics::read(self.statics.get(place as usize)?)
    }

    fn snapshot(&self, why: &str) {
        alarm::trigger(why);
    }
}

/// Variables for `query` that are all zero.
fn new_variables(query: &Query) -> Option<*mut Shared<Growing>> {
    let mut shared = Mapped::<Shared<Growing>>::zeroed()?;
    shared.prepare(query).ok()?;
    Some(shared.into_raw())
}

impl Live {
    /// The site of a function, if the query wants the events that have this bit in a plan.
    #[inline(always)]
    fn site_of(&self, id: u32, wanted: u8) -> Option<u32> {
        let word = self.sites.by_id[id as usize % MAX_IDS].load(Acquire);
        (word as u8 & wanted != 0).then_some(word >> u8::BITS)
    }

    fn plan_of(&self, id: u32) -> u8 {
        self.sites.by_id[id as usize % MAX_IDS].load(Relaxed) as u8
    }

    /// Makes `site` that of the function. Returns `false` if the function had one already.
    fn set_site(&self, id: u32, site: u32) -> bool {
        let word = site << u8::BITS | u32::from(plan::of_site(&self.query, site));
        self.sites.by_id[id as usize % MAX_IDS].swap(word, Release) == 0
    }

    fn site_of_channel(&self, ring: &Ring) -> Option<u32> {
        let &(_, site) = self.by_channel.iter().find(|it| ptr::eq(it.0, ring))?;
        (!self.is_shed(site)).then_some(site)
    }

    fn is_shed(&self, site: u32) -> bool {
        self.sites.shed.contains(site)
    }

    fn is_of_this_process(&self) -> bool {
        self.pid.load(Relaxed) == std::process::id()
    }

    fn shared(&self) -> &Shared<Growing> {
        // SAFETY: variables are freed only with the query. Those that a child replaces are leaked.
        unsafe { &*self.shared.load(Acquire) }
    }

    fn has_exited(&self) -> bool {
        self.shared().has_exited.load(Relaxed)
    }

    /// Only `END` fires after this.
    fn close(&self) {
        self.shared().has_exited.store(true, SeqCst);
    }

    fn machine<'a>(
        &'a self,
        own: &'a mut Own<Growing>,
        table: &'a mut Table<Growing>,
    ) -> Machine<'a> {
        let (query, shared) = (&self.query, self.shared());
        Machine { query, shared, host: self, clock: self.clock, own, table }
    }

    /// Switches `sites` off at once, and clears their plans. This is the one place where a query sheds.
    /// It allocates nothing and needs no control lock, and leaves the sleds to `arming::disarm_unwanted`.
    fn shed(&self, sites: &mut dyn Iterator<Item = u32>) {
        for site in sites {
            self.sites.shed.insert(site);
        }
        for word in self.sites.by_id.iter().take(super::thread::IDS_IN_USE.load(SeqCst)) {
            let known = word.load(Relaxed);
            if known != 0 && self.is_shed(known >> u8::BITS) {
                word.store(0, Relaxed);
            }
        }
        self.sheddings.fetch_add(1, Release);
        plan::update(&plan::QUERIES.lock());
    }

    /// Notes something that the query does not cover, for its client.
    fn add_gap(&self, gap: Gap, about: String) {
        self.gaps.lock().push((gap, about));
    }

    /// The same for a function, once.
    fn add_gap_of_site(&self, site: u32, gap: Gap, about: impl FnOnce() -> String) {
        if self.sites.with_gap.insert(site) {
            self.add_gap(gap, about());
        }
    }

    /// Notes the functions whose sleds have stopped working. Returns whether it could look.
    fn search_for_uprobes(&self) -> bool {
        let is_wanted = |id, role| self.site_of(id, plan::wanting(role)).is_some();
        super::skipped::search(&is_wanted, &mut |id, obstacle| {
            let Some(site) = self.site_of(id, !0) else { return };
            let name = |site| self.query.name(site).unwrap_or_default().into();
            let warning =
                || luge_format::skipped::warnings(&[(site, obstacle)], true, &name).concat();
            self.add_gap_of_site(site, Gap::Function, warning);
        })
    }
}

impl Control {
    /// The sleds of `ids` have been rewritten, and so were off for an instant.
    pub(super) fn tell_queries(&self, ids: &[u32]) {
        for live in self.queries.iter().filter(|it| it.is_of_this_process()) {
            let mut sites = Vec::from_iter(ids.iter().filter_map(|&id| live.site_of(id, !0)));
            sites.sort_unstable();
            for &site in &sites {
                let name = || live.query.name(site).unwrap_or_default().into();
                live.add_gap_of_site(site, Gap::Disturbed, name);
            }
            // A signal handler's probe would wait in vain for a turn that this thread holds.
            let _blocked = Blocked::all();
            thread::with_each_turn(&mut |turn| {
                turn.run_queue(None);
                turn.forget_calls(live, &|site| sites.binary_search(&site).is_ok());
            });
        }
    }

    /// Patches and unpatches sleds to suit the queries, and notes the functions that had to be skipped.
    fn patch_for_queries(&mut self) -> Result<(), Error> {
        self.queries.retain(|it| it.is_of_this_process());
        if self.running.is_none() && self.queries.is_empty() {
            return self.switch_off();
        }
        SHARED.set_has_plans(true);
        for (id, reason) in self.selection.apply()? {
            for live in &self.queries {
                if let Some(site) = live.site_of(id, !0) {
                    live.add_gap_of_site(site, Gap::Function, || reason.clone());
                }
            }
        }
        Ok(())
    }
}

extern "C" fn at_exit() {
    let _own = super::os::OwnCode::new();
    child::at_exit();
    if SERVED.load(SeqCst) != std::process::id() {
        return;
    }
    let (began, mut pause) = (Instant::now(), Pause::new());
    IS_EXITING.store(true, SeqCst);
    BELL.ring();
    while SERVERS.load(SeqCst) > 0 && began.elapsed() < EXIT_PATIENCE {
        pause.wait();
    }
}
