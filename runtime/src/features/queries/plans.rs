//! Which queries the process has, and what they want of each function and channel.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use luge_query::protocol::Gap;
use luge_recorder::query_queue::{self, MAX_QUERIES};
use luge_recorder::{ids, plan, shared};
use luge_sys::lock::Lock;
use luge_sys::signals::Blocked;

use super::armed::ArmedQuery;
use crate::error::Error;
use crate::features::messages::ChannelRing;
use crate::recording::control::Control;
use crate::sites::selection::Consumer;

/// The queries that plans are made for, each in its place. This is not the control lock, which may be
/// held for long while a budget has to act.
pub static QUERIES: Lock<Queries> = Lock::new([const { None }; MAX_QUERIES]);
pub type Queries = [Option<Arc<ArmedQuery>>; MAX_QUERIES];

/// The set of places that are taken. A query keeps its place until it has left every thread.
pub static TAKEN_PLACES: AtomicU8 = AtomicU8::new(0);
/// The set of queries that want the messages of any channel.
static MESSAGES_WANTED_BY: AtomicU8 = AtomicU8::new(0);

pub fn messages_wanted_by() -> u8 {
    MESSAGES_WANTED_BY.load(Relaxed)
}

/// A child of `_Fork` has its parent's queries too, which this leaves out.
pub fn queries_of_this_process() -> impl Iterator<Item = Arc<ArmedQuery>> {
    let mut queries = Queries::default();
    if TAKEN_PLACES.load(SeqCst) != 0 {
        // In a forked child, a signal handler's probe may take that lock too.
        let _blocked = Blocked::all();
        queries = QUERIES.lock().clone();
    }
    queries.into_iter().flatten().filter(|query| query.is_of_this_process())
}

/// Brings the plans of all functions and channels up to date. It allocates nothing, and patches nothing.
pub fn update(queries: &Queries) {
    for id in 0..ids::in_use() as u32 {
        let (mut bits, mut of_entries, mut of_exits) = (0, 0, 0);
        for query in queries.iter().flatten() {
            let own = query.plan_of(id);
            bits |= own;
            of_entries |= u8::from(own & plan::ENTRY != 0) << query.id.place;
            of_exits |= u8::from(own & plan::EXIT != 0) << query.id.place;
        }
        for (is_exit, new) in [(false, of_entries), (true, of_exits)] {
            // A store would cost a page where no query wants anything.
            let set = query_queue::wanted_by(id, is_exit);
            if set.load(Relaxed) != new {
                set.store(new, Relaxed);
            }
        }
        plan::set_queried(id, bits);
    }
    let mut of_messages = 0;
    for ring in ChannelRing::all() {
        let mut of_ring = 0;
        for query in queries.iter().flatten() {
            of_ring |= u8::from(query.site_of_channel(ring).is_some()) << query.id.place;
        }
        ring.is_queried.store(of_ring != 0, Relaxed);
        of_messages |= of_ring;
    }
    MESSAGES_WANTED_BY.store(of_messages, Relaxed);
}

/// Switches `sites` of `query` off at once, and clears their plans. This is the one place where a query sheds.
/// Shedding allocates nothing, needs no control lock, and leaves the sleds to `arming::disarm_unwanted`.
pub fn shed(query: &ArmedQuery, sites: &mut dyn Iterator<Item = u32>) {
    query.mark_shed(sites);
    update(&QUERIES.lock());
}

/// Patches and unpatches sleds to suit the queries, and notes the functions that had to be skipped.
pub fn patch(control: &mut Control) -> Result<(), Error> {
    if TAKEN_PLACES.load(SeqCst) == 0 {
        return control.selection.remove_consumer(Consumer::Queries);
    }
    shared::set_has_plans(true);
    let queries = Vec::from_iter(queries_of_this_process());
    for (id, reason) in control.selection.apply()? {
        for query in &queries {
            if let Some(site) = query.site_of(id, !0) {
                query.add_gap_of_site(site, Gap::Function, || reason.clone());
            }
        }
    }
    Ok(())
}
