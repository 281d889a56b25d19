//! Which functions there are, under which ids, and the patching of just those that are wanted.

use std::sync::Arc;
use std::time::Duration;

use luge_format::filter::Filter;
use luge_format::function::{Function, FunctionKind, MAX_IDS, Origin};
use luge_format::options::Options;
use luge_format::record::ID_SHIFT;
use luge_format::sites::Role;
use luge_format::skipped::{Obstacle, Skipped, warnings};
use luge_format::sled::WAKES_ID;
use luge_patcher::{Hook, Object, Patcher};
use luge_recorder::{arch, ids, plan, shared, wakers};
use luge_sys::wait;

use super::fork_gate::NoFork;
use super::functions::Functions;
use super::imports::{FoundSites, ImportFilter, Provider, Remarks, SUPPORT};
use super::{arming, claim, skipped, spans, wakes};
use crate::error::{Error, ErrorKind};

/// A user of sleds. The discriminant is the consumer's bit in a set.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Consumer {
    Recording = 1,
    Queries = 2,
    Handlers = 4,
}

/// Which functions a recording is to trace.
pub struct TraceFilter {
    of_sleds: Filter,
    /// An import or a probe need not match an `only` glob, so this has only the `skip` ones.
    of_imports: Filter,
    only_globs: usize,
    pub imports: ImportFilter,
}

impl TraceFilter {
    pub fn of(options: &Options) -> Self {
        let Options { only, skip, .. } = options;
        Self {
            of_sleds: Filter::new(only, skip),
            of_imports: Filter::new(&[], skip),
            only_globs: only.len(),
            imports: ImportFilter::of(options),
        }
    }
}

/// What a [`TraceFilter`] takes.
pub struct Matches {
    pub functions: Functions,
    /// How many functions, and globs of imports, there were to choose from.
    pub available: usize,
    /// The place and explanation of each glob that matches nothing: those of `only`, then imports.
    pub misses: Vec<(usize, String)>,
    pub warnings: Vec<String>,
}

/// The loaded objects that have sleds, and the slots of some imports.
pub struct Found {
    /// How many objects had been loaded before the search.
    loads: u64,
    objects: Vec<Object>,
    sites: FoundSites,
}

impl Found {
    /// Searches the loaded objects. Call this without the control lock: it takes the loader's lock, under
    /// which a library's constructor takes the control lock.
    pub fn now(imports: &ImportFilter) -> Self {
        let (loads, mut objects) = (luge_patcher::loads(), luge_patcher::objects_with_sleds());
        if spans::may_come() {
            // The executor is most likely in this object, which may have no sled.
            objects.extend(luge_patcher::pin_object_at((&raw const spans::SUPPORT).addr()));
        }
        let support = SUPPORT.get().filter(|_| !imports.is_empty());
        Self { loads, objects, sites: support.map(|it| (it.find)(imports)).unwrap_or_default() }
    }
}

/// The process's functions, and the patcher that switches their sleds.
#[derive(Default)]
pub struct Selection {
    patcher: Patcher,
    imports: Option<Box<dyn Provider>>,
    /// The id of each of the patcher's functions, as far as ids last. Ids never change, so stubs are reused.
    ids: Arc<Vec<u32>>,
    /// The functions' names, worked out only when a filter needs them.
    names: Vec<String>,
    /// How many objects had been loaded when sleds were last looked for.
    loads: u64,
    has_new_objects: bool,
    /// The ids of the functions that are patched for the recording, as in [`Functions::ids`].
    recorded: Arc<Vec<u32>>,
    /// A bit for each [`Consumer`].
    consumers: u8,
    /// Whether the compiler's sleds have the stubs that suit a recording which times every call.
    times_all: bool,
    /// Whether the recording wants wakes.
    records_wakes: bool,
    /// Whether it wants those of any executor.
    takes_all_wakers: bool,
}

/// The hook of a sled while its function is recorded or queried. Unless the recording `times_all` calls, the
/// compiler's sleds first try the shortest way to count one.
fn tracing_hook(role: Role, origin: Origin, id: u32, times_all: bool) -> Hook {
    let Some(code) = arch::trampoline(role, origin) else { return Hook::OPEN_GATE };
    let key = id << ID_SHIFT;
    let counting = arch::counting_trampoline(role == Role::Enter).filter(|_| !times_all);
    // SAFETY: the recorder's object is pinned before anything is patched, and the code suits the role and the
    // origin.
    #[allow(unsafe_code)]
    unsafe {
        let keeping_flags = || Hook::call(code, key).keeping_flags_with(arch::exit_keeping_flags());
        match (origin, role, counting) {
            (Origin::Compiler, Role::Enter, Some(counting)) => Hook::call_at_entry(counting, key),
            (Origin::Compiler, Role::Exit, Some(counting)) => {
                keeping_flags().returning_with(counting)
            }
            (Origin::Compiler, Role::Exit, None) => keeping_flags(),
            _ => Hook::call(code, key),
        }
    }
}

impl Selection {
    /// Gives ids to the functions that are new among those that were `found` for `imports`.
    pub fn adopt(&mut self, found: Found, imports: &ImportFilter) {
        self.loads = found.loads;
        self.has_new_objects |= self.patcher.adopt(found.objects);
        if let Some(support) = SUPPORT.get().filter(|_| !imports.is_empty()) {
            let provider = self.imports.get_or_insert_with(support.new_provider);
            self.has_new_objects |= provider.adopt(&mut self.patcher, imports, found.sites);
        }
        self.adopt_spans();
    }

    /// Gives ids to the spans that the program has come to, and to any other function that has none yet.
    pub fn adopt_spans(&mut self) {
        if let Some(support) = spans::SUPPORT.get() {
            self.has_new_objects |= (support.adopt)(&mut self.patcher, self.consumers != 0);
        }
        // Id 0 marks the bottom of a thread's stack.
        let mut next = ids::in_use().max(1);
        let ids = Arc::make_mut(&mut self.ids);
        for function in &self.patcher.functions()[ids.len()..] {
            if next + function.ids() as usize > MAX_IDS {
                break;
            }
            arming::set_id(ids.len(), next as u32);
            ids.push(next as u32);
            next += function.ids() as usize;
        }
        if ids::set_in_use(next) {
            // Each thread then maps counters for the new ids.
            shared::bump_epoch();
        }
        self.imports.iter_mut().for_each(|provider| provider.number(ids));
    }

    /// How many objects had been loaded when sleds were last looked for.
    pub fn loads(&self) -> u64 {
        self.loads
    }

    /// Why the sleds of some objects cannot be used.
    pub fn problems(&self) -> &[String] {
        self.patcher.problems()
    }

    /// Whether any objects were adopted since a filter was last applied.
    pub fn has_new_objects(&self) -> bool {
        self.has_new_objects
    }

    pub fn matches(&mut self, filter: &TraceFilter) -> Matches {
        self.has_new_objects = false;
        let available = self.patcher.functions().len();
        let mut warnings = self.patcher.problems().to_vec();
        if let left_out @ 1.. = available - self.ids.len() {
            warnings.push(format!(
                "{left_out} functions are left out, as a process has only {MAX_IDS} ids and an \
                 async function takes three; give fewer sleds"
            ));
        }
        warnings.extend(spans::SUPPORT.get().iter().flat_map(|support| (support.warnings)()));
        let (all, mut ids) = (self.patcher.functions().clone(), self.ids.clone());
        let mut misses = Vec::new();
        let are_probes_implied = filter.imports.plans.as_ref().is_some_and(|it| it.are_implied);
        if !filter.of_sleds.takes_all() {
            self.work_out_names();
            misses = filter.of_sleds.misses(self.names.iter().map(String::as_str));
        }
        if !filter.of_sleds.takes_all() || self.imports.is_some() {
            for (place, id) in Arc::make_mut(&mut ids).iter_mut().enumerate() {
                let is_named = all[place].is_diverted() && !are_probes_implied;
                let globs = if is_named { &filter.of_imports } else { &filter.of_sleds };
                let is_taken = self.is_offered(place, &filter.imports)
                    && (globs.takes_all() || globs.takes(&self.names[place]));
                if !is_taken {
                    *id = 0;
                }
            }
        }
        let remarks = self.remarks(&filter.imports);
        warnings.extend(remarks.warnings);
        for (place, miss) in remarks.misses {
            misses.push((filter.only_globs + place, miss));
        }
        let available = available + filter.imports.globs();
        Matches { functions: Functions { all, ids }, available, misses, warnings }
    }

    /// Whether the function at `place` has sleds, or is one of these `imports`.
    fn is_offered(&self, place: usize, imports: &ImportFilter) -> bool {
        let function = &self.patcher.functions()[place];
        !function.is_diverted()
            || self.imports.as_ref().is_some_and(|it| it.is_taken(imports, place, function))
    }

    /// The places of the functions that have sleds, and of these `imports`.
    pub fn offered(&self, imports: &ImportFilter) -> Vec<usize> {
        (0..self.patcher.functions().len()).filter(|&it| self.is_offered(it, imports)).collect()
    }

    pub fn remarks(&self, imports: &ImportFilter) -> Remarks {
        let remarks = self.imports.as_ref().map(|it| it.remarks(imports, self.patcher.functions()));
        remarks.unwrap_or_default()
    }

    fn work_out_names(&mut self) {
        self.names.extend(self.patcher.functions()[self.names.len()..].iter().map(Function::name));
    }

    /// The function at that place, if it has an id.
    pub fn function(&self, place: usize) -> Option<(u32, &Function<'static>)> {
        self.ids.get(place).copied().zip(self.patcher.functions().get(place))
    }

    fn function_with_id(&self, id: u32) -> Option<&Function<'static>> {
        self.patcher.functions().get(self.ids.binary_search(&id).ok()?)
    }

    /// See [`Function::is_diverted`].
    pub fn is_diverted(&self, id: u32) -> bool {
        self.function_with_id(id).is_some_and(Function::is_diverted)
    }

    /// The function's name, if [`Selection::named`] has been called since it was adopted.
    pub fn known_name(&self, id: u32) -> &str {
        let place = self.ids.binary_search(&id).ok();
        place.and_then(|place| self.names.get(place)).map_or("", String::as_str)
    }

    /// Every function that has an id, with its name.
    pub fn named(&mut self) -> impl Iterator<Item = (u32, &str, &Function<'static>)> {
        self.work_out_names();
        let all = self.ids.iter().zip(&self.names).zip(self.patcher.functions().iter());
        all.map(|((&id, name), function)| (id, name.as_str(), function))
    }

    /// The payload of a functions block for the functions at `places`, with each one's number of sleds
    /// instead of its id.
    pub fn list(&self, places: &[usize]) -> Vec<u8> {
        let (mut out, sleds) = (Vec::new(), self.patcher.sled_counts());
        let entry = |&place: &usize| {
            (sleds[place].min(MAX_IDS as u32 - 1), self.patcher.functions()[place])
        };
        Function::encode_all(places.iter().map(entry), &mut out);
        out
    }

    /// Says whether code is written through `/proc/self/mem`. Returns whether it was before.
    pub fn use_proc_mem(&mut self, uses_it: bool) -> bool {
        self.patcher.use_memory_file(uses_it)
    }

    /// Says whether the recording that is about to start times every call. Either kind of stub records any
    /// call, so those that a query uses stay as they are.
    pub fn set_times_all(&mut self, times_all: bool) {
        if !self.has_consumer(Consumer::Queries) {
            self.times_all = times_all;
        }
    }

    /// Says which wakes the recording that is about to start wants.
    pub fn choose_wakes(&mut self, options: &Options) {
        (self.records_wakes, self.takes_all_wakers) = (!options.no_waits, options.all_wakers);
    }

    pub fn has_consumer(&self, consumer: Consumer) -> bool {
        self.consumers & consumer as u8 != 0
    }

    /// Lets `consumer` have sleds patched. Returns `false` if another copy of luge has patched the process.
    pub fn add_consumer(&mut self, consumer: Consumer, on_object_loaded: extern "C" fn()) -> bool {
        let has_claim = claim::stake(on_object_loaded);
        if has_claim {
            self.consumers |= consumer as u8;
        }
        has_claim
    }

    /// Switches off the sleds that only `consumer` wanted. The consumer must have stopped asking for sleds
    /// already.
    pub fn remove_consumer(&mut self, consumer: Consumer) -> Result<(), Error> {
        self.forget_consumer(consumer);
        if !self.has_consumer(Consumer::Recording) {
            self.recorded = Arc::default();
        }
        let result = self.apply().map(drop);
        if result.is_ok() && self.consumers & !(Consumer::Handlers as u8) == 0 {
            shared::set_has_plans(false);
        }
        if self.consumers == 0 {
            claim::release();
        }
        result
    }

    /// Like [`Selection::remove_consumer`], but neither patches nor frees anything, as a forked child needs.
    pub fn forget_consumer(&mut self, consumer: Consumer) {
        self.consumers &= !(consumer as u8);
    }

    /// Records the `matches` and no other function. Adds a warning for each cause of skipping some.
    pub fn switch_on(&mut self, matches: &mut Matches) -> Result<(), Error> {
        let before = std::mem::replace(&mut self.recorded, matches.functions.ids.clone());
        let mut obstacles = self.patch()?;
        obstacles.retain(|&(id, _)| plan::is_recorded(id));
        for &(id, obstacle) in &obstacles {
            let is_midway =
                self.ids.binary_search(&id).is_ok_and(|place| before.get(place) == Some(&id));
            skipped::mark(Skipped { id, obstacle, is_midway });
        }
        // The functions that were marked midway are warned of with their marks.
        obstacles.retain(|&(id, _)| !skipped::is_midway(id));
        matches.warnings.extend(self.warnings_about(&obstacles));
        let misleading = self.misleading_imports().into_iter().find(|it| plan::is_recorded(it.0));
        matches.warnings.extend(misleading.map(|(_, why)| why.into()));
        Ok(())
    }

    /// Patches what the consumers want. Says which ids it had to skip, and why.
    pub fn apply(&mut self) -> Result<Vec<(u32, String)>, Error> {
        let mut reasons = Vec::new();
        for (id, obstacle) in self.patch()? {
            if plan::is_recorded(id) {
                skipped::mark(Skipped { id, obstacle, is_midway: true });
            }
            reasons.push((id, self.warnings_about(&[(id, obstacle)]).concat()));
        }
        reasons.extend(self.misleading_imports().into_iter().map(|(id, why)| (id, why.into())));
        Ok(reasons)
    }

    fn misleading_imports(&self) -> Vec<(u32, &'static str)> {
        self.imports.as_ref().map_or(Vec::new(), |provider| provider.misleading(&self.ids))
    }

    /// One warning for each kind among the `obstacles`.
    fn warnings_about(&self, obstacles: &[(u32, Obstacle)]) -> Vec<String> {
        let name = |id| self.function_with_id(id).map(Function::name).unwrap_or_default();
        warnings(obstacles, false, &name)
    }

    fn patch(&mut self) -> Result<Vec<(u32, Obstacle)>, Error> {
        let is_recording = !arming::is_orphaned();
        for (place, &id) in self.ids.iter().enumerate() {
            plan::set_recorded(id, is_recording && self.recorded.get(place) == Some(&id));
        }
        plan::set_recorded(
            WAKES_ID,
            is_recording && self.records_wakes && self.has_consumer(Consumer::Recording),
        );
        let functions = self.patcher.functions().clone();
        // The symbols are read now, and not inside the program's first span.
        if plan::is_recorded(WAKES_ID)
            && (spans::may_come() || functions.iter().any(|it| it.is_async))
        {
            self.patcher.allow_wakers(self.takes_all_wakers);
        }
        let hook = |place: usize, role| {
            let (id, function) = (*self.ids.get(place)?, functions.get(place)?);
            let (is_wanted, origin) = (plan::wants(id, role), function.origin);
            if function.is_diverted() {
                return self.imports.as_ref()?.hook(place).filter(|_| is_wanted);
            }
            let traced = || is_wanted.then(|| tracing_hook(role, origin, id, self.times_all));
            arming::handler_hook(role, origin, id).or_else(traced)
        };
        let no_fork = NoFork::wait();
        // A table that was refused may be wanted now.
        wakers::forget_tables();
        // Another thread has the sites only for a moment.
        wait::wait_until(Duration::from_secs(1), &mut || wakes::restore_unless_wanted(&no_fork));
        let is_recorded_span = |(function, &id): (&Function, &u32)| {
            function.kind() == FunctionKind::Span && plan::is_recorded(id)
        };
        if let Some(support) = spans::SUPPORT.get()
            && functions.iter().zip(self.ids.iter()).any(is_recorded_span)
        {
            wakes::follow_known_tables(&no_fork, support.clone_thunks);
        }
        let skipped = self.patcher.apply(hook);
        let skipped = skipped.map_err(|cause| Error::new(ErrorKind::Patch, cause.to_string()))?;
        Ok(skipped.into_iter().map(|it| (self.ids[it.function], it.obstacle)).collect())
    }
}
