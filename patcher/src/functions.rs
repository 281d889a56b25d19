//! Numbers the functions that have sites, so that all copies of a function share one index.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::HashTable;
use luge_format::function::{Function, Origin};
use luge_format::symbol::{bare_name, with_note};
use rustc_hash::FxBuildHasher;

/// A function that has XRay sleds in one object. It may turn out to be a copy of a known function.
pub(crate) struct XrayFunction {
    pub name: String,
    /// A hash that the function shares with its copies in other objects.
    pub identity: u64,
    /// The function's description, whose symbol is still empty.
    pub function: Function<'static>,
}

/// Keeps `text` for the life of the process, as a [`Function`]'s strings must be.
pub(crate) fn leak(text: String) -> &'static [u8] {
    Box::leak(text.into_boxed_str()).as_bytes()
}

fn hash(symbol: &[u8]) -> u64 {
    FxBuildHasher.hash_one(symbol)
}

/// A set of names that keeps only their hashes.
#[derive(Default)]
struct NameSet(HashTable<u64>);

impl NameSet {
    fn insert(&mut self, name: &str) {
        let hash = hash(name.as_bytes());
        self.0.entry(hash, |&it| it == hash, |&it| it).or_insert(hash);
    }

    fn contains(&self, name: &str) -> bool {
        let hash = hash(name.as_bytes());
        self.0.find(hash, |&it| it == hash).is_some()
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Every function that has sites. The table only grows, so an index stays valid.
#[derive(Default)]
pub(crate) struct FunctionTable {
    all: Arc<Vec<Function<'static>>>,
    /// Indices into `all`, by the hash of the function's symbol.
    by_symbol: HashTable<u32>,
    /// Each XRay function's [identity](XrayFunction::identity), at the function's index.
    identities: Vec<u64>,
    /// The bare names of the XRay functions before `bare_names_end`. Only imports need them, so they are
    /// added on demand.
    bare_names: NameSet,
    bare_names_end: usize,
}

impl FunctionTable {
    pub fn all(&self) -> &Arc<Vec<Function<'static>>> {
        &self.all
    }

    /// Makes room for about `count` more functions, and returns a closure that gives a function its index.
    /// Inlined and generic copies of a function share its symbol, and so its index.
    pub fn interner(&mut self, count: usize) -> impl FnMut(Function<'static>) -> u32 {
        let (all, by_symbol) = (Arc::make_mut(&mut self.all), &mut self.by_symbol);
        all.reserve(count);
        by_symbol.reserve(count, |&index| hash(all[index as usize].symbol));
        move |function| {
            let is_same = |&index: &u32| {
                let known = &all[index as usize];
                known.symbol == function.symbol && known.origin == function.origin
            };
            let rehash = |&index: &u32| hash(all[index as usize].symbol);
            let entry = by_symbol.entry(hash(function.symbol), is_same, rehash);
            let index = *entry.or_insert(all.len() as u32).get();
            match all.get_mut(index as usize) {
                Some(known) if known.detail.is_empty() => *known = function,
                Some(_) => {}
                None => all.push(function),
            }
            index
        }
    }

    /// Gives an index to each of one object's XRay `functions`, or `None` if the function also has the
    /// attribute. The object's functions that have the attribute start at the index `first_annotated`.
    pub fn intern_xray_object(
        &mut self,
        functions: Vec<XrayFunction>,
        first_annotated: usize,
    ) -> Vec<Option<u32>> {
        // `luge build` leaves annotated functions out of XRay's table, but other builds do not.
        let mut annotated = NameSet::default();
        self.all[first_annotated..].iter().for_each(|function| annotated.insert(&function.name()));
        let first_of_object = self.all.len();
        let intern = |function: XrayFunction| {
            let name = &function.name;
            let is_annotated = !annotated.is_empty()
                && (annotated.contains(name) || annotated.contains(&bare_name(name)));
            (!is_annotated).then(|| self.intern_xray(function, first_of_object))
        };
        functions.into_iter().map(intern).collect()
    }

    fn find_xray(&self, name: &str) -> Option<u32> {
        let is_same = |&index: &u32| {
            let known = &self.all[index as usize];
            known.origin == Origin::Compiler && known.symbol == name.as_bytes()
        };
        self.by_symbol.find(hash(name.as_bytes()), is_same).copied()
    }

    /// Gives an index to a function of the object whose XRay functions start at `first_of_object`. If a
    /// different function in another object has the same name, this function's file is added to its name.
    pub fn intern_xray(&mut self, function: XrayFunction, first_of_object: usize) -> u32 {
        let XrayFunction { name: own_name, identity, function } = function;
        let (mut name, mut attempt) = (own_name.clone(), 1);
        while let Some(known) = self.find_xray(&name) {
            if known as usize >= first_of_object || identity == self.identities[known as usize] {
                return known;
            }
            name = with_note(&own_name, &function.file());
            // Libraries in different folders may have the same file name.
            if attempt > 1 {
                name = with_note(&name, &format!("#{attempt}"));
            }
            attempt += 1;
        }
        self.identities.resize(self.all.len(), 0);
        self.identities.push(identity);
        self.push(Function { symbol: leak(name), ..function })
    }

    /// Gives an index to an imported function. Each different `detail` makes a function of its own.
    pub fn intern_import(&mut self, name: String, detail: String) -> u32 {
        let import = Function { origin: Origin::Import, ..Function::default() };
        let wanted = Function { symbol: name.as_bytes(), detail: detail.as_bytes(), ..import };
        match self.by_symbol.find(hash(wanted.symbol), |&it| self.all[it as usize] == wanted) {
            Some(&known) => known,
            None => self.push(Function { symbol: leak(name), detail: leak(detail), ..import }),
        }
    }

    /// Adds a function that is known to be new, and returns its index.
    pub fn push(&mut self, function: Function<'static>) -> u32 {
        let all = Arc::make_mut(&mut self.all);
        let (index, symbol_hash) = (all.len() as u32, hash(function.symbol));
        all.push(function);
        self.by_symbol.insert_unique(symbol_hash, index, |&it| hash(all[it as usize].symbol));
        index
    }

    /// Whether an XRay function has `name` as its [bare name](bare_name).
    pub fn has_xray_bare_name(&mut self, name: &str) -> bool {
        let unseen = &self.all[self.bare_names_end..];
        for function in unseen.iter().filter(|it| it.origin == Origin::Compiler && !it.is_probed) {
            self.bare_names.insert(&bare_name(&function.name()));
        }
        self.bare_names_end = self.all.len();
        self.bare_names.contains(name)
    }
}
