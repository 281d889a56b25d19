//! Merged generics, against a recording of the same calls in which all instances were one function.

use std::time::Duration;

use luge_analyzer::{
    CallTree, Diff, FunctionReport, Histogram, OpenOptions, Report, Selection, Trace,
};
use luge_tests::Step::{self, Enter, Exit, Wait};
use luge_tests::{Run, Synthetic, luge};
use tempfile::NamedTempFile;

use crate::for_all;

const INSTANCES: [&str; 4] = ["app::drop<A>", "app::drop<Vec<A>>", "app::drop<B>", "app::run<A>"];
const MERGED: [&str; 2] = ["app::drop", "app::run"];

fn save(script: &Synthetic) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, script.bytes()).unwrap();
    file
}

fn open_merged(file: &NamedTempFile) -> Trace {
    OpenOptions::default().merge_generics().without_sources().open([file]).unwrap()
}

fn with_one_id_for_all_instances(script: &Synthetic) -> Synthetic {
    let mut merged = Synthetic { functions: MERGED.map(String::from).into(), ..script.clone() };
    for step in merged.threads.iter_mut().flat_map(|(_, steps)| steps) {
        if let Enter(function, _) = step {
            *function = usize::from(*function == 3);
        }
    }
    merged
}

fn all_but_the_total(function: &FunctionReport) -> serde_json::Value {
    let mut function = function.clone();
    (function.total_ns, function.total_at_most_ns) = (0, None);
    serde_json::json!(function)
}

#[test]
fn merged_figures_are_those_of_one_function_or_bound_them() {
    for_all(|case| {
        let script =
            Synthetic { functions: INSTANCES.map(String::from).into(), ..case.script.clone() };
        let files = [save(&script), save(&with_one_id_for_all_instances(&script))];
        let whole = files.each_ref().map(open_merged);
        let later = Selection::default().since(Duration::from_micros(9));
        let windows = whole.each_ref().map(|trace| trace.select(&later).unwrap());
        for [merged, reference] in [whole, windows] {
            let [rows, expected] =
                [&merged, &reference].map(|it| Report::of(it).unwrap().functions);
            assert_eq!(rows.len(), expected.len());
            for (row, expected) in rows.iter().zip(&expected) {
                assert_eq!(all_but_the_total(row), all_but_the_total(expected));
                let bounds = row.total_ns..=row.total_at_most_ns.unwrap_or(row.total_ns);
                assert!(bounds.contains(&expected.total_ns), "{row:?} {expected:?}");
                assert!(row.total_at_most_ns.is_none() || merged.health().missing_blocks > 0);
            }
            let trees = [&merged, &reference].map(|it| CallTree::of(it).unwrap().to_string());
            assert_eq!(trees[0], trees[1]);
        }
    });
}

/// `drop<Vec<A>>` takes 1,000 ns, of which `drop<A>` takes 600, of which `run<A>` takes 100.
fn nested_calls() -> Vec<Step> {
    vec![Enter(1, 0), Wait(400), Enter(0, 0), Wait(500), Enter(3, 0), Wait(100), Exit, Exit, Exit]
}

#[test]
fn a_total_that_unstored_calls_leave_open_is_marked_and_decides_no_rule() {
    let lost = [nested_calls(), vec![Step::Cut { is_lost: true }]].concat();
    let file = save(&Synthetic::new(&INSTANCES, &[lost, nested_calls()].concat()));
    let report = Report::of(&open_merged(&file)).unwrap();
    let row = &report.functions[0];
    assert_eq!((row.calls, row.self_ns), (4, 1800));
    assert_eq!((row.total_ns, row.total_at_most_ns), (2000, Some(2600)));
    let table = report.to_string();
    assert!(table.contains("~2.00us") && table.contains("lower bound"), "{table}");

    let check = |rule: &str| {
        let mut diff = Diff::between(report.clone(), report.clone());
        diff.check(&rule.parse().unwrap()).map(|()| diff.breaches.len()).ok()
    };
    let rules = ["app::drop:total>1900ns", "app::drop:total>2300ns", "app::drop:total>2700ns"];
    assert_eq!(rules.map(check), [Some(1), None, Some(0)]);
}

#[test]
fn a_histogram_merges_the_instances_that_its_glob_matches() {
    let steps = [nested_calls(), vec![Enter(2, 0), Wait(50), Exit]].concat();
    let file = save(&Synthetic::new(&INSTANCES, &steps));
    let trace = Trace::open([&file]).unwrap();
    let row = |glob| {
        let function = Histogram::of(&trace, glob).unwrap().function;
        (function.name, function.calls, function.total_ns)
    };
    assert_eq!(row("app::drop"), ("app::drop".into(), 3, 1050));
    assert_eq!(row("app::drop<*A*>"), ("app::drop<*A*> [some instances]".into(), 2, 1000));
    assert_eq!(row("app::drop<B>"), ("app::drop<B>".into(), 1, 50));
    assert!(Histogram::of(&trace, "app::*").is_err());
}

#[test]
fn every_command_that_reads_a_trace_merges() {
    let file = save(&Synthetic::new(&INSTANCES, &nested_calls()));
    let trace = file.path().to_str().unwrap();
    for command in [
        &["report"][..],
        &["tree", "--callers", "app::drop"],
        &["tree", "--slowest", "5", "app::drop"],
        &["stacks", "--until", "500ns"],
        &["flame", "-o", "-"],
        &["diff", trace, "--fail-if", "app::drop:calls>+0"],
        &["export", "--to", "csv"],
        &["query", "return:app::drop { @[func] = count(); }"],
    ] {
        let apart = luge(command).arg(trace).succeeds().stdout.replace("&lt;", "<");
        assert!(apart.contains("app::drop<A") && apart.contains("app::drop<Vec<A"), "{apart}");
        let merged = luge(command).args([trace, "--merge-generics"]).succeeds().stdout;
        assert!(merged.contains("app::drop") && !merged.contains("Vec"), "{merged}");
    }

    let saved = NamedTempFile::new().unwrap();
    let diff_with_saved = |flags: &[&str]| {
        let report = luge(&["report", "--json", trace]).args(flags).succeeds().stdout;
        std::fs::write(&saved, report).unwrap();
        let mut diff = luge(&["diff", "--merge-generics", "--fail-if", "*:total>+0%", trace]);
        diff.arg(saved.path());
        diff
    };
    diff_with_saved(&["--merge-generics"]).succeeds();
    diff_with_saved(&[]).ends_saying(1, &["several instances of `app::drop`"]);
}
