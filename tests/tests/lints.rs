//! Luge's macros set off no lint, of rustc's or Clippy's, that the code without them does not.

use std::collections::BTreeSet;

use luge_tests::{Program, Run, tool};
use serde_json::Value;

const LINTED: &str = include_str!("../programs/linted.rs");
const SHAPES: &str = include_str!("../programs/shapes.rs");

/// A lint's name, and the line of the source on which it fired.
type Finding = (String, u64);

/// The names of all lints, as diagnostics spell them.
fn every_lint() -> Vec<String> {
    let help = tool("clippy-driver").arg("-Whelp").succeeds().stdout;
    let mut lints = Vec::new();
    for line in help.lines() {
        if let [name, "allow" | "warn" | "deny", ..] = Vec::from_iter(line.split_whitespace())[..]
            && name != "warnings"
        {
            lints.push(name.replace('-', "_"));
        }
    }
    assert!(lints.len() > 900, "{help}");
    lints
}

/// With the same lines, but for those that use luge.
fn without_luge(source: &str) -> String {
    let lines = source.lines().map(|line| if line.contains("luge::") { "" } else { line });
    Vec::from_iter(lines).join("\n")
}

/// What Clippy finds in `program` with each of `lints` at `level`, such as `-W`. It must not fail.
fn findings(program: Program, level: &str, lints: &[String]) -> BTreeSet<Finding> {
    let levels: Vec<_> = lints.iter().map(|lint| format!("{level}{lint}")).collect();
    let compiled = program
        .compiler("clippy-driver")
        .flags(&["--error-format=json", "--emit=metadata", "-Aunknown_lints"])
        .flags(&Vec::from_iter(levels.iter().map(String::as_str)))
        .compile();
    let mut found = BTreeSet::new();
    for line in compiled.stderr.lines() {
        let diagnostic: Value = serde_json::from_str(line).unwrap();
        assert_ne!(diagnostic["level"], "error", "{}", diagnostic["rendered"].as_str().unwrap());
        let spans = diagnostic["spans"].as_array().unwrap();
        let mut span = spans.iter().find(|span| span["is_primary"] == true).unwrap_or(&Value::Null);
        while span["expansion"].is_object() {
            span = &span["expansion"]["span"];
        }
        if let Some(lint) = diagnostic["code"]["code"].as_str() {
            found.insert((lint.to_owned(), span["line_start"].as_u64().unwrap_or(0)));
        }
    }
    found
}

#[test]
#[ignore = "interop: needs clippy"]
fn no_lint_of_any_group_finds_more_and_each_may_be_forbidden() {
    let lints = every_lint();
    for (edition, has_runtime) in [("2021", true), ("2024", true), ("2024", false)] {
        let program = |source: &str| {
            let program = Program::from_text("linted", source).kind("rlib").edition(edition);
            if has_runtime { program } else { program.sleds_only() }
        };
        let plain = findings(program(&without_luge(LINTED)), "-W", &lints);
        assert!(plain.iter().any(|(lint, _)| lint == "clippy::implicit_return"), "{plain:?}");
        let annotated = findings(program(LINTED), "-W", &lints);
        assert_eq!(Vec::from_iter(annotated.difference(&plain)), [] as [&Finding; 0]);

        let mut silent = lints.clone();
        silent.retain(|lint| annotated.iter().all(|(fired, _)| fired != lint));
        findings(program(LINTED), "-F", &silent);
    }
}

#[test]
#[ignore = "interop: needs clippy"]
fn no_shape_of_function_sets_off_a_lint() {
    let (lints, source) = (every_lint(), SHAPES.replace("#![deny(warnings)]", ""));
    let find = |source: &str| findings(Program::from_text("shapes", source), "-W", &lints);
    let (plain, annotated) = (find(&without_luge(&source)), find(&source));
    assert_eq!(Vec::from_iter(annotated.difference(&plain)), [] as [&Finding; 0]);
}
