//! Which functions a recording traces, under which ids, and the patching of just those.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use luge_format::filter::Filter;
use luge_format::function::MAX_IDS;
use luge_format::record::ID_SHIFT;
use luge_patcher::{Object, Patcher};

use super::arch::trampoline;
use super::catalog::Functions;
use super::thread::IDS_IN_USE;
use crate::{Error, ErrorKind};

#[derive(Default)]
pub struct Selection {
    patcher: Patcher,
    /// The patcher's functions, as far as ids last. An id is for good, so stubs can be reused.
    numbered: Functions,
    /// Their names, worked out only when a filter needs them.
    names: Vec<String>,
    has_new_objects: bool,
}

/// What a filter takes.
pub struct Chosen {
    pub functions: Functions,
    /// The key of each of the patcher's functions; zero for those left out.
    keys: Vec<u32>,
    /// The place and explanation of each `only` glob that matches nothing.
    pub misses: Vec<(usize, String)>,
    pub warnings: Vec<String>,
    /// How many functions there were to choose from.
    pub available: usize,
}

fn patch_error(cause: luge_patcher::Error) -> Error {
    Error::new(ErrorKind::Patch, cause.to_string())
}

impl Selection {
    pub fn adopt(&mut self, objects: Vec<Object>) {
        self.has_new_objects |= self.patcher.adopt(objects);
        let new = &self.patcher.functions()[self.numbered.len()..];
        if new.is_empty() {
            return;
        }
        // Key 0 marks the bottom of a thread's stack.
        let mut next = self.numbered.last().map_or(1, |(id, last)| id + last.ids());
        let numbered = Arc::make_mut(&mut self.numbered);
        numbered.reserve(new.len());
        for function in new {
            if (next + function.ids()) as usize > MAX_IDS {
                break;
            }
            numbered.push((next, *function));
            next += function.ids();
        }
        IDS_IN_USE.store(next as usize, SeqCst);
    }

    /// Whether any were adopted since the last choice.
    pub fn has_new_objects(&self) -> bool {
        self.has_new_objects
    }

    pub fn choose(&mut self, filter: &Filter) -> Chosen {
        self.has_new_objects = false;
        let available = self.patcher.functions().len();
        let mut warnings = self.patcher.problems().to_vec();
        if let left_out @ 1.. = available - self.numbered.len() {
            warnings.push(format!(
                "{left_out} functions are left out, as a process has only {MAX_IDS} ids and an \
                 async function takes three; annotate fewer"
            ));
        }
        let mut keys: Vec<_> = self.numbered.iter().map(|(id, _)| id << ID_SHIFT).collect();
        let (mut functions, mut misses) = (self.numbered.clone(), Vec::new());
        if !filter.takes_all() {
            let unnamed = &self.numbered[self.names.len()..];
            self.names.extend(unnamed.iter().map(|(_, function)| function.name()));
            for (key, name) in keys.iter_mut().zip(&self.names) {
                *key = if filter.takes(name) { *key } else { 0 };
            }
            let taken = self.numbered.iter().zip(&keys).filter(|(_, key)| **key != 0);
            functions = Arc::new(taken.map(|(function, _)| *function).collect());
            misses = filter.misses(self.names.iter().map(String::as_str));
        }
        Chosen { functions, keys, misses, warnings, available }
    }

    /// Patches the chosen functions and no others. Adds a warning for each that it had to skip.
    pub fn switch_on(&mut self, chosen: &mut Chosen) -> Result<(), Error> {
        let key = |function: usize| chosen.keys.get(function).copied().filter(|&key| key != 0);
        let hook = |function, role| Some(trampoline::hook(role, key(function)?));
        for skipped in self.patcher.apply(hook).map_err(patch_error)? {
            let name = self.patcher.functions()[skipped.function].name();
            chosen.warnings.push(format!("`{name}` is not traced: {}", skipped.reason));
        }
        Ok(())
    }

    pub fn switch_off(&mut self) -> Result<(), Error> {
        self.patcher.apply(|_, _| None).map(drop).map_err(patch_error)
    }
}
