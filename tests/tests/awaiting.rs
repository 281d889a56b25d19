//! Futures that pass their sleds with no wrapper: they behave as before, and nest no deeper.

use std::collections::BTreeMap;

use luge_tests::{Profile, Program, Run};
use serde_json::Value;

const AWAITING: &str = include_str!("../programs/awaiting.rs");

#[test]
fn rewritten_bodies_run_the_same_and_every_poll_is_counted() {
    let lines = AWAITING.lines().map(|line| if line.contains("#[luge::") { "" } else { line });
    let plain = Vec::from_iter(lines).join("\n");
    for (edition, profile) in [("2021", Profile::Debug), ("2024", Profile::Release)] {
        let plain = Program::from_text("awaiting", &plain).edition(edition).build();
        let expected = plain.command(&[]).succeeds().stdout;
        let program = Program::new("awaiting").edition(edition).profile(profile).build();
        assert_eq!(program.command(&[]).succeeds().stdout, expected);
        let (traced, report) = program.record(&["--min-duration", "0"], &[]);
        assert_eq!(traced.stdout, expected);

        let mut calls_and_polls = BTreeMap::<String, [u64; 2]>::new();
        for line in expected.lines() {
            if let ["polled", name, polls, ..] = Vec::from_iter(line.split(' '))[..] {
                let counts = calls_and_polls.entry(format!("awaiting::{name}")).or_default();
                *counts = [counts[0] + 1, counts[1] + polls.parse::<u64>().unwrap()];
            }
        }
        report.assert_whole();
        assert_eq!(report.calls().len(), calls_and_polls.len());
        for (name, [calls, polls]) in calls_and_polls {
            let found = ["calls", "polls", "cancelled", "unfinished", "missing_calls"]
                .map(|field| report.number(&name, field));
            assert_eq!(found, [calls, polls, 0, 0, 0], "{name}");
        }

        // `ret` sees the end of the body, `?` and `return`.
        let mut tree = program.luge(&["tree", "trace.luge", "--json", "--slowest", "9"]);
        let slowest = tree.arg("*::converts_errors").succeeds().json()["slowest"].take();
        let result = |call: &Value| call["results"]["ret"].to_string();
        let mut results: Vec<_> = slowest.as_array().unwrap().iter().map(result).collect();
        results.sort();
        assert_eq!(results, ["\"Err\"", "1", "99"]);
    }
}

/// Functions in which `ATTRIBUTE` stands for the attribute, `THIS` for their name, and `NEXT` for
/// that of the function below them in the chain; each with the attribute's options.
const LINKS: [(&str, &str); 5] = [
    ("ATTRIBUTE async fn THIS(n: u8) -> Option<u8> { NEXT(n).await }", ""),
    ("ATTRIBUTE async fn THIS(n: u8) -> Option<u8> { Some(NEXT(n).await? + 1) }", "(args(n), ret)"),
    ("ATTRIBUTE async fn THIS(n: u8) -> Option<u8> { assert!(n > 0); NEXT(n).await }", "(args(n))"),
    (
        "ATTRIBUTE fn THIS(n: u8) -> impl Future<Output = Option<u8>> { async move { NEXT(n).await } }",
        "",
    ),
    (
        "ATTRIBUTE impl Service { async fn THIS(&self, n: u8) -> Option<u8> { self.NEXT(n).await } }",
        "(always)",
    ),
];

/// A limit of the compiler's on how deeply futures nest.
#[derive(Clone, Copy, Debug)]
enum Limit {
    AutoTraits,
    /// It applies when the compiler meets the outermost future first.
    Layouts,
}

/// Whether a chain of `length` of each link builds, with `attribute` on them if there is one.
fn chains_build(attribute: Option<&str>, length: usize, limit: Limit) -> bool {
    let (bound, emit) = match limit {
        Limit::AutoTraits => ("Send", "--emit=metadata"),
        Limit::Layouts => ("Sized", "--emit=llvm-ir"),
    };
    let mut source = format!("fn spawn(_: impl {bound}) {{}}\n");
    for (kind, (link, options)) in LINKS.iter().enumerate() {
        let attribute = attribute.map_or(String::new(), |name| format!("#[{name}{options}]"));
        let receiver = if link.contains("&self") { "Service." } else { "" };
        source += &format!(
            "pub mod chain{kind} {{ pub fn start() {{ super::spawn({receiver}f{length}(1)) }}\n"
        );
        for level in (1..=length).rev() {
            let (this, next) = (format!("f{level}"), format!("f{}", level - 1));
            source += &link
                .replace("THIS", &this)
                .replace("NEXT", &next)
                .replace("ATTRIBUTE", &attribute);
        }
        source += "async fn f0(n: u8) -> Option<u8> { std::future::ready(Some(n)).await }
            struct Service;
            impl Service { async fn f0(&self, n: u8) -> Option<u8> { std::future::ready(Some(n)).await } } }";
    }
    let compiled = Program::from_text("chains", &source).kind("rlib").flags(&[emit]).compile();
    let builds = compiled.status == Some(0);
    assert!(builds || compiled.stderr.contains("recursion_limit"), "{compiled}");
    builds
}

#[test]
fn the_longest_chains_that_build_plain_also_build_annotated() {
    // Each search starts from what Rust 1.95 allows.
    for (limit, mut length) in [(Limit::AutoTraits, 40), (Limit::Layouts, 30)] {
        while chains_build(None, length + 1, limit) {
            length += 1;
            assert!(length < 100, "{limit:?} no longer limits the depth");
        }
        while !chains_build(None, length, limit) {
            length -= 1;
        }
        assert!(chains_build(Some("luge::instrument_sled"), length, limit), "{limit:?} {length}");
    }
}
