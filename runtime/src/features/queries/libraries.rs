//! Extends queries to the libraries that are loaded while they run.

use luge_format::first_few;
use luge_query::Described;
use luge_query::code::Site;
use luge_query::protocol::Gap;

use luge_sys::signals::Blocked;

use super::armed::{ArmedQuery, KnownObjects};
use super::plans;
use crate::error::Error;
use crate::recording::control::Control;
use crate::recording::patching;
use crate::sites::imports::ImportFilter;
use crate::sites::selection::Selection;

/// A function that is new to a query, and that the query wants.
struct Wanted {
    id: u32,
    site: Site,
    name: String,
}

/// The wanted functions among those that are new to `query`. It notes those that it cannot have.
fn new_functions(selection: &Selection, query: &ArmedQuery) -> Vec<Wanted> {
    let known = *query.known_objects.lock();
    let problems = selection.problems();
    for problem in problems.iter().skip(known.problems) {
        query.add_gap(Gap::Object, problem.clone());
    }
    let mut places = selection.offered(&query.imports);
    places.retain(|&place| place >= known.next_function);
    *query.known_objects.lock() = KnownObjects {
        next_function: places.last().map_or(known.next_function, |place| place + 1),
        problems: problems.len(),
        loads: selection.loads(),
    };

    let (binder, mut wanted, mut without_id) = (query.program.binder(), Vec::new(), 0);
    for place in places {
        let Some((id, function)) = selection.function(place) else {
            without_id += 1;
            continue;
        };
        let described = Described::of(function);
        let site = binder.site(&described);
        if query.program.wants(&site) {
            wanted.push(Wanted { id, site, name: described.name });
        }
    }
    if without_id > 0 {
        let cause = "the process has run out of ids; give fewer sleds";
        query.add_gap(Gap::Object, format!("{without_id} functions are left out, as {cause}"));
    }
    wanted
}

/// Gives `query` a site for each new function that it wants, and patches all that it wants.
pub fn cover_new_objects(query: &ArmedQuery) -> Result<(), Error> {
    cover_new_functions(&mut *patching::lock_with_objects(&query.imports)?, query)
}

/// Like [`cover_new_objects`], for the functions that `control` knows already.
pub fn cover_new_functions(control: &mut Control, query: &ArmedQuery) -> Result<(), Error> {
    for Wanted { id, site, name } in new_functions(&control.selection, query) {
        match query.program.add_site(site, name.clone()) {
            Ok(site) => _ = query.set_site(id, site),
            Err(refusal) => query.add_gap(
                Gap::Function,
                format!("`{name}` is not traced: the query is refused, as {}", refusal.reason),
            ),
        }
    }
    let blocked = Blocked::all();
    plans::update(&plans::QUERIES.lock());
    drop(blocked);
    plans::patch(control)
}

/// At the end of a query, notes the libraries that it wanted and that did not announce themselves:
/// those with only the compiler's sleds, and any whose calls of imports it would have traced.
pub fn note_unannounced(query: &ArmedQuery) {
    let loads = luge_patcher::loads();
    if loads == query.known_objects.lock().loads {
        return;
    }
    let Ok(control) = patching::lock_with_objects(&ImportFilter::default()) else { return };
    let missed = new_functions(&control.selection, query);
    if !missed.is_empty() {
        let names = first_few(missed.iter().map(|it| format!("`{}`", it.name)));
        query.add_gap(Gap::LateLibrary, format!("the compiler's sleds in {names}"));
    }
    if !query.imports.is_empty() {
        query
            .add_gap(Gap::LateLibrary, "their calls of imports, and any functions to probe".into());
    }
}
