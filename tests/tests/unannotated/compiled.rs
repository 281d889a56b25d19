//! Rust with XRay's sleds.

use luge_tests::{Program, Run, tool};
use serde_json::json;

use crate::{calls_of, counted, program, stacks};

#[test]
fn tail_calls_generic_instances_and_the_attribute_are_each_counted_once() {
    let program = program();
    let (_, report) = program.record(&[], &["calls"]);
    let calls = ["ends_in_a_jump", "leaf", "nested<u8>", "nested<u16>", "annotated"]
        .map(|it| report.number(&format!("unannotated::{it}"), "calls"));
    assert_eq!((calls, &report.0["warnings"]), ([1000, 1000, 1, 1, 1], &json!([])));
    assert!(report.calls().contains_key("unannotated::calls::{closure#0}"), "{:?}", report.calls());

    let listed = program
        .luge(&["list", "--json", "--only", "*::leaf", "--only", "*::annotated", "unannotated"])
        .succeeds()
        .json();
    let listed =
        listed["functions"].as_array().unwrap().iter().map(|it| json!([it["name"], it["sleds"]]));
    assert_eq!(
        Vec::from_iter(listed),
        [json!(["unannotated::annotated", 2]), json!(["unannotated::leaf", 2])]
    );
}

#[test]
fn the_stack_is_repaired_after_a_panic_and_the_guesses_are_marked() {
    let program = program();
    let (_, report) = program.record(&["--min-duration", "0"], &["panics"]);
    let falls = |depth| format!("catches{}", " > falls".repeat(depth));
    let mut expected = counted(&[("catches", 1), ("catches > goes_on", 10)]);
    expected.extend((1..=4).map(|depth| (falls(depth), 10)));
    assert_eq!(stacks(&program, &["*::catches", "*::falls", "*::goes_on"]), expected);
    let numbers = ["calls", "guessed_calls", "unfinished"];
    assert_eq!(numbers.map(|it| report.number("unannotated::falls", it)), [40, 40, 0]);
    assert_eq!(numbers.map(|it| report.number("unannotated::catches", it)), [1, 0, 0]);
    assert!(calls_of(&program, "*::falls").iter().all(|it| it["calls"][0]["guessed"] == true));
    let table = program
        .luge(&["report", "--only", "*::falls", "trace.luge"])
        .ends_saying(0, &["calls left by a panic"]);
    assert!(table.stdout.lines().any(|it| it.ends_with("falls") && it.contains('~')), "{table}");
    for (view, rows) in [("--callees=*::catches", 4), ("--callers=*::falls", 8)] {
        let only = ["--only=*::catches", "--only=*::falls", "--only=*::goes_on"];
        let tree = program.luge(&["tree", view, "trace.luge"]).args(only).succeeds().stdout;
        let marked = tree.lines().filter(|it| it.contains('~') && it.contains("unannotated::"));
        assert_eq!(marked.count(), rows, "{tree}");
    }
    let drawn = program.luge(&["flame", "-o", "-", "trace.luge"]).succeeds().stdout;
    assert!(drawn.contains("ends are guessed."));
}

#[test]
fn a_query_has_the_right_callers_after_a_panic() {
    let query = program();
    let source =
        "entry:*::goes_on { @[caller] = count(); } return:*::catches { @ended = count(); }";
    let answer =
        query.luge(&["query", "--json", source, "--", "./unannotated", "panics"]).succeeds().json();
    assert_eq!(
        answer["aggregates"][""],
        json!([{"key": ["unannotated::catches"], "value": 10}]),
        "{answer}"
    );
    assert_eq!(answer["aggregates"]["ended"][0]["value"], 1);
}

#[test]
fn sleds_and_slots_switch_under_running_threads() {
    program().command(&["toggles"]).succeeds();
}

#[test]
fn a_debug_build_loses_nothing_to_the_runtimes_own_calls() {
    let program = Program::new("unannotated").with_xray().build();
    let (_, report) = program.record(&["--min-duration", "0", "--buffer", "64KB"], &["calls"]);
    report.assert_whole();
    assert_eq!(report.number("unannotated::leaf", "calls"), 1000);
}

#[test]
#[ignore = "interop: needs objcopy"]
fn a_stripped_program_has_names_from_its_debug_file_or_gets_them_later() {
    let program = program();
    let shell = |script| tool("sh").current_dir(program.folder()).args(["-ec", script]).succeeds();
    shell(
        "cp unannotated whole; objcopy --only-keep-debug whole names; objcopy -S --add-gnu-debuglink=names unannotated",
    );
    program
        .record(&["--only", "*::leaf"], &["calls"])
        .1
        .assert_calls(&[("unannotated::leaf", 1000)]);

    shell("mv names elsewhere");
    let (_, report) = program.record(&[], &["calls"]);
    let unnamed =
        report.calls().into_iter().filter(|it| it.0.starts_with("unannotated+0x") && it.1 == 1000);
    assert_eq!(unnamed.count(), 2);
    program.luge(&["report", "trace.luge"]).ends_saying(0, &["`--symbols`"]);
    for file in ["whole", "elsewhere"] {
        let report = luge_tests::Report(
            program.luge(&["report", "--json", "--symbols", file, "trace.luge"]).succeeds().json(),
        );
        assert_eq!(
            (report.number("unannotated::leaf", "calls"), &report.0["warnings"]),
            (1000, &json!([]))
        );
        assert_eq!(report.number("unannotated::nested<u16>", "calls"), 1);
    }
    program
        .luge(&["report", "--symbols", "/bin/sh", "trace.luge"])
        .ends_saying(1, &["same build id"]);
    program
        .luge(&["report", "--symbols", "trace.luge", "trace.luge"])
        .ends_saying(1, &["is not a whole Linux program"]);
}
