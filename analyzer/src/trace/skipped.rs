//! The functions that a recording was to trace and could not.

use std::collections::BTreeSet;

use luge_format::skipped::{self, Obstacle};
use serde::{Deserialize, Serialize};

use super::{Names, Process};

/// A function that has some or all of its calls missing, as its sleds could not be used.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SkippedFunction {
    /// The function's name.
    pub name: String,
    /// A word for why, such as `uprobe`.
    pub cause: String,
}

/// The name and obstacle of each, in order of name.
fn named<'a>(
    processes: &[&Process],
    names: &'a Names,
    only_midway: bool,
) -> BTreeSet<(&'a str, Obstacle)> {
    let mut all = BTreeSet::new();
    for process in processes {
        for skipped in process.skipped.iter().filter(|it| it.is_midway || !only_midway) {
            let name = &names.functions[names.symbol(process, skipped.id).function];
            all.insert((name.as_str(), skipped.obstacle));
        }
    }
    all
}

pub(crate) fn functions(processes: &[&Process], names: &Names) -> Vec<SkippedFunction> {
    let describe = |(name, obstacle): (&str, Obstacle)| SkippedFunction {
        name: name.into(),
        cause: obstacle.word().into(),
    };
    named(processes, names, false).into_iter().map(describe).collect()
}

/// The warnings about functions that were skipped midway. The recording has warned of the rest.
pub(crate) fn warnings(processes: &[&Process], names: &Names) -> Vec<String> {
    skipped::warnings(&Vec::from_iter(named(processes, names, true)), true, &String::from)
}
