//! The sites of the process, grouped by function, and what each points at.

use std::cell::LazyCell;
use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use hashbrown::HashTable;
use luge_format::function::{Function, Origin};
use luge_format::sites::Role;
use luge_format::skipped::Obstacle;
use luge_format::symbol::{bare_name, with_note};
use luge_sys::{barrier, proc_status};
use rustc_hash::FxBuildHasher;

use crate::segment::{Segment, Site};
use crate::slots::Slots;
use crate::text::{self, Text};
use crate::{Error, Imported, Object, compiled, sleds};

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
    /// What is wrong with it.
    pub obstacle: Obstacle,
}

/// The places that can be patched. They are not in the [`Patcher`], so that [`disarm`] can reach them
/// whoever has that.
#[derive(Default)]
struct Sites {
    segments: Vec<Segment>,
    slots: Slots,
    uses_memory_file: bool,
}

static SITES: LazyLock<Mutex<Sites>> = LazyLock::new(Mutex::default);

fn lock_sites() -> MutexGuard<'static, Sites> {
    SITES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Switches off each site whose function and role are not `wanted`. Returns `false`, and does nothing,
/// while the [`Patcher`] is using the sites.
///
/// It neither allocates nor waits, and needs no barrier, so it may run inside a traced call. The next
/// [`Patcher::apply`] gives the sites their first bytes back.
pub fn disarm(wanted: &dyn Fn(usize, Role) -> bool) -> Result<bool, Error> {
    let Ok(mut sites) = SITES.try_lock() else { return Ok(false) };
    let Sites { segments, slots, uses_memory_file } = &mut *sites;
    for segment in segments {
        let is_unwanted = |site: &Site| !wanted(site.function as usize, site.role);
        text::disarm(segment, *uses_memory_file, &is_unwanted)?;
    }
    slots.restore_unless(&|function| wanted(function as usize, Role::Enter))?;
    Ok(true)
}

/// Whether a thread is using the sites. In a forked child, that thread is gone, and they are lost.
pub fn is_in_use() -> bool {
    SITES.try_lock().is_err()
}

/// Whether a debugger is attached, and so is taken to have set the breakpoints. The kernel is asked only
/// when first needed.
fn debugger_check() -> impl Fn() -> bool {
    let is_debugged =
        LazyCell::new(|| proc_status::number("TracerPid:").is_some_and(|pid| pid != 0));
    move || *is_debugged
}

/// Tells `found` of each function that has a `wanted` sled which no longer works, as a uprobe has been set
/// on it. Returns `false`, and does nothing, while the sites are in use. It neither allocates nor waits.
pub fn find_obstacles(
    wanted: &dyn Fn(usize, Role) -> bool,
    found: &mut dyn FnMut(usize, Obstacle),
) -> bool {
    let Ok(sites) = SITES.try_lock() else { return false };
    let is_debugged = debugger_check();
    let all = sites.segments.iter().flat_map(|segment| &segment.sites);
    for site in all.filter(|site| wanted(site.function as usize, site.role)) {
        if let Some(obstacle) = site.new_obstacle(&is_debugged) {
            found(site.function as usize, obstacle);
        }
    }
    true
}

/// Switches sleds. A process has one.
#[derive(Default)]
pub struct Patcher {
    objects: Vec<Object>,
    functions: Arc<Vec<Function<'static>>>,
    /// Places in `functions`.
    by_symbol: HashTable<u32>,
    /// By place, what each of the compiler's functions has in common with its copies in other objects.
    identities: Vec<u64>,
    /// The bare names of the compiler's functions before that place. Only imports need them.
    bare_names: NameSet,
    bare_names_end: usize,
    problems: Vec<String>,
    /// The functions whose loops would pass for calls.
    untraceable: Vec<(u32, Obstacle)>,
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
            None => lock_sites().segments.append(&mut segments),
        }
    }

    /// The functions from `first` on are the object's that have the attribute.
    fn read_xray_sites(&mut self, object: &Object, first: usize) {
        let left_out = |cause| format!("functions are left out, as {} has {cause}", object.name());
        let compiled::Table { sleds, functions: found, loops } = match compiled::read(object) {
            Ok(table) => table,
            Err(cause) => return self.problems.push(left_out(cause)),
        };
        // `luge build` has seen to these, but the flags may have been given by hand.
        let mut annotated = NameSet::default();
        self.functions[first..].iter().for_each(|function| annotated.insert(&function.name()));
        let first_compiled = self.functions.len();
        let number = |found: compiled::Found| {
            let name = &found.name;
            let is_annotated = !annotated.is_empty()
                && (annotated.contains(name) || annotated.contains(&bare_name(name)));
            (!is_annotated).then(|| self.intern_compiled(found, first_compiled))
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
        for (place, edges) in loops {
            let Some(function) = numbers[place] else { continue };
            if let Err(obstacle) = edges {
                self.untraceable.push((function, obstacle));
            }
            for edge in edges.unwrap_or_default() {
                match segments.iter_mut().find(|it| it.text.range().contains(&edge.address())) {
                    Some(segment) => segment.back_edges.push((function, edge)),
                    None => self.untraceable.push((function, Obstacle::UnknownCode)),
                }
            }
        }
        lock_sites().segments.append(&mut segments);
    }

    /// The place of the compiler's function that has that `name`.
    fn find_compiled(&self, name: &str) -> Option<u32> {
        let is_it = |&place: &u32| {
            let known = &self.functions[place as usize];
            known.origin == Origin::Compiler && known.symbol == name.as_bytes()
        };
        self.by_symbol.find(hash_bytes(name.as_bytes()), is_it).copied()
    }

    /// The number of a function of the object whose functions start at the place `first`. Copies of one
    /// function share it. If another object's function has the name, this one's gets its file as a note.
    fn intern_compiled(&mut self, found: compiled::Found, first: usize) -> u32 {
        let compiled::Found { name: own_name, identity, function } = found;
        let (mut name, mut attempt) = (own_name.clone(), 1);
        while let Some(known) = self.find_compiled(&name) {
            let is_of_this_object = known as usize >= first;
            if is_of_this_object || identity == self.identities[known as usize] {
                return known;
            }
            name = with_note(&own_name, &function.file());
            // Libraries in different folders may have one name.
            if attempt > 1 {
                name = with_note(&name, &format!("#{attempt}"));
            }
            attempt += 1;
        }
        self.identities.resize(self.functions.len(), 0);
        self.identities.push(identity);
        let function = Function { symbol: compiled::leak(name), ..function };
        intern(Arc::make_mut(&mut self.functions), &mut self.by_symbol, function)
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
        (number as usize, lock_sites().slots.add(imported.slot, number))
    }

    /// Whether the compiler has given sleds to a function of that [bare name](bare_name), which is all
    /// that an import has.
    pub fn has_compiled(&mut self, name: &str) -> bool {
        let unseen = &self.functions[self.bare_names_end..];
        for function in unseen.iter().filter(|it| it.origin == Origin::Compiler) {
            self.bare_names.insert(&bare_name(&function.name()));
        }
        self.bare_names_end = self.functions.len();
        self.bare_names.contains(name)
    }

    /// Every function that has sites. Adopting more objects only adds to the end.
    pub fn functions(&self) -> &Arc<Vec<Function<'static>>> {
        &self.functions
    }

    /// How many sites each of them has.
    pub fn sled_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.functions.len()];
        let Sites { segments, slots, .. } = &*lock_sites();
        let sites = segments.iter().flat_map(|segment| &segment.sites);
        let functions = sites.map(|site| site.function).chain(slots.functions());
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
        std::mem::replace(&mut lock_sites().uses_memory_file, uses_it)
    }

    /// Gives each sled the hook that `choose` picks for its function and role; `None` is off.
    ///
    /// After an error each sled is as it was or does nothing, and a later call can go on from
    /// there.
    pub fn apply(
        &mut self,
        choose: impl Fn(usize, Role) -> Option<Hook>,
    ) -> Result<Vec<Skipped>, Error> {
        let Sites { segments, slots, uses_memory_file } = &mut *lock_sites();
        let mut skipped = Vec::new();
        let mut is_skipped = vec![false; self.functions.len()];
        let mut skip = |function: u32, role, obstacle| {
            let function = function as usize;
            if choose(function, role).is_some()
                && !std::mem::replace(&mut is_skipped[function], true)
            {
                skipped.push(Skipped { function, obstacle });
            }
        };
        for &(function, obstacle) in &self.untraceable {
            skip(function, Role::Enter, obstacle);
        }
        let is_only_thread = LazyCell::new(barrier::is_only_thread);
        for &(function, edge) in segments.iter().flat_map(|segment| &segment.back_edges) {
            if !edge.is_atomic(*uses_memory_file) && !*is_only_thread {
                skip(function, Role::Enter, Obstacle::SplitJump);
            }
        }
        let is_debugged = debugger_check();
        for site in segments.iter_mut().flat_map(|segment| &mut segment.sites) {
            if let Err(obstacle) = site.inspect(&is_debugged) {
                skip(site.function, site.role, obstacle);
            }
        }

        // The sound sleds of a skipped function go off: an entry is no use without its exit.
        let hook = |site: &Site| {
            let function = site.function as usize;
            choose(function, site.role).filter(|_| !is_skipped[function])
        };
        let is_entered = |function: u32| {
            !is_skipped[function as usize] && choose(function as usize, Role::Enter).is_some()
        };
        for segment in segments.iter_mut() {
            text::retarget(segment, *uses_memory_file, &is_entered)?;
            segment.plan(hook, *uses_memory_file)?;
        }
        text::rewrite(segments, *uses_memory_file)?;
        let hook = |function: u32| choose(function as usize, Role::Enter);
        slots.apply(&hook, *uses_memory_file, &mut skipped)?;
        Ok(skipped)
    }
}

/// A set of names that keeps only their hashes.
#[derive(Default)]
struct NameSet(HashTable<u64>);

impl NameSet {
    fn insert(&mut self, name: &str) {
        let hash = hash_bytes(name.as_bytes());
        self.0.entry(hash, |&it| it == hash, |&it| it).or_insert(hash);
    }

    fn contains(&self, name: &str) -> bool {
        let hash = hash_bytes(name.as_bytes());
        self.0.find(hash, |&it| it == hash).is_some()
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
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
