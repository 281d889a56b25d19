//! Reads the tables of the sleds that `#[instrument_sled]` leaves.

use luge_format::function::Function;
use luge_format::sites::{self, Site};

use crate::loader::Object;

/// How many sleds `object` has.
pub(crate) fn count(object: &Object) -> usize {
    let notes = object.layout().notes().filter(sites::Note::is_known_table);
    notes.filter_map(|note| Some(sites::table(&note, &object.layout())?.len())).sum()
}

/// Calls `found` with each sled in `object`, and with the sled's function unless the previous sled had
/// the same one. Returns a message for the user if a table could not be read.
pub(crate) fn find(
    object: &Object,
    mut found: impl FnMut(Site, Option<Function<'static>>),
) -> Option<String> {
    let mut problem = None;
    for note in object.layout().notes() {
        if note.is_newer_table() {
            problem = Some("sleds from a later luge; update the copy that records");
        }
        if !note.is_known_table() {
            continue;
        }
        // The symbol of the last function that was passed on with its detail. A gate's entry has no detail.
        let mut last_symbol = None;
        let read_all = sites::table(&note, &object.layout()).and_then(|mut table| {
            table.try_for_each(|site| {
                let site = site?;
                if last_symbol == Some(site.symbol_address) {
                    found(site, None);
                } else {
                    let function = site.function(&object.layout())?;
                    last_symbol = (!function.detail.is_empty()).then_some(site.symbol_address);
                    found(site, Some(function));
                }
                Some(())
            })
        });
        if read_all.is_none() {
            problem = Some("a damaged table of sleds; link it again");
        }
    }
    problem.map(|problem| format!("functions are left out, as {} has {problem}", object.name()))
}
