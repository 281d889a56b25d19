//! Trees that have every call, with exact counts and with times that are measured or sampled.

mod clocks;
mod counts;
mod noise;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use luge_tests::{Built, Program, Run};
use serde_json::Value;

const MS: u64 = 1_000_000;

/// `tests/programs/profiled.rs`, in a folder of its own.
fn program() -> Built {
    static BUILT: LazyLock<Built> =
        LazyLock::new(|| Program::new("profiled").release().with_xray().kept().build());
    Built::by_script("profiled", &format!("cp '{}' .", BUILT.path.display()))
}

/// The JSON of a view of `trace.luge`.
fn view(program: &Built, arguments: &[&str]) -> Value {
    program.luge(arguments).args(["--json", "trace.luge"]).succeeds().json()
}

/// The rows of a `tree`, by their innermost `depth` functions.
fn rows_by_stack(tree: &Value, depth: usize) -> BTreeMap<String, &Value> {
    let (mut stack, mut rows) = (Vec::new(), BTreeMap::new());
    for row in tree["tree"].as_array().unwrap() {
        stack.truncate(row["depth"].as_u64().unwrap() as usize);
        stack.push(row["name"].as_str().unwrap().replace("profiled::", ""));
        rows.insert(stack[stack.len().saturating_sub(depth)..].join(" > "), row);
    }
    rows
}

/// The sum of one `field` over each function's rows in a `tree`.
fn sums<'a>(tree: &'a Value, field: &str) -> BTreeMap<&'a str, u64> {
    let mut sums = BTreeMap::new();
    for row in tree["tree"].as_array().unwrap() {
        *sums.entry(row["name"].as_str().unwrap()).or_default() += row[field].as_u64().unwrap();
    }
    sums
}
