//! Which functions a recording traces, under which ids, and the patching of just those.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use luge_format::filter::Filter;
use luge_format::function::{Function, MAX_IDS, Origin};
use luge_format::options::Options;
use luge_format::record::ID_SHIFT;
use luge_format::sites::Role;
use luge_format::skipped::{Obstacle, Skipped, warnings};
use luge_patcher::{Hook, Imported, Object, Patcher};

use super::allocator;
use super::arch::trampoline;
use super::arming;
use super::catalog::Functions;
use super::imports::{Asked, Imports, Remarks};
use super::lifecycle::NoFork;
use super::query::plan;
use super::session::SHARED;
use super::skipped;
use super::thread::IDS_IN_USE;
use crate::{Error, ErrorKind};

#[derive(Default)]
pub struct Selection {
    patcher: Patcher,
    imports: Imports,
    /// Those of the patcher's functions, as far as ids last. They are for good, so stubs are reused.
    ids: Arc<Vec<u32>>,
    /// Their names, worked out only when a filter needs them.
    names: Vec<String>,
    has_new_objects: bool,
    /// The ids of the functions that are patched for the recording, as in [`Functions::ids`].
    recorded: Arc<Vec<u32>>,
    /// Set by the first handler, so that a program without any does not link their code.
    pub handled: Option<HandledHook>,
}

/// The hook of a sled with this role and function id, if a handler wants it.
pub type HandledHook = fn(Role, Origin, u32) -> Option<Hook>;

/// What a recording is to trace. Its imports need not match an `only` glob.
pub struct Wish {
    filter: Filter,
    /// The same, without those globs.
    of_imports: Filter,
    only_globs: usize,
    pub imports: Asked,
}

impl Wish {
    pub fn of(Options { only, skip, imports, .. }: &Options) -> Self {
        let (filter, of_imports) = (Filter::new(only, skip), Filter::new(&[], skip));
        Self { filter, of_imports, only_globs: only.len(), imports: Asked::new(imports) }
    }
}

/// What a wish takes.
pub struct Chosen {
    pub functions: Functions,
    /// How many functions, and globs of imports, it had to choose from.
    pub available: usize,
    /// The place and explanation of each glob that matches nothing: those of `only`, then imports.
    pub misses: Vec<(usize, String)>,
    pub warnings: Vec<String>,
}

fn patch_error(cause: luge_patcher::Error) -> Error {
    Error::new(ErrorKind::Patch, cause.to_string())
}

impl Selection {
    pub fn adopt(&mut self, objects: Vec<Object>, asked: &Asked, imported: Vec<Imported>) {
        self.has_new_objects |= self.patcher.adopt(objects);
        self.has_new_objects |= self.imports.adopt(&mut self.patcher, asked, imported);
        // Id 0 marks the bottom of a thread's stack.
        let mut next = IDS_IN_USE.load(SeqCst).max(1);
        let ids = Arc::make_mut(&mut self.ids);
        for function in &self.patcher.functions()[ids.len()..] {
            if next + function.ids() as usize > MAX_IDS {
                break;
            }
            arming::set_id(ids.len(), next as u32);
            ids.push(next as u32);
            next += function.ids() as usize;
        }
        if IDS_IN_USE.swap(next, SeqCst) != next {
            // Each thread then maps counters for the new ids.
            SHARED.bump_epoch();
        }
        self.imports.number(ids);
    }

    /// Why the sleds of some objects cannot be used.
    pub fn problems(&self) -> &[String] {
        self.patcher.problems()
    }

    /// Whether any were adopted since the last choice.
    pub fn has_new_objects(&self) -> bool {
        self.has_new_objects
    }

    pub fn choose(&mut self, wish: &Wish) -> Chosen {
        self.has_new_objects = false;
        let available = self.patcher.functions().len();
        let mut warnings = self.patcher.problems().to_vec();
        if let left_out @ 1.. = available - self.ids.len() {
            warnings.push(format!(
                "{left_out} functions are left out, as a process has only {MAX_IDS} ids and an \
                 async function takes three; give fewer sleds"
            ));
        }
        let (all, mut ids) = (self.patcher.functions().clone(), self.ids.clone());
        let mut misses = Vec::new();
        if !wish.filter.takes_all() {
            self.work_out_names();
            misses = wish.filter.misses(self.names.iter().map(String::as_str));
        }
        if !wish.filter.takes_all() || !self.imports.is_empty() {
            let taken = |(place, (&id, function)): (usize, (&u32, &Function))| {
                let filter =
                    if function.origin == Origin::Import { &wish.of_imports } else { &wish.filter };
                let is_taken = self.is_offered(place, &wish.imports)
                    && (filter.takes_all() || filter.takes(&self.names[place]));
                if is_taken { id } else { 0 }
            };
            ids = Arc::new(ids.iter().zip(all.iter()).enumerate().map(taken).collect());
        }
        let remarks = self.remarks(&wish.imports);
        warnings.extend(remarks.warnings);
        misses.extend(
            remarks.misses.into_iter().map(|(place, miss)| (wish.only_globs + place, miss)),
        );
        let available = available + wish.imports.len();
        Chosen { functions: Functions { all, ids }, available, misses, warnings }
    }

    /// Whether the function at `place` has sleds, or is one of the imports `asked` for.
    pub fn is_offered(&self, place: usize, asked: &Asked) -> bool {
        let function = &self.patcher.functions()[place];
        function.origin != Origin::Import || self.imports.is_asked(asked, place, function)
    }

    /// The places of those that are.
    pub fn offered(&self, asked: &Asked) -> Vec<usize> {
        (0..self.patcher.functions().len()).filter(|&place| self.is_offered(place, asked)).collect()
    }

    pub fn remarks(&self, asked: &Asked) -> Remarks {
        self.imports.remarks(asked, self.patcher.functions())
    }

    fn work_out_names(&mut self) {
        self.names.extend(self.patcher.functions()[self.names.len()..].iter().map(Function::name));
    }

    /// The function at that place, if it has an id.
    pub fn function(&self, place: usize) -> Option<(u32, &Function<'static>)> {
        self.ids.get(place).copied().zip(self.patcher.functions().get(place))
    }

    pub fn is_import(&self, id: u32) -> bool {
        let place = self.ids.binary_search(&id);
        place.is_ok_and(|place| self.patcher.functions()[place].origin == Origin::Import)
    }

    /// The function's name, if [`Selection::named`] has been called since it was adopted.
    pub fn known_name(&self, id: u32) -> &str {
        let place = self.ids.binary_search(&id).ok();
        place.and_then(|place| self.names.get(place)).map_or("", String::as_str)
    }

    /// Every function that has an id, with its name.
    pub fn named(&mut self) -> impl Iterator<Item = (u32, &str, Origin)> {
        self.work_out_names();
        let all = self.ids.iter().zip(&self.names).zip(self.patcher.functions().iter());
        all.map(|((&id, name), function)| (id, name.as_str(), function.origin))
    }

    /// Returns whether it did before.
    pub fn use_proc_mem(&mut self, uses_it: bool) -> bool {
        self.patcher.use_memory_file(uses_it)
    }

    /// Records the chosen functions and no others. Adds a warning for each cause of skipping some.
    pub fn switch_on(&mut self, chosen: &mut Chosen) -> Result<(), Error> {
        let before = std::mem::replace(&mut self.recorded, chosen.functions.ids.clone());
        let mut found = self.patch()?;
        found.retain(|&(id, _)| plan::of(id) & plan::RECORDED != 0);
        for &(id, obstacle) in &found {
            let is_midway =
                self.ids.binary_search(&id).is_ok_and(|place| before.get(place) == Some(&id));
            skipped::mark(Skipped { id, obstacle, is_midway });
        }
        // Those that were marked midway are warned of with their marks.
        found.retain(|&(id, _)| !skipped::is_midway(id));
        chosen.warnings.extend(self.warnings_about(&found));
        if self.bypassed_imports().iter().any(|&id| plan::of(id) & plan::RECORDED != 0) {
            chosen.warnings.push(allocator::BYPASSED.into());
        }
        Ok(())
    }

    /// Patches what the recording, the queries and the handlers want. Says which ids it had to skip, and why.
    pub fn apply(&mut self) -> Result<Vec<(u32, String)>, Error> {
        let mut reasons = Vec::new();
        for (id, obstacle) in self.patch()? {
            if plan::of(id) & plan::RECORDED != 0 {
                skipped::mark(Skipped { id, obstacle, is_midway: true });
            }
            reasons.push((id, self.warnings_about(&[(id, obstacle)]).concat()));
        }
        reasons.extend(self.bypassed_imports().iter().map(|&id| (id, allocator::BYPASSED.into())));
        Ok(reasons)
    }

    /// The ids of the C allocator's functions that are traced, if the program's allocator calls none.
    fn bypassed_imports(&self) -> Vec<u32> {
        let places = self.imports.places_of(&allocator::C_FUNCTIONS);
        let mut ids = Vec::from_iter(places.filter_map(|place| self.ids.get(place).copied()));
        ids.retain(|&id| plan::wants(id, Role::Enter));
        if !ids.is_empty() && allocator::is_bypassed() { ids } else { Vec::new() }
    }

    /// One for each obstacle among the ids that were `found` to have one.
    fn warnings_about(&self, found: &[(u32, Obstacle)]) -> Vec<String> {
        let function = |id| Some(&self.patcher.functions()[self.ids.binary_search(&id).ok()?]);
        warnings(found, false, &|id| function(id).map(Function::name).unwrap_or_default())
    }

    fn patch(&mut self) -> Result<Vec<(u32, Obstacle)>, Error> {
        let is_recording = !arming::is_orphaned();
        for (function, &id) in self.ids.iter().enumerate() {
            plan::set_recorded(id, is_recording && self.recorded.get(function) == Some(&id));
        }
        let functions = self.patcher.functions().clone();
        let hook = |function: usize, role| {
            let (id, origin) = (*self.ids.get(function)?, functions.get(function)?.origin);
            let is_wanted = plan::wants(id, role);
            if origin == Origin::Import {
                return self.imports.hook(function).filter(|_| is_wanted);
            }
            let handled = self.handled.and_then(|hook| hook(role, origin, id));
            handled.or_else(|| is_wanted.then(|| trampoline::hook(role, origin, id << ID_SHIFT)))
        };
        let _no_fork = NoFork::wait();
        let skipped = self.patcher.apply(hook).map_err(patch_error)?;
        Ok(skipped.into_iter().map(|it| (self.ids[it.function], it.obstacle)).collect())
    }

    /// The payload of a functions block of those at `places`, with each one's sleds in place of its id.
    pub fn list(&self, places: &[usize]) -> Vec<u8> {
        let (mut out, sleds) = (Vec::new(), self.patcher.sled_counts());
        let entry = |&place: &usize| {
            (sleds[place].min(MAX_IDS as u32 - 1), self.patcher.functions()[place])
        };
        Function::encode_all(places.iter().map(entry), &mut out);
        out
    }

    pub fn switch_off(&mut self) -> Result<(), Error> {
        self.recorded = Arc::default();
        self.apply().map(drop)
    }
}
