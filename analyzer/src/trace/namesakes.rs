//! Tells apart functions that have one name in different programs.
//!
//! A program's names are made without knowing any other's. So `app::run` may be the function in `lib.rs`
//! for one test program and that in `main.rs` for the next, and a third that has both gives each a note
//! of its crate. Their source files say which are the same.

use std::collections::{BTreeMap, BTreeSet};

use luge_format::symbol::{merged_name, with_note, without_crate_note};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Names, Store, Symbol};
use crate::binary::{Declared, SourceLine};

/// The folders that lead to a source file, and then its name.
type FilePath<'a> = Vec<&'a str>;

/// One of several symbols that have the same name once generics are merged.
struct Member<'a> {
    symbol: &'a Symbol,
    /// The function's name, without a note of its crate.
    name: String,
    path: &'a [&'a str],
}

/// The build that a function of the compiler's is in.
fn build_of(symbol: &Symbol) -> Option<&str> {
    match &symbol.declared {
        Declared::InBuild { build_id, .. } => Some(build_id),
        Declared::At(_) | Declared::Unknown => None,
    }
}

/// Splits `file`, and resolves the `..` that `#[path]` and `#include` leave in it. An absolute path
/// starts with an empty folder.
fn file_path(file: &str) -> FilePath<'_> {
    let mut path = FilePath::new();
    for part in file.split('/') {
        match (part, path.last()) {
            (".", _) | ("", Some(_)) => {}
            ("..", Some(&folder)) if !matches!(folder, "" | "..") => _ = path.pop(),
            _ => path.push(part),
        }
    }
    path
}

/// The path of each of these `files`, so that those of one file are equal. The attribute notes a relative
/// path where the debug information has an absolute one.
fn comparable_paths<'a>(files: &[&'a str]) -> Vec<FilePath<'a>> {
    let mut paths: Vec<_> = files.iter().map(|file| file_path(file)).collect();
    let absolute: BTreeSet<_> =
        paths.iter().filter(|it| it.first() == Some(&"")).cloned().collect();
    for path in paths.iter_mut().filter(|it| it.first() != Some(&"")) {
        if let Some(whole) = absolute.iter().find(|whole| whole.ends_with(path)) {
            path.clone_from(whole);
        }
    }
    paths
}

/// The shortest end of each path that no other has. It never has a folder that holds them all, so it is
/// the same wherever the project was built.
fn distinct_ends<'a>(paths: &BTreeSet<&'a [&'a str]>) -> BTreeMap<&'a [&'a str], String> {
    let (Some(first), Some(last)) = (paths.first(), paths.last()) else { return BTreeMap::new() };
    // The paths are sorted, so all share what the first and the last do.
    let shared = first.iter().zip(*last).take_while(|(a, b)| a == b).count();
    let mut uses = FxHashMap::<&[&str], usize>::default();
    for path in paths {
        for start in shared..path.len() {
            *uses.entry(&path[start..]).or_default() += 1;
        }
    }
    let mut ends = BTreeMap::new();
    for &path in paths {
        let start = (shared..path.len()).rev().find(|&start| uses[&path[start..]] == 1);
        ends.insert(path, path[start.unwrap_or(shared)..].join("/"));
    }
    ends
}

impl Names {
    /// The symbols that have one name but for their generic arguments and a note of their crate, by that
    /// name. Those of a single build are left out, since it has told them apart itself.
    fn namesakes(&self) -> BTreeMap<String, Vec<&Symbol>> {
        let mut groups = BTreeMap::<_, Vec<&Symbol>>::new();
        let has_one_build = self.builds.count() <= 1;
        for symbol in self.symbols() {
            let may_have_namesake = match symbol.declared {
                Declared::Unknown => false,
                // Users give several functions one name in order to add them up.
                Declared::At(_) => !symbol.has_chosen_name,
                Declared::InBuild { .. } => !has_one_build,
            };
            if may_have_namesake {
                let name = without_crate_note(&self.functions[symbol.function]);
                groups.entry(merged_name(&name)).or_default().push(symbol);
            }
        }
        groups.retain(|_, group| {
            let build = build_of(group[0]);
            group.len() > 1 && (build.is_none() || group.iter().any(|it| build_of(it) != build))
        });
        groups
    }

    /// The index and the new name of each symbol of `group` that needs one. `files` has each symbol's file.
    fn names_by_file(&self, group: &[&Symbol], files: &[&str]) -> Vec<(usize, String)> {
        let paths = comparable_paths(files);
        let mut members = Vec::new();
        for (symbol, path) in group.iter().zip(&paths) {
            let name = without_crate_note(&self.functions[symbol.function]);
            members.push(Member { symbol, name, path });
        }
        let (mut first_paths, mut needs_notes) = (FxHashMap::default(), false);
        let (mut first_functions, mut first_in_build) =
            (FxHashMap::default(), FxHashMap::default());
        let (mut named_twice, mut compiled_twice) = (FxHashSet::default(), FxHashSet::default());
        for Member { symbol, name, path } in &members {
            let (written, function) = ((name, *path), symbol.function);
            needs_notes |= first_paths.entry(name).or_insert(path) != &path;
            if *first_functions.entry(written).or_insert(function) != function {
                named_twice.insert(written);
            }
            if *first_in_build.entry((build_of(symbol), written)).or_insert(function) != function {
                compiled_twice.insert(written);
            }
        }

        let ends = distinct_ends(&members.iter().map(|it| it.path).collect());
        let mut new_names = Vec::new();
        for Member { symbol, name, path } in &members {
            // One program may have compiled a file into two crates. Those copies were timed apart and may
            // call each other, so they keep the notes of their crates.
            let keeps_crate = compiled_twice.contains(&(name, *path));
            let new_name = if keeps_crate { &self.functions[symbol.function] } else { name };
            // If one instance needs a note, all get it, or they would not be added up when generics are.
            if needs_notes {
                new_names.push((symbol.index, with_note(new_name, &ends[path])));
            } else if named_twice.contains(&(name, *path)) {
                new_names.push((symbol.index, new_name.clone()));
            }
        }
        new_names
    }

    /// Adds their lines to spans that have one name and file, as methods of two types may.
    fn separate_spans(&mut self) {
        let mut places = BTreeMap::<(usize, &str), BTreeMap<u32, Vec<usize>>>::new();
        for symbol in self.symbols().iter().filter(|symbol| symbol.is_span()) {
            if let Declared::At(SourceLine { file, line }) = &symbol.declared {
                let lines = places.entry((symbol.function, file)).or_default();
                lines.entry(*line).or_default().push(symbol.index);
            }
        }
        let mut new_names = FxHashMap::default();
        for ((function, _), lines) in places.into_iter().filter(|(_, lines)| lines.len() > 1) {
            for (line, symbols) in lines {
                let name = with_note(&self.functions[function], &format!("line {line}"));
                new_names.extend(symbols.into_iter().map(|symbol| (symbol, name.clone())));
            }
        }
        if !new_names.is_empty() {
            self.rename_symbols(new_names);
        }
    }

    /// Gives one name to the symbols of each function, and different names to those of different ones. A
    /// symbol whose source is not known keeps the name that it has.
    pub(crate) fn separate_namesakes(&mut self, store: &Store) {
        self.separate_spans();
        let groups = self.namesakes();
        if groups.is_empty() {
            return;
        }
        let lines = self.lines(store, groups.values().flatten().copied());
        let mut new_names = FxHashMap::default();
        for group in groups.values() {
            let (mut placed, mut sources) = (Vec::new(), Vec::<SourceLine>::new());
            for &symbol in group {
                if let Some(source) = symbol.declared.source(&lines) {
                    placed.push(symbol);
                    sources.push(source);
                }
            }
            let files: Vec<&str> = sources.iter().map(|it| &*it.file).collect();
            new_names.extend(self.names_by_file(&placed, &files));
        }
        if !new_names.is_empty() {
            self.rename_symbols(new_names);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn notes(files: &[&str]) -> Vec<String> {
        let paths = comparable_paths(files);
        let ends = distinct_ends(&paths.iter().map(Vec::as_slice).collect());
        paths.iter().map(|path| ends[path.as_slice()].clone()).collect()
    }

    #[test]
    fn a_note_is_the_shortest_end_of_a_path_and_never_has_the_projects_folder() {
        assert_eq!(
            notes(&["/p/src/lib.rs", "/p/tests/it.rs", "/p/b/tests/it.rs", "/p/c/d/tests/it.rs"]),
            ["lib.rs", "tests/it.rs", "b/tests/it.rs", "d/tests/it.rs"]
        );
    }

    #[test]
    fn one_file_may_be_spelt_in_several_ways() {
        assert_eq!(
            notes(&["/p/src/a.rs", "/p/tests/../src/./a.rs", "src/a.rs", "/p/src/b.rs"]),
            ["a.rs", "a.rs", "a.rs", "b.rs"]
        );
    }
}
