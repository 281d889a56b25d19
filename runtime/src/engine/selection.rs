//! Which functions a recording traces, under which ids, and the patching of just those.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use luge_format::filter::Filter;
use luge_format::function::{Function, MAX_IDS, Origin};
use luge_format::options::Options;
use luge_format::record::ID_SHIFT;
use luge_format::sites::Role;
use luge_patcher::{Hook, Imported, Object, Patcher};

use super::arch::trampoline;
use super::catalog::Functions;
use super::imports::{Asked, Imports, Remarks};
use super::lifecycle::NoFork;
use super::query::plan;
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

impl Chosen {
    /// Leaves out the functions of `ids`, which are in order.
    pub fn leave_out(&mut self, ids: &[u32]) {
        if !ids.is_empty() {
            let taken = Arc::make_mut(&mut self.functions.ids).iter_mut();
            taken.filter(|id| ids.binary_search(id).is_ok()).for_each(|id| *id = 0);
        }
    }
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
            ids.push(next as u32);
            next += function.ids() as usize;
        }
        IDS_IN_USE.store(next, SeqCst);
        self.imports.number(ids);
    }

    /// Every function's id, in order.
    pub fn ids(&self) -> &[u32] {
        &self.ids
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
        Chosen {
            functions: Functions { all, ids, partial: Arc::default() },
            available,
            misses,
            warnings,
        }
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

    pub fn name(&self, id: u32) -> String {
        self.ids.binary_search(&id).map_or(String::new(), |at| self.patcher.functions()[at].name())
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

    /// Records the chosen functions and no others. Adds a warning for each that it had to skip.
    pub fn switch_on(&mut self, chosen: &mut Chosen) -> Result<(), Error> {
        self.recorded = chosen.functions.ids.clone();
        chosen.warnings.extend(self.apply()?.into_iter().map(|(_, warning)| warning));
        Ok(())
    }

    /// Patches what the recording, the queries and the handlers want. Says which ids it had to skip, and why.
    pub fn apply(&mut self) -> Result<Vec<(u32, String)>, Error> {
        for (function, &id) in self.ids.iter().enumerate() {
            plan::set_recorded(id, self.recorded.get(function) == Some(&id));
        }
        let functions = self.patcher.functions().clone();
        let hook = |function: usize, role| {
            let (id, origin) = (*self.ids.get(function)?, functions.get(function)?.origin);
            let is_wanted = plan::of(id) & (plan::RECORDED | plan::wanting(role)) != 0;
            if origin == Origin::Import {
                return self.imports.hook(function).filter(|_| is_wanted);
            }
            let handled = self.handled.and_then(|hook| hook(role, origin, id));
            handled.or_else(|| is_wanted.then(|| trampoline::hook(role, origin, id << ID_SHIFT)))
        };
        let (mut warnings, _no_fork) = (Vec::new(), NoFork::wait());
        for skipped in self.patcher.apply(hook).map_err(patch_error)? {
            let name = self.patcher.functions()[skipped.function].name();
            warnings.push((
                self.ids[skipped.function],
                format!("`{name}` is not traced: {}", skipped.reason),
            ));
        }
        Ok(warnings)
    }

    /// The payload of a functions block of those at `places`, with each one's sleds in place of its id.
    pub fn list(&self, places: &[usize]) -> Vec<u8> {
        let (mut out, sleds) = (Vec::new(), self.patcher.sled_counts());
        for &place in places {
            self.patcher.functions()[place].encode(sleds[place].min(MAX_IDS as u32 - 1), &mut out);
        }
        out
    }

    pub fn switch_off(&mut self) -> Result<(), Error> {
        self.recorded = Arc::default();
        self.apply().map(drop)
    }
}
