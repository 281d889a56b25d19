//! The page's figures are those of the commands.

use luge_tests::{Built, Run, Running, Viewing};
use serde_json::{Value, json};

use crate::{index_of, names, recorded};

fn printed(program: &Built, arguments: &[&str]) -> Value {
    program.luge(arguments).args(["--json", "trace.luge"]).succeeds().json()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value}"))
}

/// Each scope as the page asks for it, and as the commands do.
fn scopes() -> [(Value, &'static [&'static str]); 3] {
    [
        (json!({"clock": "wall"}), &["--clock", "wall"]),
        (json!({"clock": "cpu"}), &["--clock", "cpu"]),
        (
            json!({"clock": "wall", "since_ns": 3_000_000, "until_ns": 250_000_000}),
            &["--clock", "wall", "--since", "3ms", "--until", "250ms"],
        ),
    ]
}

#[test]
fn the_table_is_that_of_luge_report() {
    let program = recorded();
    let viewing = Viewing::start(&mut program.luge(&["view", "trace.luge"]));
    let names = names(&viewing);
    for (mut question, options) in scopes() {
        question["ask"] = json!("functions");
        let (table, report) =
            (viewing.ask(&question), printed(&program, &[&["report"], options].concat()));
        assert_eq!(list(&table["rows"]).len(), list(&report["functions"]).len());
        for (row, function) in list(&table["rows"]).iter().zip(list(&report["functions"])) {
            assert_eq!(names[row["function"].as_u64().unwrap() as usize], function["name"]);
            for (column, field) in [("calls", "calls"), ("self", "self_ns"), ("p99", "p99_ns")] {
                let place = list(&table["columns"]).iter().position(|it| it == column).unwrap();
                assert_eq!(row["cells"][place][1], function[field], "{options:?}: {function}");
            }
        }
    }
}

#[test]
fn the_flame_graph_is_that_of_luge_tree() {
    let program = recorded();
    let viewing = Viewing::start(&mut program.luge(&["view", "trace.luge"]));
    let names = names(&viewing);
    let folded = (
        json!({"clock": "wall", "folded": ["viewed"]}),
        &["--clock", "wall", "--skip", "viewed::*"][..],
    );
    for (mut question, options) in scopes().into_iter().chain([folded]) {
        question["ask"] = json!("flame");
        let (flame, tree) =
            (viewing.ask(&question), printed(&program, &[&["tree"], options].concat()));
        let of_tree = |field: &str| {
            Value::from_iter(list(&tree["tree"]).iter().map(|row| row[field].clone()))
        };
        for field in ["depth", "calls", "total_ns", "self_ns"] {
            assert_eq!(flame[field], of_tree(field), "{options:?}: {tree}");
        }
        let frames = list(&flame["name"]).iter().map(|it| &*names[it.as_u64().unwrap() as usize]);
        assert_eq!(Value::from_iter(frames), of_tree("name"));
    }
}

#[test]
fn each_bucket_lists_as_many_calls_as_it_counts() {
    let program = recorded();
    let viewing = Viewing::start(&mut program.luge(&["view", "trace.luge"]));
    for name in ["viewed::handle", "viewed::render"] {
        let function = index_of(&viewing, name);
        let page = viewing.ask(&json!({"ask": "function", "function": function}));
        let mut all = 0;
        for bucket in list(&page["buckets"]) {
            let lasting_ns = [&bucket["from_ns"], &bucket["to_ns"]];
            let found = viewing
                .ask(&json!({"ask": "calls", "function": function, "lasting_ns": lasting_ns}));
            assert_eq!(list(&found["calls"]).len(), bucket["calls"], "{name}: {bucket}");
            all += list(&found["calls"]).len();
        }
        assert_eq!(all, 20);
    }
}

#[test]
fn a_poll_leads_to_its_future_and_to_the_cause_that_luge_tree_gives() {
    let program = recorded();
    let viewing = Viewing::start(&mut program.luge(&["view", "trace.luge"]));
    let slowest =
        printed(&program, &["tree", "--slowest", "1", "viewed::handle"])["slowest"][0].take();
    let last_poll = list(&slowest["calls"]).iter().rfind(|row| row["depth"] == 0).unwrap();
    let [start_ns, duration_ns] =
        ["start_ns", "duration_ns"].map(|it| last_poll[it].as_u64().unwrap());
    let function = index_of(&viewing, "viewed::handle");
    let end_ns = start_ns + duration_ns;
    let call = viewing
        .ask(&json!({"ask": "call", "function": function, "start_ns": start_ns, "end_ns": end_ns}));
    for field in ["start_ns", "duration_ns", "critical_path"] {
        assert_eq!(call[field], slowest[field], "{call}");
    }
    assert_eq!(call["values"], "(id=7)");
    assert!(
        call["waits"][0]["wakes"][0]["thread"].as_str().unwrap().starts_with("auditor/"),
        "{call}"
    );
}

#[test]
fn the_slowest_calls_include_a_function_that_ran_once_and_the_commands_window_can_be_left() {
    let program = recorded();
    let viewing = Viewing::start(&mut program.luge(&["view", "trace.luge", "--until", "2ms"]));
    assert_eq!(viewing.ask(&json!({"ask": "overview"}))["range_ns"], json!([0, 2_000_000]));
    let (slowest, audit) =
        (viewing.ask(&json!({"ask": "slowest"})), index_of(&viewing, "viewed::audit"));
    assert!(list(&slowest["calls"]).iter().any(|call| call["function"] == audit), "{slowest}");
}

#[test]
fn a_live_process_is_shown_as_it_is_now() {
    let program = recorded();
    let mut service = Running::ready(&mut program.command(&["live"]));
    let pid = service.pid();
    program.luge(&["start", "-p", &pid, "--budget", "100"]).succeeds();
    service.say("serve");
    let viewing = Viewing::start(&mut program.luge(&["view", "-p", &pid]));
    let page =
        viewing.ask(&json!({"ask": "function", "function": index_of(&viewing, "viewed::render")}));
    assert_eq!(page["table"]["rows"][0]["cells"][0], json!(["20", 20]));
    // A snapshot has no checkpoints that a wide range could be moved to.
    let first =
        viewing.ask(&json!({"ask": "calls", "function": index_of(&viewing, "viewed::audit")}));
    let since_ns = &first["calls"][0]["start_ns"];
    let question = json!({"ask": "function", "function": index_of(&viewing, "viewed::render"), "since_ns": since_ns});
    assert_eq!(viewing.ask(&question)["table"]["rows"][0]["cells"][0][1], 13);
}
