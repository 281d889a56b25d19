//! Queries: arming and removing them. `luge_query` runs their probes, and `live` talks to their clients.
#![allow(unsafe_code)]

mod asked;
pub(super) mod hooks;
pub(super) mod plan;
mod statics;
pub(super) mod thread;

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use luge_format::import::Import;
use luge_format::{Anchor, Budget, TickRate};
use luge_query::protocol::Catalog;
use luge_query::{Clock, Host, Machine, Own, Query, Shared, Table, Value};

pub(super) use self::asked::Asked;
pub use self::statics::expose;
use super::arch::{claim, cpu, tls};
use super::black_box::{self, Ring};
use super::control::{self, Control, lacking};
use super::launch::require_processor;
use super::lifecycle;
use super::os::lock::Lock;
use super::os::memory::{self, Zeroed};
use super::os::{Bell, Pause};
use super::session::SHARED;
use super::thread::IDS_IN_USE;
use super::trigger::alarm;
use crate::expose::Exposed;
use crate::{Error, ErrorKind};

const MAX_QUERIES: usize = 6;
/// Long enough to know the tick rate to a part in some 50,000.
const CALIBRATION: Duration = Duration::from_millis(2);
/// How long `exit` waits for the last results to be sent.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);
const NO_SITE: u32 = u32::MAX;

/// Those whose probes fire.
static LIVE: [AtomicPtr<Live>; MAX_QUERIES] =
    [const { AtomicPtr::new(ptr::null_mut()) }; MAX_QUERIES];
/// Rung when servers should look at threads soon.
pub(super) static BELL: Bell = Bell::new();
static SERVERS: AtomicU32 = AtomicU32::new(0);
/// Their process. A child of `_Fork` has the count, and no server.
static SERVED: AtomicU32 = AtomicU32::new(0);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

// SAFETY: it is `FromZeros`, and needs no drop.
unsafe impl Zeroed for Shared {}

/// A query, as traced threads see it.
pub struct Live {
    query: Query,
    shared: NonNull<Shared>,
    clock: Clock,
    /// Its place in [`LIVE`], and what tells it from others that have had that.
    place: usize,
    serial: u64,
    pid: u32,
    /// The site of each function's id, unless that has none or has been shed.
    by_id: Vec<AtomicU32>,
    by_channel: Vec<(&'static Ring, AtomicU32)>,
    statics: Vec<&'static Exposed>,
    /// The sites, in order, that have missed events while a handler came or went.
    disturbed: Lock<Vec<u32>>,
}

// SAFETY: it owns what `shared` points at, which is `Sync`.
unsafe impl Send for Live {}
// SAFETY: as above.
unsafe impl Sync for Live {}

impl Drop for Live {
    fn drop(&mut self) {
        // SAFETY: it is this one's own.
        unsafe { memory::free(self.shared) };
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

#[inline]
fn site(slot: &AtomicU32) -> Option<u32> {
    Some(slot.load(Relaxed)).filter(|&it| it != NO_SITE)
}

impl Live {
    #[inline]
    fn site_of(&self, id: u32) -> Option<u32> {
        site(self.by_id.get(id as usize)?)
    }

    fn site_of_channel(&self, ring: &Ring) -> Option<u32> {
        site(&self.by_channel.iter().find(|it| ptr::eq(it.0, ring))?.1)
    }

    fn shared(&self) -> &Shared {
        // SAFETY: it lives as long as this.
        unsafe { self.shared.as_ref() }
    }

    fn machine<'a>(&'a self, own: &'a mut Own, table: &'a mut Table) -> Machine<'a> {
        Machine {
            query: &self.query,
            shared: self.shared(),
            host: self,
            clock: self.clock,
            own,
            table,
        }
    }
}

impl Control {
    /// The sleds of `ids` have been rewritten, and so were off for an instant.
    pub(super) fn tell_queries(&self, ids: &[u32]) {
        for live in self.queries.iter().filter(|it| it.pid == std::process::id()) {
            let sites: Vec<_> = ids.iter().filter_map(|&id| live.site_of(id)).collect();
            live.forget(&|site| sites.contains(&site));
            let mut known = live.disturbed.lock();
            for site in sites {
                known.binary_search(&site).err().into_iter().for_each(|at| known.insert(at, site));
            }
        }
    }

    /// Switches sleds and channels to suit the queries. Returns why any of `live`'s could not be.
    fn plan_queries(&mut self, live: &Live) -> Result<Vec<String>, Error> {
        self.queries.retain(|it| it.pid == std::process::id());
        for &id in self.selection.ids() {
            let wanted =
                |live: &Arc<Live>| Some(plan::of_site(&live.query, live.site_of(id)? as usize));
            plan::set_queried(
                id,
                self.queries.iter().filter_map(wanted).fold(0, |all, it| all | it),
            );
        }
        for ring in black_box::channels() {
            ring.is_queried
                .store(self.queries.iter().any(|it| it.site_of_channel(ring).is_some()), Relaxed);
        }
        if self.running.is_none() && self.queries.is_empty() {
            return self.switch_off().map(|()| Vec::new());
        }
        SHARED.has_plans.store(true, SeqCst);
        Ok(self
            .selection
            .apply()?
            .into_iter()
            .filter(|it| live.site_of(it.0).is_some())
            .map(|it| it.1)
            .collect())
    }
}

/// What a client may ask about.
pub(super) struct Offer {
    pub catalog: Vec<u8>,
    /// The place of each of its functions.
    places: Vec<usize>,
    warnings: Vec<String>,
    channels: Vec<&'static Ring>,
    statics: Vec<&'static Exposed>,
}

impl Offer {
    pub fn new(imports: &[Import]) -> Result<Self, Error> {
        require_processor()?;
        let (control, channels, statics) = (
            control::lock_with_objects(imports)?,
            Vec::from_iter(black_box::channels()),
            Vec::from_iter(statics::all()),
        );
        let imports = super::imports::Asked::new(imports);
        let places = control.selection.offered(&imports);
        let catalog = Catalog {
            functions: &control.selection.list(&places),
            channels: channels.iter().map(|it| it.name).collect(),
            statics: statics.iter().map(|it| it.name).collect(),
            takes_snapshots: control.running.as_ref().is_some_and(|it| it.triggers.is_some()),
        };
        let warnings = control.selection.remarks(&imports).warnings;
        Ok(Self { catalog: catalog.encode(), places, warnings, channels, statics })
    }

    /// Patches what `query` needs, and runs its `BEGIN`. Also returns warnings.
    pub fn arm(
        self,
        mut query: Query,
        budget: Budget,
        earlier: Anchor,
    ) -> Result<(Asked, Vec<String>), Error> {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        static ONCE: Once = Once::new();
        let refusal = |kind, cause: &str| Error::new(kind, cause);
        let no_memory = || lacking("memory", std::io::ErrorKind::OutOfMemory.into());
        std::thread::sleep(CALIBRATION.saturating_sub(Duration::from_nanos(
            cpu::anchor().monotonic_ns.saturating_sub(earlier.monotonic_ns),
        )));
        let (mut control, now) = (control::lock()?, cpu::anchor());
        let rate = TickRate::between(earlier, now).ok_or_else(|| {
            refusal(ErrorKind::Unsupported, "the time-stamp counter does not advance")
        })?;
        control.queries.retain(|it| it.pid == std::process::id());
        let place =
            (0..MAX_QUERIES).find(|&place| control.queries.iter().all(|it| it.place != place));
        let place = place.ok_or_else(|| {
            refusal(ErrorKind::InvalidOption, "a process takes 6 queries at a time; end one first")
        })?;

        let by_id: Vec<_> = (0..IDS_IN_USE.load(SeqCst)).map(|_| AtomicU32::new(NO_SITE)).collect();
        let (by_channel, mut names): (Vec<_>, _) = (
            self.channels.into_iter().map(|it| (it, AtomicU32::new(NO_SITE))).collect(),
            Vec::new(),
        );
        for (bound, site) in query.sites().iter().zip(0..) {
            let found = match (bound.site.is_channel, bound.site.place as usize) {
                (true, place) => by_channel.get(place).map(|it| (&it.1, it.0.name.into())),
                (false, place) => self
                    .places
                    .get(place)
                    .and_then(|&it| control.selection.function(it))
                    .and_then(|(id, it)| Some((by_id.get(id as usize)?, it.name()))),
            };
            let found = found.filter(|it| it.0.swap(site, Relaxed) == NO_SITE);
            names.push(
                found
                    .ok_or_else(|| {
                        refusal(
                            ErrorKind::InvalidOption,
                            "the query names a site that is not there, or names one twice",
                        )
                    })?
                    .1,
            );
        }
        query.names = names;
        let (clock, serial) = (Clock { start: now.ticks, rate }, SERIAL.fetch_add(1, Relaxed));
        let shared = memory::leak().ok_or_else(no_memory)?;
        let live = Arc::new(Live {
            query,
            shared,
            clock,
            place,
            serial,
            pid: std::process::id(),
            by_id,
            by_channel,
            statics: self.statics,
            disturbed: Lock::new(Vec::new()),
        });
        if !claim::stake(control::on_object_loaded) {
            return Err(refusal(
                ErrorKind::AlreadyRecording,
                "another copy of luge in this process has patched it; stop its recording first",
            ));
        }
        lifecycle::prepare();
        tls::prepare();
        // SAFETY: the function takes no arguments, and is never unloaded.
        ONCE.call_once(|| _ = unsafe { libc::atexit(at_exit) });
        control.queries.push(live.clone());
        let planned = control.plan_queries(&live);
        drop(control);
        // From here on, dropping it undoes all that.
        let mut asked = Asked::new(live, budget);
        let warnings = [self.warnings, planned?].concat();
        asked.begin().ok_or_else(no_memory)?;
        Ok((asked, warnings))
    }
}

extern "C" fn at_exit() {
    let _own = super::os::OwnCode::new();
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

/// A child is not queried. Its sleds stay on, and do nothing.
///
/// # Safety
/// This is a forked child's only thread.
pub(super) unsafe fn begin_in_child() {
    SERVERS.store(0, Relaxed);
    LIVE.iter().for_each(|slot| slot.store(ptr::null_mut(), Relaxed));
    (0..IDS_IN_USE.load(Relaxed) as u32).for_each(|id| plan::set_queried(id, 0));
    black_box::channels().for_each(|ring| ring.is_queried.store(false, Relaxed));
    thread::forget_all();
    // SAFETY: the caller's promise. It guards no data.
    drop(unsafe { thread::READING.seize() });
}
