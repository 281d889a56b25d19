//! Queries in a traced process. `luge_query` runs their probes.
//!
//! Each query has a *server*: a thread of luge's that gathers what the threads' probes have aggregated,
//! keeps the query's budget, and reports to the client.

mod armed;
mod batch;
pub mod callbacks;
mod child;
mod conversation;
mod cost;
mod event_costs;
mod family;
mod libraries;
mod losses;
mod memory;
mod offer;
mod outbox;
mod plans;
mod reporter;
mod server;
mod statics;
mod stopwatch;
mod thread;
mod turn;

/// What [`turn`] is built from. The model check swaps in loom's atomics, and fewer queries.
mod sync {
    pub use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize};

    pub use luge_recorder::query_queue::MAX_QUERIES;
    pub use luge_sys::lock::{Guard, Lock};
    pub use luge_sys::memory::MappedBox;
    pub use zerocopy::FromZeros;
}

use luge_format::options::Options;
use luge_query::protocol::Gap;
use luge_sys::signals::Blocked;

#[cfg(feature = "live")]
pub use self::conversation::serve;
pub use self::statics::expose;
use crate::error::Error;
use crate::recording::feature::{Child, Feature};

pub struct Queries;

/// Extends every query to the spans that `control` has learnt of.
#[cfg(feature = "tracing")]
pub fn cover_new_spans(control: &mut crate::recording::control::Control) {
    for query in plans::queries_of_this_process() {
        if let Err(error) = libraries::cover_new_functions(control, &query) {
            query.add_gap(Gap::Object, format!("a span is not traced: {error}"));
        }
    }
}

/// Tells each query that wants the spans of this `id` that it has missed one.
#[cfg(feature = "tracing")]
pub fn note_lost_span(id: u32) {
    for query in plans::queries_of_this_process() {
        if let Some(name) = query.site_of(id, !0).and_then(|site| query.program.name(site)) {
            let cause = format!("the first spans of `{name}` were missed, as luge was busy");
            query.add_gap(Gap::Function, cause);
        }
    }
}

impl Feature for Queries {
    fn on_environment(&self, options: &Options) -> Result<(), Error> {
        options
            .query
            .iter()
            .for_each(|path| conversation::answer_query_at(path.as_ref(), options.plans));
        Ok(())
    }

    fn on_object_loaded(&self) {
        for query in plans::queries_of_this_process() {
            if let Err(error) = libraries::cover_new_objects(&query) {
                let cause = format!("a library that was loaded is not traced: {error}");
                query.add_gap(Gap::Object, cause);
                // A child reports only once it has begun, which no event of that library will bring about.
                let _blocked = Blocked::all();
                child::before_first_event();
            }
        }
    }

    fn on_sleds_rewritten(&self, ids: &[u32]) {
        for query in plans::queries_of_this_process() {
            let mut sites = Vec::from_iter(ids.iter().filter_map(|&id| query.site_of(id, !0)));
            sites.sort_unstable();
            for &site in &sites {
                let name = || query.program.name(site).unwrap_or_default().into();
                query.add_gap_of_site(site, Gap::Disturbed, name);
            }
            // A signal handler's probe would wait in vain for a turn that this thread holds.
            let _blocked = Blocked::all();
            thread::with_each_turn(&mut |turn| {
                turn.run_queue(None);
                turn.forget_calls(&query, &|site| sites.binary_search(&site).is_ok());
            });
        }
    }

    fn at_exit(&self) {
        child::at_exit();
        server::at_exit();
    }

    fn in_child(&self, child: Child) -> bool {
        child.was_prepared && child::begin_in_child(child.only_thread)
    }
}
