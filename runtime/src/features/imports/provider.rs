//! Provides the sites of imports and probes.

use luge_format::function::Function;
use luge_format::import::{self, Import};
use luge_format::sites::Role;
use luge_patcher::{Hook, Patcher};
use luge_recorder::{arch, plan};

use super::allocator;
use super::known::{Known, KnownFunctions};
use super::probes::Probes;
use crate::sites::imports::{FoundSites, ImportFilter, Provider, Remarks};

#[derive(Default)]
pub struct Imports {
    known: KnownFunctions,
    probes: Probes,
    /// The symbols that a glob has matched and that are not traced, and why.
    refused: Vec<(String, &'static str)>,
}

/// Finds the sites that `filter` takes. This takes the loader's lock.
pub fn find(filter: &ImportFilter) -> FoundSites {
    let is_wanted =
        |symbol: &str, name: &str| import::matching(&filter.imports, symbol, name).next().is_some();
    let planned = filter.plans.iter().flat_map(|plans| &plans.objects);
    FoundSites {
        imported: if filter.imports.is_empty() {
            Vec::new()
        } else {
            luge_patcher::imports(&is_wanted)
        },
        probed: planned.map(luge_patcher::probed_object).collect(),
    }
}

impl Provider for Imports {
    fn adopt(&mut self, patcher: &mut Patcher, filter: &ImportFilter, found: FoundSites) -> bool {
        let plans = filter.plans.as_ref();
        let mut has_new =
            plans.is_some_and(|it| self.probes.adopt(patcher, &mut self.known, it, found.probed));
        for imported in found.imported {
            if plans.is_some_and(|it| self.probes.has_import(it, &imported.symbol)) {
                continue;
            }
            let Some(signature) =
                import::asked_signature(&filter.imports, &imported.symbol, &imported.name)
            else {
                continue;
            };
            let (symbol, has_sleds) =
                (imported.symbol.clone(), patcher.has_compiled(&imported.name));
            if let Some(why) = import::obstacle(&symbol).or(has_sleds.then_some(HAS_SLEDS)) {
                self.refused.retain(|it| it.0 != symbol);
                self.refused.push((symbol, why));
                continue;
            }
            let (place, is_new) = patcher.adopt_import(imported, signature.detail());
            has_new |= is_new;
            self.known.add_import(place, &symbol, &signature);
        }
        has_new
    }

    fn number(&mut self, ids: &[u32]) {
        self.known.number(ids);
    }

    #[allow(unsafe_code)]
    fn hook(&self, place: usize) -> Option<Hook> {
        let layout = std::ptr::from_ref(self.known.at(place)?.layout?).expose_provenance();
        // SAFETY: the recorder's object is pinned before anything is patched, and the code makes the call.
        Some(unsafe { Hook::interpose(arch::import_trampoline(), layout) })
    }

    fn is_taken(&self, filter: &ImportFilter, place: usize, function: &Function) -> bool {
        let is_imported = |known: &Known| {
            known.signature.is_some()
                && import::asked_signature(&filter.imports, &known.symbol, &function.name())
                    == known.signature
        };
        filter.plans.as_ref().is_some_and(|plans| self.probes.takes(plans, place))
            || (!filter.imports.is_empty() && self.known.at(place).is_some_and(is_imported))
    }

    /// The C allocator's functions mislead if the program's allocator calls none of them.
    fn misleading(&self, ids: &[u32]) -> Vec<(u32, &'static str)> {
        let of_allocator = self.known.0.iter().filter(|known| known.is_of_allocator());
        let ids = of_allocator.filter_map(|known| ids.get(known.place).copied());
        let traced = Vec::from_iter(ids.filter(|&id| plan::wants(id, Role::Enter)));
        if traced.is_empty() || !allocator::is_bypassed() {
            return Vec::new();
        }
        traced.into_iter().map(|id| (id, allocator::BYPASSED)).collect()
    }

    fn remarks(&self, filter: &ImportFilter, functions: &[Function]) -> Remarks {
        let mut remarks = Remarks::default();
        for (place, (glob, Import { glob: text, .. })) in filter.imports.iter().enumerate() {
            let refused = self.refused.iter().filter(|it| glob.matches(&it.0));
            let warnings = refused
                .map(|(symbol, why)| format!("`{symbol}` is not traced as an import, as it {why}"));
            let before = remarks.warnings.len();
            remarks.warnings.extend(warnings);
            let matches =
                |it: &Known| glob.matches(&it.symbol) || glob.matches(&functions[it.place].name());
            let mut described = self.known.0.iter().filter(|it| it.signature.is_some());
            if remarks.warnings.len() == before && !described.any(matches) {
                remarks.misses.push((place, explain_miss(text)));
            }
        }
        if let Some(plans) = &filter.plans {
            remarks.warnings.extend_from_slice(self.probes.warnings(plans));
            let misses = (filter.imports.len()..).zip(plans.misses.iter().cloned());
            remarks.misses.extend(misses.filter(|(_, why)| !why.is_empty()));
        }
        remarks
    }
}

/// Why `glob` matches no import.
fn explain_miss(glob: &str) -> String {
    if luge_patcher::is_linked_statically() {
        return format!(
            "the program is linked statically, so it imports nothing, not even `{glob}`. Use `--probe`, \
             or build with `-C target-feature=-crt-static`"
        );
    }
    format!(
        "nothing that is loaded imports `{glob}`. `nm -D --undefined-only BINARY` lists what one does; \
         a function that is linked statically needs `--probe`"
    )
}

const HAS_SLEDS: &str = "has the compiler's sleds, which see all of its calls";
