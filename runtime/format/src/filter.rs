//! Choosing functions by glob.
//!
//! A traced process does this under a lock, perhaps for 200,000 names. So the work for one name is
//! bounded by the length of that name, however long a glob is, and whole names are looked up by hash.

use std::collections::{BinaryHeap, HashSet};

use wildmatch::WildMatch;

use crate::first_few;
use crate::symbol::{other_forms, plain_path};

const WILDCARDS: [char; 2] = ['*', '?'];
/// How many names the explanation of a miss suggests.
const SUGGESTIONS: usize = 3;
/// Edit distances are worked out for only so many names, and so many bytes of a glob and a name.
const CANDIDATES: usize = 100;
const COMPARED_GLOB_BYTES: usize = 64;
const COMPARED_NAME_BYTES: usize = 256;
/// Of the globs of one filter that miss, only so many get suggestions.
const EXPLAINED_MISSES: usize = 3;

/// A pattern for function names, in which `*` stands for any text and `?` for one character.
#[derive(Clone, Debug)]
pub struct Glob {
    text: String,
    pattern: WildMatch,
    /// The glob's longest part without wildcards. Looking for that part rules out most names quickly.
    literal: String,
}

impl Glob {
    /// Any text is a valid glob.
    pub fn new(text: &str) -> Self {
        let literal = text.split(WILDCARDS).max_by_key(|part| part.len()).unwrap_or_default();
        Self { text: text.into(), pattern: WildMatch::new(text), literal: literal.into() }
    }

    /// Whether the glob matches all of `text`, which need not be a function's name.
    pub fn matches_text(&self, text: &str) -> bool {
        text.len() >= self.literal.len()
            && text.contains(&self.literal)
            && self.pattern.matches(text)
    }

    /// Whether the glob matches all of `name`, or of a shorter form: one without generic arguments or a
    /// suffix, or `Type::method` for `<Type as Trait>::method`.
    pub fn matches(&self, name: &str) -> bool {
        self.matches_text(name) || other_forms(name).iter().any(|form| self.matches_text(form))
    }

    /// Says that it matched none of `names`, and which of them come closest.
    pub fn explain_miss<'a>(&self, names: impl Iterator<Item = &'a str>) -> String {
        let nearest = nearest(&self.text, names);
        let nearest = match nearest.is_empty() {
            true => "none".into(),
            false => first_few(nearest.iter().map(|name| format!("`{name}`"))),
        };
        format!(
            "{}. Nearest: {nearest}. A glob matches the whole name, crate included; `luge list \
             BINARY` prints them all",
            no_match(&self.text)
        )
    }
}

fn no_match(glob: &str) -> String {
    format!("no function matches `{}`", first_few([glob]))
}

/// At most the first `bytes` of `text`, in lower case.
fn folded(text: &str, bytes: usize) -> String {
    let end = (0..=bytes.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    text[..end.unwrap_or(0)].to_ascii_lowercase()
}

/// The few `names` that are most like `glob`. One quick pass picks the candidates: those that have most
/// of the glob's pairs of neighbouring characters.
fn nearest<'a>(glob: &str, names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    const PAIRS: usize = 1 << 12;
    let wanted = folded(glob.replace('*', "").trim_matches(':'), COMPARED_GLOB_BYTES);
    // A pair's place is the same for both cases of a letter.
    let place_of =
        |pair: &[u8]| (usize::from(pair[0] | 32) * 61 + usize::from(pair[1] | 32)) % PAIRS;
    let mut bits_of_pair = vec![0u64; PAIRS];
    for (bit, pair) in wanted.as_bytes().windows(2).enumerate() {
        bits_of_pair[place_of(pair)] |= 1 << bit;
    }

    let mut candidates = BinaryHeap::new();
    for name in names {
        let mut found = 0;
        for pair in name.as_bytes().windows(2).take(COMPARED_NAME_BYTES) {
            found |= bits_of_pair[place_of(pair)];
        }
        let rank = (found.count_zeros(), name.len(), name);
        if candidates.len() < CANDIDATES {
            candidates.push(rank);
        } else if let Some(mut worst) = candidates.peek_mut().filter(|worst| rank < **worst) {
            *worst = rank;
        }
    }
    let mut nearest = Vec::from_iter(candidates.into_iter().map(|(_, _, name)| name));
    nearest.sort_by_cached_key(|&name| (distance(&wanted, name), name));
    nearest.dedup();
    nearest.truncate(SUGGESTIONS);
    nearest
}

/// The fewest edits from `wanted` to a run of as many path segments in `name`.
fn distance(wanted: &str, name: &str) -> usize {
    let name = folded(plain_path(name).as_deref().unwrap_or(name), COMPARED_NAME_BYTES);
    let segments: Vec<_> = name.split("::").collect();
    let runs = segments.windows(wanted.split("::").count().min(segments.len()));
    runs.map(|run| strsim::osa_distance(wanted, &run.join("::"))).min().unwrap_or(usize::MAX)
}

/// Many globs, to be tried together.
#[derive(Clone, Debug, Default)]
struct GlobSet {
    /// The globs without wildcards, which are looked up. The `patterns` are tried one by one.
    names: HashSet<String>,
    patterns: Vec<Glob>,
}

impl GlobSet {
    fn new(texts: &[String]) -> Self {
        let (mut set, mut seen) = (Self::default(), HashSet::new());
        for text in texts.iter().filter(|&text| seen.insert(text)) {
            if text.contains(WILDCARDS) {
                set.patterns.push(Glob::new(text));
            } else {
                set.names.insert(text.clone());
            }
        }
        set
    }

    fn is_empty(&self) -> bool {
        self.names.is_empty() && self.patterns.is_empty()
    }

    fn matches_text(&self, text: &str) -> bool {
        self.names.contains(text) || self.patterns.iter().any(|glob| glob.matches_text(text))
    }

    fn matches(&self, name: &str) -> bool {
        !self.is_empty()
            && (self.matches_text(name)
                || other_forms(name).iter().any(|form| self.matches_text(form)))
    }

    /// Takes out the globs that match `name`.
    fn remove_matching(&mut self, name: &str) {
        for text in other_forms(name).iter().map(String::as_str).chain([name]) {
            self.names.remove(text);
            self.patterns.retain(|glob| !glob.matches_text(text));
        }
    }
}

/// The functions that match any `only` glob, or all if there is none, less the `skip` ones.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// The `only` globs as they were given.
    written: Vec<String>,
    only: GlobSet,
    skip: GlobSet,
}

impl Filter {
    /// A filter from the two lists of globs.
    pub fn new(only: &[String], skip: &[String]) -> Self {
        Self { written: only.to_vec(), only: GlobSet::new(only), skip: GlobSet::new(skip) }
    }

    /// Whether the filter takes every function, so that no name need be worked out.
    pub fn takes_all(&self) -> bool {
        self.only.is_empty() && self.skip.is_empty()
    }

    /// Whether the filter takes the function called `name`.
    pub fn takes(&self, name: &str) -> bool {
        (self.only.is_empty() || self.only.matches(name)) && !self.skip.matches(name)
    }

    /// The place and explanation of each `only` glob that matches none of `names`.
    pub fn misses<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> Vec<(usize, String)> {
        let mut unmatched = self.only.clone();
        for name in names.clone() {
            if unmatched.is_empty() {
                break;
            }
            unmatched.remove_matching(name);
        }
        let mut missed = unmatched.names;
        missed.extend(unmatched.patterns.into_iter().map(|glob| glob.text));
        let mut misses = Vec::new();
        for (place, text) in
            self.written.iter().enumerate().filter(|(_, text)| missed.contains(*text))
        {
            let explanation = match misses.len() {
                ..EXPLAINED_MISSES => Glob::new(text).explain_miss(names.clone()),
                _ => no_match(text),
            };
            misses.push((place, explanation));
        }
        misses
    }
}

/// Splits `poll:` off a glob that is about single polls, and not whole calls. Returns whether it was there.
pub fn split_poll_prefix(glob: &str) -> (bool, &str) {
    // A crate may be called `poll`.
    match glob.strip_prefix("poll:").filter(|rest| !rest.starts_with(':')) {
        Some(rest) => (true, rest.trim_start()),
        None => (false, glob),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_spans_modules_and_reaches_trait_impls() {
        let filter = Filter::new(&["app::db::*".into()], &["*::len".into()]);
        assert!(filter.takes("app::db::index::Tree::get"));
        assert!(filter.takes("<app::db::Db as core::fmt::Debug>::fmt"));
        assert!(!filter.takes("app::db::Db::len"));
        assert!(!filter.takes("<app::Net as app::db::Store>::put"));
    }

    #[test]
    fn among_many_names_a_miss_finds_the_nearest_and_stays_short() {
        let names = Vec::from_iter((0..5000).map(|at| format!("app::module_{at}::handle")));
        let names = || names.iter().map(String::as_str).chain(["app::storage::compact_level"]);
        let message = Glob::new("*::compatc_level").explain_miss(names());
        assert!(message.contains("Nearest: `app::storage::compact_level`"), "{message}");
        assert!(Glob::new(&"é".repeat(30_000)).explain_miss(names()).len() < 600);

        let only = ["app::module_7::handle", "a", "*level", "b*", "c", "d", "a"].map(String::from);
        let misses = Filter::new(&only, &[]).misses(names());
        let suggests = Vec::from_iter(misses.iter().map(|it| (it.0, it.1.contains("Nearest"))));
        assert_eq!(suggests, [(1, true), (3, true), (4, true), (5, false), (6, false)]);
    }

    #[test]
    fn a_miss_suggests_the_nearest_name_first() {
        let names = ["app::main", "app::db::Db::get", "app::text::parse", "app::net::send"];
        for (glob, near) in [("prase", 2), ("app::bd::*", 1), ("*::Send", 3)] {
            let message = Glob::new(glob).explain_miss(names.into_iter());
            assert!(message.contains(&format!("Nearest: `{}`", names[near])), "{message}");
        }
    }
}
