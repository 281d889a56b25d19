//! What a process offers to a client, and the arming of the query that the client sends back.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use luge_format::{Anchor, Budget, TickRate};
use luge_query::protocol::Catalog;
use luge_query::{Clock, Query};

use luge_recorder::query_queue::MAX_QUERIES;
use luge_sys::clock;
use luge_sys::lock::Lock;
use luge_sys::memory::MappedBox;

use super::armed::{ArmedQuery, KnownObjects, new_variables};
use super::event_costs::EventCosts;
use super::memory::ReplaceableBox;
use super::plans::{self, TAKEN_PLACES};
use super::server::Server;
use super::turn::QueryId;
use super::{callbacks, libraries, statics};
use crate::error::{Error, ErrorKind};
use crate::expose::Exposed;
use crate::features::messages::ChannelRing;
use crate::recording::control::{self, Control};
use crate::recording::patching;
use crate::sites::imports::ImportFilter;
use crate::sites::selection::Consumer;

/// Long enough to know the tick rate to a part in some 50,000.
const CALIBRATION: Duration = Duration::from_millis(2);

/// What a client may ask about.
pub struct Offer {
    pub catalog: Vec<u8>,
    /// What the client should know of its imports.
    pub warnings: Vec<String>,
    /// The place of each function of the catalog among those of the process.
    places: Vec<usize>,
    channels: Vec<&'static ChannelRing>,
    statics: Vec<&'static Exposed>,
    imports: ImportFilter,
    made: Anchor,
}

fn no_memory() -> Error {
    Error::lacking("memory", std::io::ErrorKind::OutOfMemory.into())
}

fn bad_site() -> Error {
    let cause = "the query names a site that is not there, or names one twice";
    Error::new(ErrorKind::InvalidOption, cause)
}

impl Offer {
    /// `family` is the number by which forked children will make themselves known.
    pub fn new(imports: ImportFilter, family: u64) -> Result<Self, Error> {
        patching::require_processor()?;
        let made = clock::anchor();
        let control = patching::lock_with_objects(&imports)?;
        let channels = Vec::from_iter(ChannelRing::all());
        let statics = Vec::from_iter(statics::all());
        let mut places = control.selection.offered(&imports);
        places.retain(|&place| control.selection.function(place).is_some());
        let catalog = Catalog {
            functions: &control.selection.list(&places),
            channels: channels.iter().map(|it| it.name).collect(),
            statics: statics.iter().map(|it| it.name).collect(),
            takes_snapshots: control.recording().is_ok_and(|it| it.takes_snapshots()),
            family,
        };
        let (catalog, warnings) = (catalog.encode(), control.selection.remarks(&imports).warnings);
        Ok(Self { catalog, warnings, places, channels, statics, imports, made })
    }

    /// A clock that starts now.
    fn clock(&self) -> Result<Clock, Error> {
        let age_ns = clock::anchor().monotonic_ns.saturating_sub(self.made.monotonic_ns);
        std::thread::sleep(CALIBRATION.saturating_sub(Duration::from_nanos(age_ns)));
        let now = clock::anchor();
        let rate = TickRate::between(self.made, now).ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, "the time-stamp counter does not advance")
        })?;
        Ok(Clock { start: now.ticks, rate })
    }

    /// Ties the sites of `query` to this process's functions and channels.
    fn load(
        self,
        control: &Control,
        mut query: Query,
        budget: Budget,
        clock: Clock,
    ) -> Result<ArmedQuery, Error> {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let is_free = |&place: &usize| TAKEN_PLACES.load(SeqCst) >> place & 1 == 0;
        let place = (0..MAX_QUERIES).find(is_free).ok_or_else(|| {
            let cause = "a process takes 6 queries at a time; end one first";
            Error::new(ErrorKind::InvalidOption, cause)
        })?;
        let (mut names, mut functions, mut by_channel) = (Vec::new(), Vec::new(), Vec::new());
        for site in 0..query.site_count() {
            let bound = query.site(site).ok_or_else(bad_site)?;
            let listed_at = bound.site.place as usize;
            if bound.site.is_channel {
                let ring = *self.channels.get(listed_at).ok_or_else(bad_site)?;
                if by_channel.iter().any(|known: &(&ChannelRing, u32)| std::ptr::eq(known.0, ring))
                {
                    return Err(bad_site());
                }
                by_channel.push((ring, site));
                names.push(ring.name.into());
            } else {
                let place = *self.places.get(listed_at).ok_or_else(bad_site)?;
                let (id, function) = control.selection.function(place).ok_or_else(bad_site)?;
                functions.push((id, site));
                names.push(function.name());
            }
        }
        query.names = names;
        let next_function = self.places.last().map_or(0, |place| place + 1);
        let query = ArmedQuery {
            sites: MappedBox::zeroed().ok_or_else(no_memory)?,
            shared: ReplaceableBox::new(new_variables(&query).ok_or_else(no_memory)?),
            program: query,
            clock,
            budget,
            event_costs: EventCosts::measure(clock.rate),
            id: QueryId { place, serial: SERIAL.fetch_add(1, Relaxed) },
            pid: AtomicU32::new(std::process::id()),
            by_channel,
            sheddings: AtomicU32::new(0),
            statics: self.statics,
            imports: self.imports,
            known_objects: Lock::new(KnownObjects { next_function, ..KnownObjects::default() }),
            gaps: Lock::new(Vec::new()),
        };
        let is_sound = functions.into_iter().all(|(id, site)| query.set_site(id, site));
        if is_sound { Ok(query) } else { Err(bad_site()) }
    }

    /// Patches what `query` needs, and runs its `BEGIN`.
    pub fn arm(self, query: Query, budget: Budget) -> Result<Server, Error> {
        let clock = self.clock()?;
        let mut control = control::lock()?;
        let query = Arc::new(self.load(&control, query, budget, clock)?);
        let mut server = Server::new(query.clone()).ok_or_else(no_memory)?;
        patching::add_consumer(&mut control, Consumer::Queries)?;
        callbacks::install();
        TAKEN_PLACES.fetch_or(query.id.bit(), SeqCst);
        plans::QUERIES.lock()[query.id.place] = Some(query.clone());
        drop(control);
        // A library that was loaded since the offer found no claim to announce itself to.
        libraries::cover_new_objects(&query)?;
        server.begin();
        Ok(server)
    }
}
