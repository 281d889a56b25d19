//! Which functions a recording traces, under which ids, and the patching of just those.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use luge_format::filter::Filter;
use luge_format::function::{Function, MAX_IDS};
use luge_format::record::ID_SHIFT;
use luge_format::sites::Role;
use luge_patcher::{Hook, Object, Patcher};

use super::arch::trampoline;
use super::catalog::Functions;
use super::lifecycle::NoFork;
use super::query::plan;
use super::thread::IDS_IN_USE;
use crate::{Error, ErrorKind};

#[derive(Default)]
pub struct Selection {
    patcher: Patcher,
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
pub type HandledHook = fn(Role, u32) -> Option<Hook>;

/// What a filter takes.
pub struct Chosen {
    pub functions: Functions,
    /// The place and explanation of each `only` glob that matches nothing.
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
    pub fn adopt(&mut self, objects: Vec<Object>) {
        self.has_new_objects |= self.patcher.adopt(objects);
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
    }

    /// Every function's id, in order.
    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// Whether any were adopted since the last choice.
    pub fn has_new_objects(&self) -> bool {
        self.has_new_objects
    }

    pub fn choose(&mut self, filter: &Filter) -> Chosen {
        self.has_new_objects = false;
        let available = self.patcher.functions().len();
        let mut warnings = self.patcher.problems().to_vec();
        if let left_out @ 1.. = available - self.ids.len() {
            warnings.push(format!(
                "{left_out} functions are left out, as a process has only {MAX_IDS} ids and an \
                 async function takes three; annotate fewer"
            ));
        }
        let (all, mut ids) = (self.patcher.functions().clone(), self.ids.clone());
        let mut misses = Vec::new();
        if !filter.takes_all() {
            self.work_out_names();
            let taken = |(&id, name): (_, &String)| if filter.takes(name) { id } else { 0 };
            ids = Arc::new(ids.iter().zip(&self.names).map(taken).collect());
            misses = filter.misses(self.names.iter().map(String::as_str));
        }
        Chosen { functions: Functions { all, ids, partial: Arc::default() }, misses, warnings }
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
    pub fn named(&mut self) -> impl Iterator<Item = (u32, &str)> {
        self.work_out_names();
        self.ids.iter().copied().zip(self.names.iter().map(String::as_str))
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
        let hook = |function: usize, role| {
            let id = *self.ids.get(function)?;
            let handled = self.handled.and_then(|hook| hook(role, id));
            handled.or_else(|| {
                (plan::of(id) & (plan::RECORDED | plan::wanting(role)) != 0)
                    .then(|| trampoline::hook(role, id << ID_SHIFT))
            })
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

    /// The payload of a functions block, with each one's sleds in place of its id.
    pub fn list(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for (function, sleds) in self.patcher.functions().iter().zip(self.patcher.sled_counts()) {
            function.encode(sleds.min(MAX_IDS as u32 - 1), &mut out);
        }
        out
    }

    pub fn switch_off(&mut self) -> Result<(), Error> {
        self.recorded = Arc::default();
        self.apply().map(drop)
    }
}
