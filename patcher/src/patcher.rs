//! The sites of the process, grouped by function, and what each points at.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::HashTable;
use luge_format::function::{Function, Origin};
use luge_format::sites::Role;
use rustc_hash::FxBuildHasher;

use crate::segment::{Segment, Site};
use crate::slots::Slots;
use crate::text::{self, Text};
use crate::{Error, Imported, Object, barrier, compiled, sleds};

/// Code that a stub may call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trampoline(pub(crate) u64);

impl Trampoline {
    /// # Safety
    /// `code` is never unmapped, and keeps every register that the sleds it is used for keep
    /// live. It finds the hook's argument at `[rsp+8]` and the end of the sled at `[rsp+16]`, and
    /// returns with `ret 144`. That of a [`Hook::Divert`] instead finds a [`Link`](crate::Link) at
    /// `[rsp]`, above which is the call as the program made it.
    #[allow(unsafe_code)]
    pub unsafe fn new(code: unsafe extern "C" fn()) -> Self {
        Self(code as usize as u64)
    }
}

/// What a sled that is on does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// Calls a trampoline with a number below 2^31.
    Call(Trampoline, u32),
    /// Opens a [`Role::Gate`]. Any other sled stays off, as does a gate given a call.
    Open,
    /// Has a trampoline make the calls of an import, whose one role is [`Role::Enter`].
    Divert(Trampoline, usize),
}

/// A function that was left as it was, because one of its sleds could not be trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skipped {
    /// Its place in [`Patcher::functions`].
    pub function: usize,
    /// Which sled, and what is wrong with it.
    pub reason: String,
}

/// Switches sleds. Only one patcher at a time may have any switched on.
#[derive(Default)]
pub struct Patcher {
    objects: Vec<Object>,
    segments: Vec<Segment>,
    slots: Slots,
    functions: Arc<Vec<Function<'static>>>,
    /// Places in `functions`.
    by_symbol: HashTable<u32>,
    problems: Vec<String>,
    uses_memory_file: bool,
}

impl Patcher {
    /// Takes in the sites of those `objects` that are new to it. Returns whether any were.
    pub fn adopt(&mut self, objects: Vec<Object>) -> bool {
        let known = self.objects.len();
        for object in objects {
            if !self.objects.iter().any(|known| known.is(&object)) {
                let first = self.functions.len();
                self.read_sites(&object);
                if object.has_xray {
                    self.read_xray_sites(&object, first);
                }
                self.objects.push(object);
            }
        }
        self.objects.len() > known
    }

    fn read_sites(&mut self, object: &Object) {
        let sites = sleds::count(object);
        let mut segments: Vec<_> = Text::of(object).map(|text| Segment::new(text, sites)).collect();
        let functions = Arc::make_mut(&mut self.functions);
        functions.reserve(sites / 2);
        self.by_symbol.reserve(sites / 2, |&index| hash(&functions[index as usize]));
        let (mut function, mut strays) = (0, 0);
        let problem = sleds::find(object, |site, described| {
            if let Some(described) = described {
                function = intern(functions, &mut self.by_symbol, described);
            }
            match segments.iter_mut().find_map(|it| Some((it.text.place(site.address)?, it))) {
                Some((place, segment)) => {
                    segment.sites.push(Site::new(place, function, site.role, site.gate_target()));
                }
                None => strays += 1,
            }
        });
        match problem {
            // Half of a function's sleds would give wrong numbers, so take none.
            Some(problem) => self.problems.push(problem),
            None if strays > 0 => self.problems.push(format!(
                "functions are left out, as {strays} sleds of {} lie outside its readable code",
                object.name()
            )),
            None => self.segments.append(&mut segments),
        }
    }

    /// The functions from `first` on are the object's that have the attribute.
    fn read_xray_sites(&mut self, object: &Object, first: usize) {
        let left_out = |cause| format!("functions are left out, as {} has {cause}", object.name());
        let compiled::Table { sleds, functions: found } = match compiled::read(object) {
            Ok(table) => table,
            Err(cause) => return self.problems.push(left_out(cause)),
        };
        let functions = Arc::make_mut(&mut self.functions);
        // `luge build` has seen to these, but the flags may have been given by hand.
        let mut annotated = HashTable::new();
        for name in functions[first..].iter().map(Function::name) {
            annotated
                .insert_unique(hash_bytes(name.as_bytes()), name, |it| hash_bytes(it.as_bytes()));
        }
        let number = |function: Function<'static>| {
            let same = annotated.find(hash(&function), |it| it.as_bytes() == function.symbol);
            same.is_none().then(|| intern(functions, &mut self.by_symbol, function))
        };
        let numbers: Vec<_> = found.into_iter().map(number).collect();
        let mut segments: Vec<_> =
            Text::of(object).map(|text| Segment::new(text, sleds.len())).collect();
        for (sled, function) in sleds.iter().filter_map(|(sled, at)| Some((sled, numbers[*at]?))) {
            match segments.iter_mut().find_map(|it| Some((it.text.place_of_xray(sled)?, it))) {
                Some((place, segment)) => {
                    segment.sites.push(Site::new(place, function, sled.kind.role(), None))
                }
                None => return self.problems.push(left_out("sleds outside its readable code")),
            }
        }
        self.segments.append(&mut segments);
    }

    /// Takes in a slot, as one of the function with that `detail`. Returns the function's place, and
    /// whether anything was new.
    pub fn adopt_import(&mut self, imported: Imported, detail: String) -> (usize, bool) {
        let (symbol, origin) = (imported.name.as_bytes(), Origin::Import);
        let function =
            Function { symbol, detail: detail.as_bytes(), origin, ..Function::default() };
        let known =
            self.by_symbol.find(hash(&function), |&it| self.functions[it as usize] == function);
        let number = known.copied().unwrap_or_else(|| {
            let [symbol, detail] = [imported.name, detail].map(compiled::leak);
            let function = Function { symbol, detail, origin, ..Function::default() };
            let functions = Arc::make_mut(&mut self.functions);
            functions.push(function);
            let number = functions.len() as u32 - 1;
            self.by_symbol
                .insert_unique(hash(&function), number, |&it| hash(&functions[it as usize]));
            number
        });
        (number as usize, self.slots.add(imported.slot, number))
    }

    /// Whether the compiler has given sleds to a function of that name.
    pub fn has_compiled(&self, name: &str) -> bool {
        let is_it = |it: &Function| it.origin == Origin::Compiler && it.symbol == name.as_bytes();
        self.by_symbol
            .find(hash_bytes(name.as_bytes()), |&it| is_it(&self.functions[it as usize]))
            .is_some()
    }

    /// Every function that has sites. Adopting more objects only adds to the end.
    pub fn functions(&self) -> &Arc<Vec<Function<'static>>> {
        &self.functions
    }

    /// How many sites each of them has.
    pub fn sled_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.functions.len()];
        let sites = self.segments.iter().flat_map(|segment| &segment.sites);
        let functions = sites.map(|site| site.function).chain(self.slots.functions());
        functions.for_each(|function| counts[function as usize] += 1);
        counts
    }

    /// Why the sleds of some objects could not be used, for the user.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// Says whether to write through `/proc/self/mem`. That works where code may never be writable,
    /// so only the user may ask for it. Returns what it did before.
    pub fn use_memory_file(&mut self, uses_it: bool) -> bool {
        std::mem::replace(&mut self.uses_memory_file, uses_it)
    }

    /// Gives each sled the hook that `choose` picks for its function and role; `None` is off.
    ///
    /// After an error each sled is as it was or does nothing, and a later call can go on from
    /// there.
    pub fn apply(
        &mut self,
        choose: impl Fn(usize, Role) -> Option<Hook>,
    ) -> Result<Vec<Skipped>, Error> {
        barrier::register()?;
        let mut skipped = Vec::new();
        let mut is_skipped = vec![false; self.functions.len()];
        for site in self.segments.iter_mut().flat_map(|segment| &mut segment.sites) {
            let function = site.function as usize;
            if let Err(reason) = site.inspect()
                && choose(function, site.role).is_some()
                && !std::mem::replace(&mut is_skipped[function], true)
            {
                skipped.push(Skipped { function, reason });
            }
        }

        // The sound sleds of a skipped function go off: an entry is no use without its exit.
        let hook = |site: &Site| {
            let function = site.function as usize;
            choose(function, site.role).filter(|_| !is_skipped[function])
        };
        for segment in &mut self.segments {
            segment.plan(hook, self.uses_memory_file)?;
        }
        text::rewrite(&mut self.segments, self.uses_memory_file)?;
        let hook = |function: u32| choose(function as usize, Role::Enter);
        self.slots.apply(&hook, self.uses_memory_file, &mut skipped)?;
        Ok(skipped)
    }
}

fn hash(function: &Function) -> u64 {
    hash_bytes(function.symbol)
}

fn hash_bytes(symbol: &[u8]) -> u64 {
    FxBuildHasher.hash_one(symbol)
}

/// Inlined and generic copies of a function share its symbol, and so its number.
fn intern<'a>(
    functions: &mut Vec<Function<'a>>,
    by_symbol: &mut HashTable<u32>,
    function: Function<'a>,
) -> u32 {
    let is_it = |&index: &u32| {
        let known = &functions[index as usize];
        known.symbol == function.symbol && known.origin == function.origin
    };
    let entry = by_symbol.entry(hash(&function), is_it, |&index| hash(&functions[index as usize]));
    let index = *entry.or_insert(functions.len() as u32).get();
    match functions.get_mut(index as usize) {
        Some(known) if known.detail.is_empty() => *known = function,
        Some(_) => {}
        None => functions.push(function),
    }
    index
}
