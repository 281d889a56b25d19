//! Turns what the user has asked for into plans for one process.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use luge_format::filter::{Filter, Glob};
use luge_format::first_few;
use luge_format::import::{Import, Signature, asked_signature};
use luge_format::options::Options;
use luge_format::probe::{Detour, ObjectPlan, Plans, Probe, Purpose};
use luge_format::symbol::with_note;

use super::file::ProbedFile;
use super::refusal::Refusal;
use super::symbols::FunctionSymbol;
use crate::binary::symbols::demangle_cpp;

/// Each function of C's allocator, and those of mimalloc and jemalloc whose first arguments are the same. Rust's
/// `#[global_allocator]`s call these and link them statically, so they are no imports.
const ALLOCATORS: [(&str, &str); 4] = [
    (
        "malloc",
        "mi_malloc mi_malloc_aligned mi_zalloc mi_zalloc_aligned _rjem_malloc _rjem_mallocx mallocx",
    ),
    ("calloc", "mi_calloc _rjem_calloc"),
    ("realloc", "mi_realloc mi_realloc_aligned _rjem_realloc _rjem_rallocx rallocx"),
    ("free", "mi_free _rjem_free _rjem_sdallocx sdallocx"),
];

/// A file as one process has mapped it.
pub struct LoadedFile {
    pub file: Arc<ProbedFile>,
    /// The file's path in the process.
    pub path: String,
    /// Where its code lies, and how far that is from its link addresses.
    pub code: Range<u64>,
    pub bias: u64,
    pub is_program: bool,
}

pub struct ProbeRequest {
    probes: Vec<(Glob, Import)>,
    imports: Vec<(Glob, Import)>,
    only: Vec<String>,
    skip: Vec<String>,
    /// Whether the process may have other threads when it applies the plans.
    is_live: bool,
}

/// The probes of each file, by their entries, and the functions that are left out.
struct Chosen {
    probes: Vec<BTreeMap<u64, Probe>>,
    refused: BTreeMap<Refusal, Vec<String>>,
}

fn probe(function: &FunctionSymbol, detour: &Detour) -> Probe {
    let (name, symbol) = (function.name.clone(), function.symbols[0].clone());
    Probe { name, symbol, identity: function.identity, detour: detour.clone(), ..Probe::default() }
}

impl ProbeRequest {
    pub fn new(options: &Options, is_live: bool) -> Self {
        let with_globs =
            |all: &[Import]| all.iter().map(|it| (Glob::new(&it.glob), it.clone())).collect();
        let (only, skip) = (options.only.clone(), options.skip.clone());
        Self {
            probes: with_globs(&options.probes),
            imports: with_globs(&options.imports),
            only,
            skip,
            is_live,
        }
    }

    /// Whether any probe or import is asked for.
    pub fn names_any(&self) -> bool {
        !self.probes.is_empty() || !self.imports.is_empty()
    }

    pub fn names_probes(&self) -> bool {
        !self.probes.is_empty()
    }

    /// Why the `only` globs take no function of `program`, if that is so. They may be meant for its plugins. This
    /// completes a sentence about the program.
    pub fn why_none_wanted(&self, program: &ProbedFile) -> Option<String> {
        let names = || program.functions().iter().map(|it| it.name.as_str());
        let (first, wanted) = (self.only.first()?, Filter::new(&self.only, &[]));
        let explain =
            || format!("has no such function: {}", Glob::new(first).explain_miss(names()));
        (!names().any(|name| wanted.takes(name))).then(explain)
    }

    /// The detour of the function at `index`, if the process can apply it.
    fn detour_of<'a>(&self, file: &'a ProbedFile, index: usize) -> Result<&'a Detour, Refusal> {
        match &file.detours()[index] {
            Ok(detour) if self.is_live && !detour.is_live() => Err(Refusal::OtherThreads),
            Ok(detour) => Ok(detour),
            Err(refusal) => Err(*refusal),
        }
    }

    /// Adds what `glob` matches. Returns why that is nothing, or else an empty text.
    fn choose_named(
        &self,
        (glob, asked): &(Glob, Import),
        files: &[LoadedFile],
        chosen: &mut Chosen,
    ) -> String {
        let (mut is_any_taken, mut refused) = (false, None);
        let wanted = Filter::new(&[], &self.skip);
        for (LoadedFile { file, .. }, probes) in files.iter().zip(&mut chosen.probes) {
            for (index, function) in file.functions().iter().enumerate() {
                let Some(name) = function.name_for(glob) else { continue };
                match self.detour_of(file, index) {
                    Ok(detour) => {
                        // A function of the program's own may have the name of one in the C library.
                        let exported = function
                            .symbols
                            .iter()
                            .filter(|it| file.code.exports.contains_key(*it));
                        let built_in = exported
                            .map(|it| Signature::built_in(it))
                            .find(|it| *it != Signature::default());
                        let earlier = probes.remove(&function.address).and_then(|it| it.signature);
                        let signature = asked.signature.clone().or(earlier).or(built_in);
                        probes.insert(
                            function.address,
                            Probe { name: name.clone(), signature, ..probe(function, detour) },
                        );
                        is_any_taken = true;
                    }
                    Err(refusal) => {
                        refused.get_or_insert(format!(
                            "`{name}` cannot be probed, as {}",
                            refusal.reason()
                        ));
                        chosen
                            .refused
                            .entry(refusal)
                            .or_default()
                            .extend(wanted.takes(name).then(|| name.clone()));
                    }
                }
            }
        }
        if is_any_taken {
            return String::new();
        }
        let mut chosen_late = files.iter().flat_map(|it| &it.file.code.chosen_at_run_time);
        if chosen_late.any(|symbol| glob.matches_text(symbol)) {
            return format!(
                "the code of `{}` is chosen at run time, so use `--import`",
                asked.glob
            );
        }
        refused.unwrap_or_else(|| {
            let others = files.iter().filter(|it| !it.file.code.is_luges_library());
            let names = others.flat_map(|it| it.file.functions()).map(|it| it.name.as_str());
            let remedy =
                "An inlined function has no symbol, and a stripped file needs its debug file";
            format!("{}. {remedy}", glob.explain_miss(names).trim_end_matches('.'))
        })
    }

    fn choose_own(&self, files: &[LoadedFile], chosen: &mut Chosen) {
        let wanted = Filter::new(&self.only, &self.skip);
        for (LoadedFile { file, .. }, probes) in
            files.iter().zip(&mut chosen.probes).filter(|it| it.0.is_program)
        {
            for (index, function) in file.functions().iter().enumerate() {
                match self.detour_of(file, index) {
                    Ok(detour) => _ = probes.insert(function.address, probe(function, detour)),
                    Err(refusal) if wanted.takes(&function.name) => {
                        chosen.refused.entry(refusal).or_default().push(function.name.clone());
                    }
                    Err(_) => {}
                }
            }
        }
    }

    /// The probe of the function at `address`, if the process can apply it.
    fn usable_probe(&self, file: &ProbedFile, address: u64) -> Option<Probe> {
        let index = file.functions().binary_search_by_key(&address, |it| it.address).ok()?;
        Some(probe(&file.functions()[index], self.detour_of(file, index).ok()?))
    }

    /// Probes the definitions of imports. The process redirects the slots of any that gets no probe.
    fn choose_imports(&self, files: &[LoadedFile], chosen: &mut Chosen) {
        let importers =
            files.iter().map(|it| &it.file.code).filter(|code| !code.is_luges_library());
        let mut by_entry = BTreeMap::<_, Vec<Probe>>::new();
        for symbol in BTreeSet::from_iter(importers.flat_map(|code| code.slots.values())) {
            let name = symbol
                .starts_with("_Z")
                .then(|| demangle_cpp(symbol))
                .flatten()
                .unwrap_or_else(|| symbol.clone());
            let Some(signature) = asked_signature(&self.imports, symbol, &name) else { continue };
            let definition = |(index, loaded): (usize, &LoadedFile)| {
                Some((index, loaded.file.code.exports.get(symbol)?.clone()))
            };
            let definitions = Vec::from_iter(files.iter().enumerate().filter_map(definition));
            let purpose =
                if definitions.len() == 1 { Purpose::Import } else { Purpose::ImportIfChosen };
            // Callers may be bound to any of a function's versions.
            for (index, addresses) in
                definitions.into_iter().filter(|(_, addresses)| addresses.len() == 1)
            {
                for probe in addresses
                    .into_iter()
                    .filter_map(|address| self.usable_probe(&files[index].file, address))
                {
                    let (name, symbol, signature) =
                        (name.clone(), symbol.clone(), Some(signature.clone()));
                    by_entry.entry((index, probe.detour.entry)).or_default().push(Probe {
                        name,
                        symbol,
                        signature,
                        purpose,
                        ..probe
                    });
                }
            }
        }
        // Only their slots tell the calls of two aliases apart.
        for ((index, entry), mut aliases) in
            by_entry.into_iter().filter(|(_, aliases)| aliases.len() == 1)
        {
            chosen.probes[index].extend(aliases.pop().map(|probe| (entry, probe)));
        }
    }

    /// Probes the functions of other allocators, if the imports that they stand for are asked for.
    fn choose_allocators(&self, files: &[LoadedFile], chosen: &mut Chosen) {
        for (import, symbols) in ALLOCATORS {
            let Some(signature) = asked_signature(&self.imports, import, import) else { continue };
            for (LoadedFile { file, .. }, probes) in files.iter().zip(&mut chosen.probes) {
                for function in file.functions() {
                    let own = function
                        .symbols
                        .iter()
                        .find(|it| symbols.split(' ').any(|symbol| symbol == *it));
                    let Some((own, probe)) =
                        own.and_then(|own| Some((own, self.usable_probe(file, function.address)?)))
                    else {
                        continue;
                    };
                    let (name, signature) = (with_note(import, own), Some(signature.clone()));
                    probes.entry(function.address).or_insert(Probe {
                        name,
                        symbol: import.into(),
                        signature,
                        ..probe
                    });
                }
            }
        }
    }

    /// The plans for a process that has these `files`. If `is_implied`, they are for the program's own functions.
    pub fn plans(&self, files: &[LoadedFile], is_implied: bool) -> Plans {
        let mut chosen =
            Chosen { probes: vec![BTreeMap::new(); files.len()], refused: BTreeMap::new() };
        let misses =
            self.probes.iter().map(|asked| self.choose_named(asked, files, &mut chosen)).collect();
        if is_implied {
            self.choose_own(files, &mut chosen);
        }
        if !self.imports.is_empty() {
            self.choose_imports(files, &mut chosen);
            self.choose_allocators(files, &mut chosen);
        }
        let plan = |(loaded, probes): (&LoadedFile, BTreeMap<u64, Probe>)| ObjectPlan {
            code: loaded.code.clone(),
            path: loaded.path.clone(),
            build_id: loaded.file.code.build_id.clone(),
            probes: probes.into_values().collect(),
        };
        let objects = files
            .iter()
            .zip(chosen.probes)
            .filter(|(_, probes)| !probes.is_empty())
            .map(plan)
            .collect();
        let warnings = chosen.refused.into_iter().filter_map(warning).collect();
        Plans { objects, are_implied: is_implied, misses, warnings, ..Plans::default() }
    }
}

fn warning((refusal, mut names): (Refusal, Vec<String>)) -> Option<String> {
    names.sort();
    names.dedup();
    let (listed, reason) =
        (first_few(names.iter().map(|name| format!("`{name}`"))), refusal.reason());
    match names.len() {
        _ if matches!(refusal, Refusal::HasSleds | Refusal::OfLuge | Refusal::OfLoader) => None,
        0 => None,
        1 => Some(format!("{listed} is not probed, as {reason}")),
        count => Some(format!("{count} functions ({listed}) are not probed, each as {reason}")),
    }
}
