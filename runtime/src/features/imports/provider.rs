//! Which imported functions have been asked for, and how each is described.

use luge_format::function::Function;
use luge_format::import::{self, CType, Import, Signature};
use luge_format::sites::Role;
use luge_patcher::{Hook, Imported, Patcher};

use luge_recorder::arch::{self, ImportLayout, ValueType};
use luge_recorder::plan;

use super::allocator;
use crate::sites::imports::{ImportFilter, Provider, Remarks};

const _: () = assert!(import::MAX_ARGUMENTS == arch::MAX_IMPORT_ARGUMENTS);

/// A function that has been asked for at some time.
struct Known {
    /// The function's index among the patcher's functions.
    place: usize,
    symbol: String,
    signature: Signature,
    /// The layout of the function's values, made once the function has an id. Stubs point to it, so it is
    /// never freed.
    layout: Option<&'static ImportLayout>,
}

#[derive(Default)]
pub struct Imports {
    /// The functions that have been asked for, sorted by `place`.
    known: Vec<Known>,
    /// The symbols that a glob has matched and that are not traced, and why.
    refused: Vec<(String, &'static str)>,
}

/// The imports of `filter` that match a function with this `symbol` and demangled `name`.
fn matching<'a>(
    filter: &'a ImportFilter,
    symbol: &str,
    name: &str,
) -> impl Iterator<Item = &'a Import> {
    filter.0.iter().filter_map(move |(glob, import)| {
        (glob.matches(symbol) || (name != symbol && glob.matches(name))).then_some(import)
    })
}

/// The signature with which `filter` asks for the function, if it does ask. Of several descriptions, the last
/// wins.
fn signature(filter: &ImportFilter, symbol: &str, name: &str) -> Option<Signature> {
    matching(filter, symbol, name).next()?;
    let described = matching(filter, symbol, name).filter_map(|it| it.signature.as_ref()).last();
    Some(described.cloned().unwrap_or_else(|| Signature::built_in(symbol)))
}

/// Finds the GOT slots of the imports that `filter` matches. This takes the loader's lock.
pub fn find(filter: &ImportFilter) -> Vec<Imported> {
    luge_patcher::imports(&|symbol, name| matching(filter, symbol, name).next().is_some())
}

impl Known {
    fn lay_out(&self, id: u32) -> &'static ImportLayout {
        let value_type =
            |of: CType| ValueType { stored_as: of.stored_as(), bits: of.bits().into() };
        let arguments =
            Vec::from_iter(self.signature.arguments.iter().map(|&(_, of)| value_type(of)));
        let result = self.signature.result.map(value_type);
        Box::leak(Box::new(ImportLayout::new(id, &arguments, result, self.is_of_allocator())))
    }

    fn is_of_allocator(&self) -> bool {
        allocator::C_FUNCTIONS.contains(&self.symbol.as_str())
    }
}

impl Imports {
    fn at(&self, place: usize) -> Option<&Known> {
        self.known.get(self.known.binary_search_by_key(&place, |known| known.place).ok()?)
    }
}

impl Provider for Imports {
    fn adopt(
        &mut self,
        patcher: &mut Patcher,
        filter: &ImportFilter,
        found: Vec<Imported>,
    ) -> bool {
        let mut has_new = false;
        for imported in found {
            let Some(signature) = signature(filter, &imported.symbol, &imported.name) else {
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
            if self.known.last().is_none_or(|last| last.place < place) {
                self.known.push(Known { place, symbol, signature, layout: None });
            }
        }
        has_new
    }

    fn number(&mut self, ids: &[u32]) {
        for known in self.known.iter_mut().filter(|known| known.layout.is_none()) {
            known.layout = ids.get(known.place).map(|&id| known.lay_out(id));
        }
    }

    #[allow(unsafe_code)]
    fn hook(&self, place: usize) -> Option<Hook> {
        let layout = std::ptr::from_ref(self.at(place)?.layout?).expose_provenance();
        // SAFETY: the recorder's object is pinned before anything is patched, and the code makes the call.
        Some(unsafe { Hook::interpose(arch::import_trampoline(), layout) })
    }

    fn is_taken(&self, filter: &ImportFilter, place: usize, function: &Function) -> bool {
        self.at(place).is_some_and(|known| {
            signature(filter, &known.symbol, &function.name()).as_ref() == Some(&known.signature)
        })
    }

    /// The C allocator's functions mislead if the program's allocator calls none of them.
    fn misleading(&self, ids: &[u32]) -> Vec<(u32, &'static str)> {
        let of_allocator = self.known.iter().filter(|known| known.is_of_allocator());
        let ids = of_allocator.filter_map(|known| ids.get(known.place).copied());
        let traced = Vec::from_iter(ids.filter(|&id| plan::wants(id, Role::Enter)));
        if traced.is_empty() || !allocator::is_bypassed() {
            return Vec::new();
        }
        traced.into_iter().map(|id| (id, allocator::BYPASSED)).collect()
    }

    fn remarks(&self, filter: &ImportFilter, functions: &[Function]) -> Remarks {
        let mut remarks = Remarks::default();
        for (place, (glob, Import { glob: text, .. })) in filter.0.iter().enumerate() {
            let refused = self.refused.iter().filter(|it| glob.matches(&it.0));
            let warnings = refused
                .map(|(symbol, why)| format!("`{symbol}` is not traced as an import, as it {why}"));
            let before = remarks.warnings.len();
            remarks.warnings.extend(warnings);
            let matches =
                |it: &Known| glob.matches(&it.symbol) || glob.matches(&functions[it.place].name());
            if remarks.warnings.len() == before && !self.known.iter().any(matches) {
                remarks.misses.push((place, explain_miss(text)));
            }
        }
        remarks
    }
}

/// Why `glob` matches no import.
fn explain_miss(glob: &str) -> String {
    if luge_patcher::is_linked_statically() {
        return format!(
            "the program is linked statically, so it imports nothing, not even `{glob}`. Trace the \
             functions that call it, or build with `-C target-feature=-crt-static`"
        );
    }
    format!(
        "nothing that is loaded imports `{glob}`. `nm -D --undefined-only BINARY` lists what one does; \
         a function that is linked statically needs sleds"
    )
}

const HAS_SLEDS: &str = "has the compiler's sleds, which see all of its calls";
