//! Changing which functions a running recording traces.

use std::sync::Arc;

use luge_format::options::Options;

use super::arming::Turn;
use super::catalog::Functions;
use super::control::{Control, require_matches, stopped};
use super::os::signals::Blocked;
use super::query::plan;
use super::selection::{Chosen, Wish};
use super::session::Session;
use super::{environment, partial, thread};
use crate::{Error, ErrorKind};

/// Adds what is `chosen` to the catalog. Functions that were traced before keep their names. Leaves only
/// the warnings that are new in `chosen`.
fn update_catalog(session: &Session, chosen: &mut Chosen) {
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
    let is_refiltered = !ids.starts_with(&before.ids);
    let mut functions = Functions { all: chosen.functions.all.clone(), ids: Arc::new(ids) };
    let mut catalog = session.catalog.lock();
    std::mem::swap(&mut catalog.functions, &mut functions);
    std::mem::swap(&mut catalog.warnings, &mut warnings);
    catalog.refilters += u64::from(is_refiltered);
    drop(catalog);
    session.publish_catalog();
}

impl Control {
    /// What the recording is to trace now.
    fn choose(&mut self) -> Option<Chosen> {
        Some(self.selection.choose(&self.running.as_ref()?.wish))
    }

    /// Patches the libraries that have been loaded since the filter was last applied.
    pub fn trace_new_objects(&mut self) {
        if !self.selection.has_new_objects() {
            return;
        }
        let (Some(mut chosen), Some(running)) = (self.choose(), &mut self.running) else { return };
        if let Err(error) = self.selection.switch_on(&mut chosen) {
            chosen.warnings.push(format!("a library that was loaded is not traced: {error}"));
        }
        running.triggers.iter().for_each(|it| it.apply(&mut self.selection, running.session.rate));
        update_catalog(&running.session, &mut chosen);
        running.patched = chosen.functions.clone();
        if running.is_from_environment {
            environment::report_start(&chosen, false);
        }
    }

    /// Gives the recording the filter of `options`, and its budget if it has one. What it holds so
    /// far stays. What the budget had shed gets another chance.
    pub fn refilter(&mut self, options: &Options) -> Result<Chosen, Error> {
        if options.takes_snapshots() || options.ring_file.is_some() || options.crash_dump.is_some()
        {
            let cause = "triggers, ring files and dumps are set when a recording starts; run `luge stop` first";
            return Err(Error::new(ErrorKind::InvalidOption, cause));
        }
        self.trace_new_objects();
        let running = self.running.as_mut().ok_or_else(stopped)?;
        let wish = Wish::of(options);
        require_matches(&self.selection.choose(&wish))?;
        options.budget.map(|budget| running.set_budget(budget)).transpose()?;
        (running.wish, running.loads) = (wish, self.loads);
        running.triggers.iter().for_each(|it| it.apply(&mut self.selection, running.session.rate));
        self.switch_sleds(&[], true)
    }

    /// Brings the sleds of a running recording up to date. Those of `disturbed`, which are in
    /// order, change even if they stay recorded.
    pub fn switch(&mut self, disturbed: &[u32]) -> Result<Chosen, Error> {
        self.switch_sleds(disturbed, false)
    }

    fn switch_sleds(&mut self, disturbed: &[u32], revives_shed: bool) -> Result<Chosen, Error> {
        let (Some(mut chosen), Some(running)) = (self.choose(), &mut self.running) else {
            return Err(stopped());
        };
        let (turn, mut changed, mut on) = (Turn::wait(), Vec::new(), Vec::new());
        for (&new, &old) in chosen.functions.ids.iter().zip(running.patched.ids.iter()) {
            let id = new.max(old);
            let is_revived = revives_shed && plan::is_shed(id);
            if is_revived {
                plan::revive(id);
            }
            if new != old || is_revived || disturbed.binary_search(&new).is_ok() {
                changed.push(id);
                if new != 0 && !plan::is_shed(id) {
                    on.push(id);
                }
            }
        }
        thread::begin_change(&changed);
        partial::mark(&changed, None);
        let switched = self.selection.switch_on(&mut chosen);
        thread::end_change(&on);
        drop(turn);
        update_catalog(&running.session, &mut chosen);
        running.patched = chosen.functions.clone();
        switched.map(|()| chosen).map_err(|error| {
            // Which sleds are on is no longer known.
            let _ = self.finish();
            Error::new(error.kind(), format!("{error}. The recording has been stopped"))
        })
    }
}
