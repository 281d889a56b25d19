//! Which imported functions have been asked for, and how each is described.

use luge_format::filter::Glob;
use luge_format::function::Function;
use luge_format::import::{self, Import, Signature};
use luge_patcher::{Hook, Imported, Patcher};

use super::allocator;
use super::arch::import::Described;

/// The imports that one recording or query asks for.
#[derive(Clone, Default)]
pub struct Asked(Vec<(Glob, Import)>);

/// A function that has been asked for at some time.
struct Known {
    /// Its place among the patcher's.
    place: usize,
    symbol: String,
    signature: Signature,
    /// Once it has an id. Stubs lead to it, so it is never freed.
    described: Option<&'static Described>,
}

#[derive(Default)]
pub struct Imports {
    /// In order of place.
    known: Vec<Known>,
    /// The symbols that a glob has matched and that are not traced, and why.
    refused: Vec<(String, &'static str)>,
}

/// What is to be said about what was [`Asked`].
#[derive(Default)]
pub struct Remarks {
    /// The place and explanation of each glob that matches nothing.
    pub misses: Vec<(usize, String)>,
    pub warnings: Vec<String>,
}

impl Asked {
    pub fn new(imports: &[Import]) -> Self {
        Self(imports.iter().map(|it| (Glob::new(&it.glob), it.clone())).collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    fn matching(&self, symbol: &str, name: &str) -> impl Iterator<Item = &Import> {
        let matches =
            move |glob: &Glob| glob.matches(symbol) || (name != symbol && glob.matches(name));
        self.0.iter().filter(move |it| matches(&it.0)).map(|it| &it.1)
    }

    /// That which the function is asked for with, if it is. The last description counts.
    fn signature(&self, symbol: &str, name: &str) -> Option<Signature> {
        let described = self
            .matching(symbol, name)
            .fold(None, |last, it| Some(it.signature.as_ref().or(last.flatten())))?;
        Some(described.cloned().unwrap_or_else(|| Signature::built_in(symbol)))
    }

    /// Their slots. Takes the loader's lock, if there are any to look for.
    pub fn find(&self) -> Vec<Imported> {
        if self.0.is_empty() {
            return Vec::new();
        }
        luge_patcher::imports(&|symbol, name| self.matching(symbol, name).next().is_some())
    }
}

impl Imports {
    /// Gives `patcher` the slots that were `found`. Returns whether any was new.
    pub fn adopt(&mut self, patcher: &mut Patcher, asked: &Asked, found: Vec<Imported>) -> bool {
        let mut has_new = false;
        for imported in found {
            let Some(signature) = asked.signature(&imported.symbol, &imported.name) else {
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
                self.known.push(Known { place, symbol, signature, described: None });
            }
        }
        has_new
    }

    /// Tells those that are new their `ids`, which go by place.
    pub fn number(&mut self, ids: &[u32]) {
        for known in self.known.iter_mut().filter(|it| it.described.is_none()) {
            let is_of_allocator = allocator::C_FUNCTIONS.contains(&known.symbol.as_str());
            let describe =
                |&id| &*Box::leak(Box::new(Described::new(id, &known.signature, is_of_allocator)));
            known.described = ids.get(known.place).map(describe);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    /// The places of those that have one of `symbols`.
    pub fn places_of(&self, symbols: &[&str]) -> impl Iterator<Item = usize> {
        self.known.iter().filter(|it| symbols.contains(&it.symbol.as_str())).map(|it| it.place)
    }

    fn at(&self, place: usize) -> Option<&Known> {
        self.known.get(self.known.binary_search_by_key(&place, |it| it.place).ok()?)
    }

    pub fn hook(&self, place: usize) -> Option<Hook> {
        self.at(place)?.described.map(Described::hook)
    }

    /// Whether the import at `place` is one of those `asked` for.
    pub fn is_asked(&self, asked: &Asked, place: usize, function: &Function) -> bool {
        self.at(place).is_some_and(|it| {
            asked.signature(&it.symbol, &function.name()).as_ref() == Some(&it.signature)
        })
    }

    pub fn remarks(&self, asked: &Asked, functions: &[Function]) -> Remarks {
        let mut remarks = Remarks::default();
        for (place, (glob, Import { glob: text, .. })) in asked.0.iter().enumerate() {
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
