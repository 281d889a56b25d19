//! Code that nobody annotated: the compiler's sleds, imports, and the time off the processor.

mod compiled;
mod imports;
mod loops;
mod names;
mod native;
mod obstacles;
mod sources;
mod stacks;
mod switches;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use luge_tests::{Built, Program, Run};
use serde_json::Value;

/// `tests/programs/unannotated.rs`, in a folder of its own.
fn program() -> Built {
    static BUILT: LazyLock<Built> =
        LazyLock::new(|| Program::new("unannotated").release().with_xray().kept().build());
    Built::by_script("unannotated", &format!("cp '{}' .", BUILT.path.display()))
}

/// How many stored calls each stack of `trace.luge` has, among the functions that `only` match.
fn stacks(program: &Built, only: &[&str]) -> BTreeMap<String, u64> {
    let mut command = program.luge(&["tree", "--json", "trace.luge"]);
    let tree = command.args(only.iter().flat_map(|it| ["--only", it])).succeeds().json();
    let mut stack = Vec::new();
    let row = |row: &Value| {
        stack.truncate(row["depth"].as_u64().unwrap() as usize);
        stack.push(row["name"].as_str().unwrap().replace("unannotated::", ""));
        (stack.join(" > "), row["calls"].as_u64().unwrap())
    };
    tree["tree"].as_array().unwrap().iter().map(row).collect()
}

fn counted(expected: &[(&str, u64)]) -> BTreeMap<String, u64> {
    expected.iter().map(|&(name, calls)| (name.into(), calls)).collect()
}

/// The stored calls of `glob` in `trace.luge`, in order of time, each with its rows.
fn calls_of(program: &Built, glob: &str) -> Vec<Value> {
    let slowest = program
        .luge(&["tree", "--json", "--slowest", "1000", glob, "trace.luge"])
        .succeeds()
        .json();
    let mut calls = slowest["slowest"].as_array().unwrap().clone();
    calls.sort_by_key(|it| it["start_ns"].as_u64());
    calls
}
