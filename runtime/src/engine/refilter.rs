//! Changing which functions a running recording traces.

use std::sync::Arc;

use luge_format::filter::Filter;
use luge_format::options::Options;

use super::arch::cpu;
use super::catalog::Functions;
use super::control::{Control, require_matches, stopped};
use super::environment;
use super::os::signals::Blocked;
use super::selection::Chosen;
use super::session::{SHARED, Session};
use super::thread::{WHILE_OFF, mark_changed};
use crate::{Error, ErrorKind};

/// Adds what is `chosen` to the catalog. Functions that were traced before keep their names, and
/// `changed` ones are marked as partial. Leaves only the warnings that are new in `chosen`.
fn update_catalog(session: &Session, chosen: &mut Chosen, changed: &[u32]) {
    // The writer takes the catalog's lock, so no traced code may run under it: neither the
    // allocator nor a signal handler.
    let _blocked = Blocked::all();
    let (before, known) = {
        let catalog = session.catalog.lock();
        (catalog.functions.clone(), catalog.warnings.clone())
    };
    chosen.warnings.retain(|warning| !known.contains(warning));
    let mut warnings = Arc::new([known.as_slice(), &chosen.warnings].concat());
    let ids = chosen.functions.ids.iter().enumerate();
    let ids: Vec<_> =
        ids.map(|(place, &id)| id.max(before.ids.get(place).copied().unwrap_or(0))).collect();
    // All three lists are in order.
    let is_partial =
        |id: &u32| [&before.partial, changed].iter().any(|it| it.binary_search(id).is_ok());
    let partial = ids.iter().copied().filter(is_partial).collect();
    let mut functions = Functions {
        all: chosen.functions.all.clone(),
        ids: Arc::new(ids),
        partial: Arc::new(partial),
    };
    let mut catalog = session.catalog.lock();
    std::mem::swap(&mut catalog.functions, &mut functions);
    std::mem::swap(&mut catalog.warnings, &mut warnings);
    drop(catalog);
}

impl Control {
    /// Patches the libraries that have been loaded since the filter was last applied.
    pub fn trace_new_objects(&mut self) {
        let (Some(selection), Some(running)) = (&mut self.selection, &mut self.running) else {
            return;
        };
        if !selection.has_new_objects() {
            return;
        }
        let mut chosen = selection.choose(&running.filter);
        if let Err(error) = selection.switch_on(&mut chosen) {
            chosen.warnings.push(format!("a library that was loaded is not traced: {error}"));
        }
        running.triggers.iter().for_each(|triggers| triggers.apply(selection, running.rate));
        update_catalog(&running.session, &mut chosen, &[]);
        running.patched = chosen.functions.clone();
        if running.is_from_environment {
            environment::report_start(&chosen, false);
        }
    }

    /// Gives the recording the filter of `options`. What it holds so far stays.
    pub fn refilter(&mut self, options: &Options) -> Result<Chosen, Error> {
        if options.takes_snapshots() {
            let cause = "triggers are set when a recording starts; run `luge stop` first";
            return Err(Error::new(ErrorKind::InvalidOption, cause));
        }
        self.trace_new_objects();
        let (Some(selection), Some(running)) = (&mut self.selection, &mut self.running) else {
            return Err(stopped());
        };
        let filter = Filter::new(&options.only, &options.skip);
        let mut chosen = selection.choose(&filter);
        require_matches(&chosen)?;
        let pairs = chosen.functions.ids.iter().zip(running.patched.ids.iter());
        let changed: Vec<_> =
            pairs.filter(|(new, old)| new != old).map(|(new, old)| *new.max(old)).collect();

        // A function's sleds do not all change at one instant, so no call is trusted meanwhile.
        mark_changed(&changed, WHILE_OFF);
        SHARED.bump_epoch();
        let switched = selection.switch_on(&mut chosen);
        let is_on = |&id: &u32| id != 0 && changed.binary_search(&id).is_ok();
        let added: Vec<_> = chosen.functions.ids.iter().copied().filter(is_on).collect();
        mark_changed(&added, cpu::now());
        SHARED.bump_epoch();
        update_catalog(&running.session, &mut chosen, &changed);
        if let Err(error) = switched {
            // Which sleds are on is no longer known.
            let _ = self.finish();
            return Err(Error::new(
                error.kind(),
                format!("{error}. The recording has been stopped"),
            ));
        }
        (running.filter, running.patched) = (filter, chosen.functions.clone());
        Ok(chosen)
    }
}
