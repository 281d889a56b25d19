//! Which crates get sleds. The command decides that from Cargo's graph, and its wrapper acts on it.

use std::collections::BTreeSet;

use luge_analyzer::SledChoice;
use luge_format::filter::Glob;
use serde::{Deserialize, Serialize};

use super::graph::{Graph, Unit};
use crate::Result;
use crate::rust_tools::runtime::Recipe;

/// The least size of a dependency's function with sleds, unless the user chooses one.
const MIN_INSTRUCTIONS: u32 = 200;
/// The runtime must not be traced.
const LUGE_PACKAGES: [&str; 6] =
    ["luge", "luge-format", "luge-patcher", "luge-query", "luge-recorder", "luge-sys"];

#[derive(Serialize, Deserialize)]
pub struct Plan {
    /// The crates that are compiled with sleds.
    pub with_sleds: BTreeSet<String>,
    /// The crates in which even the smallest functions get sleds.
    pub with_all_sleds: BTreeSet<String>,
    /// Which functions keep their sleds after linking.
    pub choice: SledChoice,
    /// The host's triple.
    pub host: String,
    /// Whether Cargo's own build would refuse `#![feature]`.
    pub is_stable: bool,
    pub recipe: Recipe,
}

/// The crates that are compiled with sleds, and which of their functions keep them. `members` are the
/// workspace's packages, and the other arguments are the user's.
pub fn choose(
    graph: &Graph,
    members: &[String],
    crates: &[String],
    min_instructions: Option<u32>,
) -> Result<(BTreeSet<String>, SledChoice)> {
    let mut places = graph.program_units(&graph.roots);
    places.retain(|&at| {
        !graph.units[at].is_std && !LUGE_PACKAGES.contains(&graph.units[at].package_name())
    });
    let units = || places.iter().map(|&place| &graph.units[place]);
    let mut choice = SledChoice {
        min_instructions: min_instructions.unwrap_or(MIN_INSTRUCTIONS),
        ..SledChoice::default()
    };
    if min_instructions.is_none() {
        // `-p` may also name a package outside the workspace.
        let roots = Vec::from_iter(graph.roots.iter().map(|&root| &graph.units[root].package_id));
        let own = units()
            .filter(|unit| members.contains(&unit.package_id) || roots.contains(&&unit.package_id));
        choice.crates_of_any_size = own.map(Unit::crate_name).collect();
    }
    if crates.is_empty() {
        return Ok((units().map(Unit::crate_name).collect(), choice));
    }

    for text in crates {
        let glob = Glob::new(&text.replace('-', "_"));
        let matches = |unit: &&Unit| {
            glob.matches(&unit.crate_name()) || glob.matches(&unit.package_name().replace('-', "_"))
        };
        if !units().any(|unit| matches(&unit)) {
            let cause = format!("`--crates {text}` matches no crate that this command builds");
            return Err(format!("{cause} into a program; `cargo tree` lists them").into());
        }
        choice.only_crates.extend(units().filter(matches).map(Unit::crate_name));
    }
    let mut with_sleds = crates_with_code_of(graph, &choice.only_crates);
    with_sleds.retain(|name| units().any(|unit| unit.crate_name() == *name));
    choice.other_crates = with_sleds.difference(&choice.only_crates).cloned().collect();
    Ok((with_sleds, choice))
}

/// The `crates` and those that depend on them. A generic or `#[inline]` function is compiled as a part of
/// each crate that uses it.
pub fn crates_with_code_of(graph: &Graph, crates: &BTreeSet<String>) -> BTreeSet<String> {
    let users = graph.users_of(|unit| crates.contains(&unit.crate_name()));
    users.into_iter().map(|place| graph.units[place].crate_name()).collect()
}

/// The crates that only build scripts and procedural macros use.
pub fn build_only_crates(graph: &Graph) -> BTreeSet<String> {
    let mut crates: BTreeSet<_> = graph.units.iter().map(Unit::crate_name).collect();
    for place in graph.program_units(&graph.roots) {
        crates.remove(&graph.units[place].crate_name());
    }
    crates
}
