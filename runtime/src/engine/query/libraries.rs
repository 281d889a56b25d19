//! Extends queries to the libraries that are loaded while they run.

use luge_format::first_few;
use luge_query::Described;
use luge_query::code::Site;
use luge_query::protocol::Gap;

use super::{Live, child, plan};
use crate::Error;
use crate::engine::control::{self, Control};
use crate::engine::imports;
use crate::engine::os::signals::Blocked;

/// How much of the process's code a query has been fitted to.
#[derive(Clone, Copy)]
pub struct KnownObjects {
    /// The place of the first function that it has not seen.
    next_function: usize,
    /// How many of the patcher's problems it has reported.
    problems: usize,
    /// How many objects had been loaded.
    loads: u64,
}

impl KnownObjects {
    pub fn up_to(last_function: Option<usize>) -> Self {
        Self { next_function: last_function.map_or(0, |place| place + 1), problems: 0, loads: 0 }
    }
}

/// A function that is new to a query, and that the query wants.
struct Wanted {
    id: u32,
    site: Site,
    name: String,
}

impl Control {
    /// The wanted functions among those that are new to `live`. It notes those that it cannot have.
    fn new_functions(&self, live: &Live) -> Vec<Wanted> {
        let known = *live.known_objects.lock();
        let problems = self.selection.problems();
        for problem in problems.iter().skip(known.problems) {
            live.add_gap(Gap::Object, problem.clone());
        }
        let mut places = self.selection.offered(&imports::Asked::new(&live.imports));
        places.retain(|&place| place >= known.next_function);
        *live.known_objects.lock() = KnownObjects {
            next_function: places.last().map_or(known.next_function, |place| place + 1),
            problems: problems.len(),
            loads: self.loads,
        };

        let (binder, mut wanted, mut without_id) = (live.query.binder(), Vec::new(), 0);
        for place in places {
            let Some((id, function)) = self.selection.function(place) else {
                without_id += 1;
                continue;
            };
            let described = Described::of(function);
            let site = binder.site(&described);
            if live.query.wants(&site) {
                wanted.push(Wanted { id, site, name: described.name });
            }
        }
        if without_id > 0 {
            let cause = "the process has run out of ids; give fewer sleds";
            live.add_gap(Gap::Object, format!("{without_id} functions are left out, as {cause}"));
        }
        wanted
    }
}

/// Gives `live` a site for each new function that it wants, and patches all that it wants.
pub fn cover_new_objects(live: &Live) -> Result<(), Error> {
    let mut control = control::lock_with_objects(&live.imports)?;
    for Wanted { id, site, name } in control.new_functions(live) {
        match live.query.add_site(site, name.clone()) {
            Ok(site) => _ = live.set_site(id, site),
            Err(refusal) => live.add_gap(
                Gap::Function,
                format!("`{name}` is not traced: the query is refused, as {}", refusal.0),
            ),
        }
    }
    let blocked = Blocked::all();
    plan::update(&plan::QUERIES.lock());
    drop(blocked);
    control.patch_for_queries()
}

/// Called by the constructor of each object with sleds, before any of its functions runs.
pub fn on_object_loaded() {
    // In a forked child, a signal handler's probe may take that lock too.
    let blocked = Blocked::all();
    let queries = plan::QUERIES.lock().clone();
    drop(blocked);
    for live in queries.iter().flatten().filter(|it| it.is_of_this_process()) {
        if let Err(error) = cover_new_objects(live) {
            live.add_gap(Gap::Object, format!("a library that was loaded is not traced: {error}"));
            // A child reports only once it has begun, which no event of that library will bring about.
            let _blocked = Blocked::all();
            child::before_first_event();
        }
    }
}

/// At the end of a query, notes the libraries that it wanted and that did not announce themselves:
/// those with only the compiler's sleds, and any whose calls of imports it would have traced.
pub fn note_unannounced(live: &Live) {
    let loads = luge_patcher::loads();
    if loads == live.known_objects.lock().loads {
        return;
    }
    let Ok(control) = control::lock_with_objects(&[]) else { return };
    let missed = control.new_functions(live);
    if !missed.is_empty() {
        let names = first_few(missed.iter().map(|it| format!("`{}`", it.name)));
        live.add_gap(Gap::LateLibrary, format!("the compiler's sleds in {names}"));
    }
    if !live.imports.is_empty() {
        live.add_gap(Gap::LateLibrary, "their calls of imports".into());
    }
}
