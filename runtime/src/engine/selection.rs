//! Which functions a recording traces, under which ids, and the patching of just those.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use luge_format::filter::Filter;
use luge_format::function::{Function, MAX_IDS};
use luge_format::record::ID_SHIFT;
use luge_patcher::{Object, Patcher};

use super::arch::trampoline;
use super::catalog::Functions;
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
}

/// What a filter takes.
pub struct Chosen {
    pub functions: Functions,
    /// The place and explanation of each `only` glob that matches nothing.
    pub misses: Vec<(usize, String)>,
    pub warnings: Vec<String>,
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

    /// Every function that has an id, with its name.
    pub fn named(&mut self) -> impl Iterator<Item = (u32, &str)> {
        self.work_out_names();
        self.ids.iter().copied().zip(self.names.iter().map(String::as_str))
    }

    /// Patches the chosen functions and no others. Adds a warning for each that it had to skip.
    pub fn switch_on(&mut self, chosen: &mut Chosen) -> Result<(), Error> {
        let id = |function: usize| chosen.functions.ids.get(function).filter(|&&id| id != 0);
        let hook = |function, role| Some(trampoline::hook(role, id(function)? << ID_SHIFT));
        for skipped in self.patcher.apply(hook).map_err(patch_error)? {
            let name = self.patcher.functions()[skipped.function].name();
            chosen.warnings.push(format!("`{name}` is not traced: {}", skipped.reason));
        }
        Ok(())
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
        self.patcher.apply(|_, _| None).map(drop).map_err(patch_error)
    }
}
