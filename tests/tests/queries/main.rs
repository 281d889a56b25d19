//! The query language, by itself and against real programs.

mod budget;
mod coverage;
mod exercise;
mod globs;
mod hosts;
mod language;
mod live;
mod machine;
mod properties;

use std::path::Path;
use std::sync::LazyLock;

use luge_tests::{Built, Program, Ran, Run, luge};
use serde_json::{Value, json};

static APP: LazyLock<Built> = LazyLock::new(|| Program::new("app").release().kept().build());
static QUERIED: LazyLock<Built> =
    LazyLock::new(|| Program::new("queried").release().kept().build());

fn last_line(output: &str) -> Value {
    serde_json::from_str(output.lines().last().unwrap_or_default())
        .unwrap_or_else(|_| panic!("{output}"))
}

/// Runs `program` under the query.
fn ask_command(program: &Built, query: &str, arguments: &[&str]) -> (Ran, Value) {
    let ran = program
        .luge(&["query", "--json", query, "--"])
        .arg(&program.path)
        .args(arguments)
        .succeeds();
    let answer = last_line(&ran.stdout);
    (ran, answer)
}

fn record(program: &Built, least: &str, trace: &Path) {
    luge(&["record", "--min-duration", least, "-o"])
        .arg(trace)
        .arg("--")
        .arg(&program.path)
        .succeeds();
}

/// Each row as its keys and then its value.
fn rows(answer: &Value, name: &str) -> Value {
    let rows = answer["aggregates"][name].as_array().unwrap_or_else(|| panic!("{answer}"));
    rows.iter()
        .map(|it| json!([&it["key"].as_array().unwrap()[..], &[it["value"].clone()]].concat()))
        .collect()
}
