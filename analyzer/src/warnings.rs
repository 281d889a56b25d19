//! Keeps warnings few and short, however many functions, threads or processes they are about.

use std::collections::BTreeMap;

use crate::text;

/// A kind with more warnings than this shows only its first ones and its last one.
const SHOWN_OF_A_KIND: usize = 3;
const SHOWN_KINDS: usize = 24;
const SHOWN_CHARACTERS: usize = 600;
/// Warnings are of one kind if they start with so many equal words.
const WORDS_OF_A_KIND: usize = 5;

/// Warnings as a person is to see them, and the ones that only JSON has.
pub struct Abridged {
    /// A few warnings of each kind, each kind followed by a count of the rest.
    pub shown: Vec<String>,
    /// The whole text of each warning that `shown` lacks or cuts short.
    pub omitted: Vec<String>,
    /// The command or flag that prints them all.
    full_list: &'static str,
}

/// The first words of `warning`, without the names and numbers that tell it from others of its kind.
fn kind_of(warning: &str) -> Vec<&str> {
    let outside_names = warning.split('`').step_by(2);
    let words = outside_names.flat_map(str::split_whitespace);
    let words = words.filter(|word| !word.contains(|it: char| it.is_ascii_digit()));
    words.take(WORDS_OF_A_KIND).collect()
}

/// `warnings` by kind, in order of each kind's first.
fn by_kind(warnings: &[String]) -> Vec<Vec<&String>> {
    let (mut kinds, mut indexes) = (Vec::<Vec<_>>::new(), BTreeMap::new());
    for warning in warnings {
        let index = *indexes.entry(kind_of(warning)).or_insert(kinds.len());
        if index == kinds.len() {
            kinds.push(Vec::new());
        }
        kinds[index].push(warning);
    }
    kinds
}

impl Abridged {
    /// Abridges `warnings`, which come one for each function, thread or process. `full_list` is the
    /// command or flag that prints them all.
    pub fn of(warnings: &[String], full_list: &'static str) -> Self {
        let mut abridged = Self { shown: Vec::new(), omitted: Vec::new(), full_list };
        let mut kinds = by_kind(warnings).into_iter();
        for kind in kinds.by_ref().take(SHOWN_KINDS) {
            if kind.len() <= SHOWN_OF_A_KIND {
                kind.iter().for_each(|warning| abridged.show(warning));
                continue;
            }
            // Of a run of panics, the last is likely to be the one that ended the process.
            let (first, last) = (SHOWN_OF_A_KIND - 1, kind.len() - 1);
            kind[..first].iter().for_each(|warning| abridged.show(warning));
            abridged.show(kind[last]);
            abridged.omit(&kind[first..last], "more warnings like the last");
        }
        abridged.omit(&Vec::from_iter(kinds.flatten()), "other warnings");
        abridged
    }

    fn show(&mut self, warning: &str) {
        match warning.char_indices().nth(SHOWN_CHARACTERS) {
            Some((end, _)) => {
                self.shown.push(format!("{}… `{}` has the rest", &warning[..end], self.full_list));
                self.omitted.push(warning.into());
            }
            None => self.shown.push(warning.into()),
        }
    }

    fn omit(&mut self, warnings: &[&String], description: &str) {
        if !warnings.is_empty() {
            let count = text::count(warnings.len() as u64);
            self.shown.push(format!("{description}: {count}. `{}` has them all", self.full_list));
            self.omitted.extend(warnings.iter().map(|&warning| warning.clone()));
        }
    }
}
