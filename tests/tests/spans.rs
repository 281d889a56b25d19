//! The spans of `tracing` are calls, in reports, trees, triggers and queries.

use std::sync::LazyLock;

use luge_tests::{Built, Program, Run, Running};
use serde_json::{Value, json};

const MS: u64 = 1_000_000;
const SLOW_REQUESTS: &str =
    "return:*::get /duration > 100ms/ { @slow[args.id, args.path, args.http_status] = count(); }";

fn program() -> Built {
    static BUILT: LazyLock<Built> =
        LazyLock::new(|| Program::new("spans").with_loggers().kept().build());
    Built::by_script("spans", &format!("cp '{}' .", BUILT.path.display()))
}

fn view(program: &Built, arguments: &[&str]) -> Value {
    program.luge(arguments).args(["--json", "trace.luge"]).succeeds().json()
}

#[test]
fn each_span_counts_once_with_its_fields_and_ends_at_its_last_exit() {
    let program = program();
    let (_, report) = program.record(&[], &["requests"]);
    let once = ["spans::both", "spans::both_async", "spans::child", "spans::parent"];
    let expected =
        once.map(|name| (name, 1)).into_iter().chain([("spans::get", 5), ("spans::parse", 5)]);
    assert_eq!(report.calls(), expected.collect());

    let slowest = |name| view(&program, &["tree", "--slowest", "1", name])["slowest"][0].take();
    let get = slowest("spans::get");
    assert_eq!(get["args"], json!({"id": 3, "path": "/items", "http_status": 203}), "{get}");
    assert!(get["duration_ns"].as_u64() >= Some(200 * MS) && get["cancelled"] == false, "{get}");
    assert!(get["waits"][0]["not_ready_ns"].as_u64() > Some(190 * MS), "{get}");
    assert_eq!(slowest("spans::parse")["args"], json!({"offset": -1, "lens": "[6]"}));
    assert!(slowest("spans::parent")["duration_ns"].as_u64() < Some(150 * MS));

    let chosen =
        view(&program, &["tree", "--slowest", "9", "spans::get", "--where", "http_status=201"]);
    assert_eq!(chosen["slowest"].as_array().map(Vec::len), Some(1), "{chosen}");
    assert_eq!(view(&program, &["stacks"])["futures"], json!([]));
}

#[test]
fn a_query_sees_the_same_spans_in_a_command_and_in_its_trace() {
    let program = program();
    let mut live = program.luge(&["query", "--json", SLOW_REQUESTS, "--"]);
    let live = live.arg(&program.path).arg("requests").succeeds().json();
    program.recording(&[], &["requests"]).succeeds();
    for answer in [live, view(&program, &["query", SLOW_REQUESTS])] {
        let expected = json!([{"key": [3, "/items", 203], "value": 1}]);
        assert_eq!(answer["aggregates"]["slow"], expected, "{answer}");
    }
}

#[test]
fn a_trigger_waits_for_its_span_to_come() {
    let program = program();
    for (trigger, fires) in [("*::get", true), ("poll:*::get", false), ("*::parent", false)] {
        let folder = tempfile::tempdir().unwrap();
        let options = format!("mode=flight trigger='{trigger}>150ms' snapshot_dir=slow");
        program.command(&["requests"]).env("LUGE_OPTIONS", options).current_dir(&folder).succeeds();
        let snapshots = folder.path().join("slow").read_dir().unwrap().count();
        assert_eq!(snapshots > 0, fires, "{trigger}");
    }
}

#[test]
fn a_live_process_offers_the_spans_that_it_has_come_to() {
    let program = program();
    let service = Running::ready(&mut program.command(&["serve"]));
    let pid = service.pid();
    assert!(program.luge(&["list", "-p", &pid]).succeeds().stdout.contains("spans::parse"));
    // On a slow machine the budget would shed the span, and then the query would never end.
    let ask = |query| {
        program.luge(&["query", "--json", "--budget", "100", "-p", &pid, query]).succeeds().json()
    };
    let query = "return:*::get /args.id == 3/ { @n = count(); exit(); }";
    let answer = ask(query);
    assert_eq!(answer["aggregates"]["n"][0]["value"], 1, "{answer}");
    let query = "return:*::get { @n = count(); exit(); } return:*::later { @later = count(); }";
    let answer = ask(query);
    assert!(answer["aggregates"]["n"][0]["value"].as_u64() > Some(0), "{answer}");
    assert!(answer["warnings"].to_string().contains("a probe never fired"), "{answer}");
    let start = ["start", "-p", &pid, "--only", "*::get", "--only", "*::later"];
    let started = program.luge(&start).succeeds().to_string();
    assert!(started.contains("*::later") && started.contains("once the program has come to it"));
}

#[test]
fn spans_that_are_left_out_of_order_or_shared_or_panic_do_no_harm() {
    let (_, report) = program().record(&[], &["awkward"]);
    let calls = report.calls();
    assert_eq!(
        (calls["spans::parse"], calls["spans::shared"], calls["spans::poisoned"]),
        (40_000, 1, 1)
    );
    assert_eq!((calls["spans::first"], calls["spans::second"]), (1, 1));
    assert!(!calls.contains_key("spans::never_entered"));
}

#[test]
fn spans_that_overlap_keep_their_own_times_and_fields() {
    let program = program();
    program.recording(&[], &["overlapping"]).succeeds();
    let slowest =
        view(&program, &["tree", "--slowest", "1", "spans::request"])["slowest"][0].take();
    assert_eq!(slowest["args"], json!({"id": 0}), "{slowest}");
    assert!(slowest["duration_ns"].as_u64() >= Some(200 * MS), "{slowest}");
}

#[test]
fn methods_of_one_name_have_a_row_each() {
    let (_, report) = program().record(&[], &["namesakes"]);
    let calls = report.calls();
    assert!(calls.keys().all(|name| name.starts_with("spans::read (line ")), "{calls:?}");
    assert_eq!(Vec::from_iter(calls.into_values()), [1, 2]);
}

#[test]
fn the_budget_sheds_a_span_whose_fields_are_slow_to_format() {
    let program = program();
    let record = ["record", "--budget", "5", "-o", "trace.luge", "--"];
    program.luge(&record).arg(&program.path).arg("large").succeeds();
    let report = view(&program, &["report"]);
    assert!(report["functions"][0]["calls"].as_u64() < Some(100), "{report}");
}
