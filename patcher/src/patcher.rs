//! The sites of the process, grouped by function, and what each points at.

use std::cell::LazyCell;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use luge_format::function::{Function, ObjectFile, Origin};
use luge_format::probe::{ObjectPlan, Probe};
use luge_format::sites::Role;
use luge_format::skipped::Obstacle;
use luge_sys::proc_status;

use crate::code::{
    self, CloneThunks, Detours, GotSlots, Hook, Segment, Site, ThreadCheck, WakeThunks,
    WakerObject, WakerTables,
};
use crate::discovery::{Imported, ProbedObject};
use crate::error::Error;
use crate::functions::{FunctionTable, XrayFunction, leak};
use crate::loader::Object;
use crate::{attribute, xray};

/// A function that was left as it was, because one of its sleds could not be trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skipped {
    /// The function's index in [`Patcher::functions`].
    pub function: usize,
    /// Why the function was skipped.
    pub obstacle: Obstacle,
}

/// All sites of the process. They are kept outside the [`Patcher`], so that [`disarm`] can reach them while
/// another thread has the patcher.
#[derive(Default)]
struct Sites {
    segments: Vec<Segment>,
    slots: GotSlots,
    detours: Detours,
    waker_tables: WakerTables,
    uses_memory_file: bool,
}

static SITES: LazyLock<Mutex<Sites>> = LazyLock::new(Mutex::default);

fn lock_sites() -> MutexGuard<'static, Sites> {
    SITES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Switches off each site whose function and role are not `wanted`. Returns `false`, and does nothing,
/// while the [`Patcher`] is using the sites.
///
/// This function neither allocates nor waits, and needs no barrier, so it may run inside a traced call.
/// The next [`Patcher::apply`] restores the sites' original bytes.
pub fn disarm(wanted: &dyn Fn(usize, Role) -> bool) -> Result<bool, Error> {
    let Ok(mut sites) = SITES.try_lock() else { return Ok(false) };
    let Sites { segments, slots, detours, uses_memory_file, .. } = &mut *sites;
    for segment in segments {
        let is_unwanted = |site: &Site| !wanted(site.function as usize, site.role);
        code::disarm(segment, *uses_memory_file, &is_unwanted)?;
    }
    let is_entered = |function: u32| wanted(function as usize, Role::Enter);
    slots.restore_unless(&is_entered)?;
    detours.restore_unless(&is_entered, *uses_memory_file)?;
    Ok(true)
}

/// Points the functions that wake, in the waker's table at `address`, at `thunks`. Returns whether it could, or
/// `None` while the sites are in use. Neither allocates nor waits.
pub fn redirect_wakes(address: usize, thunks: WakeThunks) -> Option<bool> {
    Some(SITES.try_lock().ok()?.waker_tables.redirect(address as u64, thunks).is_some())
}

/// Redirects the wakes and the clones of all wakers that [`Patcher::allow_wakers`] has found.
pub fn redirect_known_wakers(wakes: WakeThunks, clones: CloneThunks) {
    lock_sites().waker_tables.redirect_known(wakes, clones);
}

/// Undoes every [`redirect_wakes`] and [`redirect_known_wakers`]. Returns `false`, and does nothing, while the sites are in use.
pub fn restore_wakes() -> bool {
    SITES.try_lock().map(|mut sites| sites.waker_tables.restore()).is_ok()
}

/// Whether a thread is using the sites. In a forked child, that thread is gone, so the sites stay locked.
pub fn is_in_use() -> bool {
    SITES.try_lock().is_err()
}

/// Returns a check of whether a debugger is attached, in which case breakpoints are taken to be the
/// debugger's. The check asks the kernel only when first called.
fn debugger_check() -> impl Fn() -> bool {
    let is_debugged =
        LazyCell::new(|| proc_status::number("TracerPid:").is_some_and(|pid| pid != 0));
    move || *is_debugged
}

/// Tells `found` of each function that has a `wanted` sled which no longer works, such as one under a new
/// uprobe. Returns `false`, and does nothing, while the sites are in use. Neither allocates nor waits.
pub fn find_obstacles(
    wanted: &dyn Fn(usize, Role) -> bool,
    found: &mut dyn FnMut(usize, Obstacle),
) -> bool {
    let Ok(sites) = SITES.try_lock() else { return false };
    let is_debugged = debugger_check();
    let all = sites.segments.iter().flat_map(Segment::sites);
    for site in all.filter(|site| wanted(site.function as usize, site.role)) {
        if let Some(obstacle) = site.new_obstacle(&is_debugged) {
            found(site.function as usize, obstacle);
        }
    }
    sites.detours.find_overwritten(&mut |function| {
        if wanted(function as usize, Role::Enter) {
            found(function as usize, Obstacle::OtherCode);
        }
    });
    true
}

/// Switches sites on and off. A process has one patcher.
#[derive(Default)]
pub struct Patcher {
    objects: Vec<Object>,
    functions: FunctionTable,
    problems: Vec<String>,
    /// The functions whose loops would be counted as calls, or which `malloc` may call while it holds its lock.
    untraceable: Vec<(u32, Obstacle)>,
}

impl Patcher {
    /// Adds the sleds of those `objects` that the patcher has not seen. Returns whether there were any.
    pub fn adopt(&mut self, objects: Vec<Object>) -> bool {
        let known = self.objects.len();
        for object in objects {
            if !self.objects.iter().any(|known| known.is_same(&object)) {
                let first_annotated = self.functions().len();
                self.add_attribute_sleds(&object);
                if let Err(cause) = self.add_xray_sleds(&object, first_annotated) {
                    let name = object.name();
                    self.problems.push(format!("functions are left out, as {name} has {cause}"));
                }
                self.objects.push(object);
            }
        }
        self.objects.len() > known
    }

    /// Lets [`redirect_wakes`] change the tables of well-known executors in the objects so far, or with `takes_all`
    /// those of any. The first call for an object reads its symbols.
    pub fn allow_wakers(&mut self, takes_all: bool) {
        let searched = lock_sites().waker_tables.objects.len();
        let new = Vec::from_iter(self.objects.iter().skip(searched).map(WakerObject::read));
        let tables = &mut lock_sites().waker_tables;
        tables.objects.extend(new);
        tables.takes_all = takes_all;
    }

    /// Adds a function that has no sites, whose events come from elsewhere. Returns its index.
    pub fn adopt_without_sites(&mut self, function: Function<'static>) -> usize {
        self.functions.push(function) as usize
    }

    fn add_attribute_sleds(&mut self, object: &Object) {
        let sled_count = attribute::count(object);
        // Most functions have two sleds: an entry and an exit.
        let interner = self.functions.interner(sled_count / 2);
        match code::attribute_segments(object, sled_count, interner) {
            Ok(segments) => lock_sites().segments.extend(segments),
            Err(problem) => self.problems.push(problem),
        }
    }

    /// The object's functions that have the attribute start at the index `first_annotated`.
    fn add_xray_sleds(
        &mut self,
        object: &Object,
        first_annotated: usize,
    ) -> Result<(), &'static str> {
        let Some(demangler) = object.xray_demangler() else { return Ok(()) };
        let (table, functions) = xray::read(object, demangler)?;
        let numbers = self.functions.intern_xray_object(functions, first_annotated);
        let segments = code::xray_segments(object, &table, &numbers, &mut self.untraceable)?;
        lock_sites().segments.extend(segments);
        Ok(())
    }

    /// Adds a GOT slot as a site of the imported function that `detail` describes. Returns the function's
    /// index, and whether the function did not have this slot before.
    pub fn adopt_import(&mut self, imported: Imported, detail: String) -> (usize, bool) {
        let function = self.functions.intern_import(imported.name, detail);
        let is_new = lock_sites().slots.add(imported.slot, function);
        if is_new && imported.is_hazard {
            self.untraceable.push((function, Obstacle::InAllocator));
        }
        (function as usize, is_new)
    }

    /// Adds the probes of `plan`, which is for `probed`. Returns each that applies, with its function's index and
    /// whether the function did not have this site before.
    pub fn adopt_probes<'a>(
        &mut self,
        probed: &ProbedObject,
        plan: &'a ObjectPlan,
    ) -> Vec<(&'a Probe, usize, bool)> {
        let detail = leak(ObjectFile::new(plan.path.as_ref(), &plan.build_id).detail());
        let (first_of_object, mut adopted) = (self.functions().len(), Vec::new());
        for probe in plan.probes.iter().filter(|it| !probed.unchosen.contains(&it.detour.entry)) {
            let name = probe.name.clone();
            // A probe that must be skipped stays apart from the import of that name, which may be safe.
            let function = match probe.signature.as_ref().filter(|_| !probed.is_hazard) {
                Some(signature) => self.functions.intern_import(name, signature.detail()),
                None => {
                    let (address, origin) = (probe.detour.entry, Origin::Compiler);
                    let function = Function {
                        detail,
                        address,
                        origin,
                        is_probed: true,
                        ..Function::default()
                    };
                    // A function has one kind of hook, so a probed copy must stay apart from one that has sleds.
                    let identity = !probe.identity;
                    self.functions
                        .intern_xray(XrayFunction { name, identity, function }, first_of_object)
                }
            };
            let is_new = lock_sites().detours.add(&probed.object, &probe.detour, function);
            if is_new == Some(true) && probed.is_hazard {
                self.untraceable.push((function, Obstacle::InAllocator));
            }
            adopted.extend(is_new.map(|is_new| (probe, function as usize, is_new)));
        }
        adopted
    }

    /// Whether a function with XRay sleds has this [bare name](luge_format::symbol::bare_name), which is
    /// the only name that an import has.
    pub fn has_compiled(&mut self, name: &str) -> bool {
        self.functions.has_xray_bare_name(name)
    }

    /// Every function that has sites. Adopting more objects only adds to the end.
    pub fn functions(&self) -> &Arc<Vec<Function<'static>>> {
        self.functions.all()
    }

    /// How many sites each of the [functions](Self::functions) has.
    pub fn sled_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.functions().len()];
        let Sites { segments, slots, .. } = &*lock_sites();
        let sites = segments.iter().flat_map(Segment::sites);
        let functions = sites.map(|site| site.function).chain(slots.functions());
        functions.for_each(|function| counts[function as usize] += 1);
        counts
    }

    /// Messages for the user, which say why the sleds of some objects could not be used.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// Sets whether to write through `/proc/self/mem`, and returns the previous setting. Such writes get
    /// round a policy against writable code, so only the user may ask for them.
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
        let Sites { segments, slots, detours, uses_memory_file, .. } = &mut *lock_sites();
        let mut skipped = Vec::new();
        let mut is_skipped = vec![false; self.functions().len()];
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
        let threads = ThreadCheck::default();
        for &(function, edge) in segments.iter().flat_map(Segment::back_edges) {
            if !threads.allows(edge, *uses_memory_file) {
                skip(function, Role::Enter, Obstacle::SplitJump);
            }
        }
        let is_debugged = debugger_check();
        for segment in segments.iter_mut() {
            segment
                .inspect(&is_debugged, |site, obstacle| skip(site.function, site.role, obstacle));
        }

        // Even the intact sleds of a skipped function go off, because an entry is of no use without its exit.
        // So if planning finds functions out of reach, it is done once more without them.
        loop {
            let hook = |site: &Site| {
                let function = site.function as usize;
                choose(function, site.role).filter(|_| !is_skipped[function])
            };
            let is_entered = |function: u32| {
                !is_skipped[function as usize] && choose(function as usize, Role::Enter).is_some()
            };
            for segment in segments.iter_mut() {
                code::retarget(segment, *uses_memory_file, &threads, &is_entered)?;
                segment.plan(hook, *uses_memory_file)?;
            }
            let count_before = skipped.len();
            for site in segments.iter().flat_map(Segment::sites).filter(|it| it.lacks_stub()) {
                let (function, obstacle) = (site.function as usize, Obstacle::OutOfReach);
                if !std::mem::replace(&mut is_skipped[function], true) {
                    skipped.push(Skipped { function, obstacle });
                }
            }
            if skipped.len() == count_before {
                break;
            }
        }
        code::rewrite(segments, *uses_memory_file)?;
        let was_skipped = is_skipped.clone();
        let hook = |function: u32| {
            choose(function as usize, Role::Enter).filter(|_| !was_skipped[function as usize])
        };
        let mut skip = |function: u32, obstacle| {
            let function = function as usize;
            if !std::mem::replace(&mut is_skipped[function], true) {
                skipped.push(Skipped { function, obstacle });
            }
        };
        slots.apply(&hook, *uses_memory_file, &mut skip)?;
        detours.apply(&hook, *uses_memory_file, &mut skip)?;
        Ok(skipped)
    }
}
