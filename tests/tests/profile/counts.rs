//! Counts are exact in every view, whether calls are timed or counted.

use luge_tests::{Built, Report, Run};
use serde_json::json;

use crate::{program, rows_by_stack, sums, view};

/// Checks that the report, the tree and the folded stacks of `trace.luge` agree on every function.
fn assert_views_agree(program: &Built) {
    let (report, tree) = (program.report("trace.luge"), view(program, &["tree"]));
    let (calls, self_times) = (sums(&tree, "calls"), sums(&tree, "self_ns"));
    for name in report.calls().into_keys() {
        let begun = report.number(name, "calls") + report.number(name, "unfinished");
        assert_eq!(calls[name], begun, "{name}");
        // Each row is rounded to a nanosecond.
        let apart = self_times[name].abs_diff(report.number(name, "self_ns"));
        assert!(apart <= begun, "{name} is {apart} ns apart");
    }
    let folded = ["export", "--to", "folded", "--clock", "wall", "trace.luge"];
    let folded = program.luge(&folded).succeeds().stdout;
    let widths = folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>());
    assert_eq!(widths.map(Result::unwrap).sum::<u64>(), tree["whole_ns"]);
}

fn assert_hot_counts(program: &Built) {
    let tree = view(program, &["tree"]);
    let rows = rows_by_stack(&tree, 2);
    let stacks = ["often > leaf", "seldom > ends_in_a_jump", "seldom > leaf", "seldom > annotated"];
    assert_eq!(stacks.map(|it| &rows[it]["calls"]), [3_000_000, 500_000, 500_000, 500_000]);
    assert_eq!(tree["lacks_short_calls"], false);
    assert_views_agree(program);
}

fn counted_calls(report: &Report) -> [u64; 2] {
    ["profiled::leaf", "profiled::annotated"].map(|name| report.number(name, "counted_calls"))
}

#[test]
fn hot_calls_are_counted_in_their_contexts_and_the_attribute_stays_timed() {
    let program = program();
    let (_, report) = program.record(&[], &["hot"]);
    assert_eq!(report.0["warnings"], json!([]));
    assert_hot_counts(&program);
    let [of_leaf, of_annotated] = counted_calls(&report);
    assert!(of_leaf > 2_000_000 && of_annotated == 0, "{of_leaf} and {of_annotated}");
    let is_estimated = |name: &str| report.function(name)["estimated"] == true;
    assert_eq!(["profiled::leaf", "profiled::annotated"].map(is_estimated), [true, false]);
    assert_eq!(report.function("profiled::leaf")["max_ns"], json!(null));

    assert!(report.number("profiled::often", "total_ns") > 500_000, "no call takes no time");

    let callers = view(&program, &["tree", "--callers", "*::leaf"]);
    assert_eq!(callers["tree"][0]["calls"], 3_500_000);
    let table = program.luge(&["report", "trace.luge"]).succeeds().stdout;
    let row = table.lines().find(|row| row.ends_with("::leaf")).unwrap();
    assert!(row.contains("3,500,000") && !row.contains("~3,500") && row.contains('~'), "{table}");
    assert!(program.file("trace.luge").metadata().unwrap().len() < 2_000_000);
}

#[test]
fn timing_all_and_a_minimum_of_zero_time_every_call() {
    let program = program();
    for options in [["--timing", "all"], ["--min-duration", "0"]] {
        let (_, report) = program.record(&options, &["hot"]);
        assert_eq!(counted_calls(&report), [0, 0]);
        assert_eq!(report.function("profiled::leaf")["estimated"], false);
        assert_hot_counts(&program);
    }
}

#[test]
fn a_function_with_a_trigger_stays_timed() {
    let program = program();
    let options = "mode=flight budget=100 output=trace.luge trigger=*::ends_in_a_jump>1h";
    program.command(&["hot"]).env("LUGE_OPTIONS", options).succeeds();
    let report = program.report("trace.luge");
    assert_eq!(report.number("profiled::ends_in_a_jump", "counted_calls"), 0);
    assert!(report.number("profiled::leaf", "counted_calls") > 0);
    assert_hot_counts(&program);
}

#[test]
fn a_program_that_records_itself_keeps_the_trees_of_its_ended_threads() {
    let program = program();
    for options in ["mode=flight budget=100 buffer=64KB", "mode=stream"] {
        let options = format!("{options} output=trace.luge");
        program.command(&["threads"]).env("LUGE_OPTIONS", options).succeeds();
        let tree = view(&program, &["tree"]);
        let row = rows_by_stack(&tree, 2)["often > leaf"];
        assert!(row["calls"] == 12_000_000 && row["counted_calls"].as_u64() > Some(0), "{row}");
        assert_views_agree(&program);
    }
}

#[test]
fn deep_recursion_is_folded_and_keeps_its_counts() {
    let program = program();
    let (_, report) = program.record(&[], &["recursion"]);
    let calls =
        ["profiled::recurse<0>", "profiled::recurse<1>"].map(|it| report.number(it, "calls"));
    assert_eq!(calls, [1 << 17, (1 << 17) - 1]);
    let tree = view(&program, &["tree"]);
    assert!(tree["folded"] == true && tree["tree"].as_array().unwrap().len() < 5000);
    assert_eq!(tree["warnings"], json!([]));
    assert_views_agree(&program);
}

#[test]
fn a_full_tree_says_so_and_keeps_its_counts() {
    let program = program();
    let (_, report) = program.record(&[], &["wide"]);
    assert_eq!(report.number("profiled::bottom<1>", "calls"), 1 << 15);
    program.luge(&["tree", "trace.luge"]).ends_saying(0, &["too many calling contexts"]);
    assert_views_agree(&program);
}

#[test]
fn a_panic_through_counted_calls_leaves_later_calls_in_their_own_contexts() {
    let program = program();
    let (_, report) = program.record(&[], &["panics"]);
    assert!(report.number("profiled::falls", "counted_calls") > 0);
    assert_eq!(report.number("profiled::falls", "calls"), 1_500_000);
    let tree = view(&program, &["tree"]);
    assert_eq!(rows_by_stack(&tree, 2)["catches > leaf"]["calls"], 500_000);
    assert_views_agree(&program);
}

#[test]
fn a_timed_call_inside_a_counted_one_has_that_caller() {
    let program = program();
    let (_, report) = program.record(&[], &["mixed"]);
    assert!(report.number("profiled::sometimes_annotated", "counted_calls") > 0);
    let tree = view(&program, &["tree"]);
    let rows = rows_by_stack(&tree, 2);
    let callees = ["sometimes_annotated > annotated", "sometimes_annotated > leaf"];
    assert_eq!(callees.map(|it| &rows[it]["calls"]), [2000, 1_998_000]);
    assert_views_agree(&program);
}

#[test]
fn the_slow_and_seldom_taken_path_of_a_counted_function_is_timed() {
    let program = program();
    let (_, report) = program.record(&[], &["stalls"]);
    assert!(report.number("profiled::seldom_stalls", "counted_calls") > 2_000_000);
    let slowest = view(&program, &["tree", "--slowest", "9", "profiled::stall"]);
    assert_eq!(slowest["slowest"].as_array().map(Vec::len), Some(4), "{slowest}");
    assert_views_agree(&program);
}

#[test]
fn a_signal_handler_among_counted_calls_is_counted_or_lost() {
    let program = program();
    let (ran, report) = program.record(&[], &["signals"]);
    assert_eq!(report.number("profiled::leaf", "calls"), 30_000_000);
    let handled = report.calls().get("profiled::on_signal").copied().unwrap_or(0);
    let lost = report.0["lost_events"].as_u64().unwrap();
    assert!(ran.json().as_u64() > Some(0));
    assert_eq!(2 * handled + lost, 2 * ran.json().as_u64().unwrap());
}

#[test]
fn windows_are_cut_at_checkpoints_and_add_up() {
    let program = program();
    let (ran, report) = program.record(&[], &["phases"]);
    let middle = format!("{}ns", report.0["duration_ns"].as_u64().unwrap() / 2);
    let halves = ["--until", "--since"].map(|end| view(&program, &["tree", end, &middle]));
    for half in &halves {
        assert!(half["warnings"][0].as_str().unwrap().contains("checkpoints"), "{half}");
        assert_eq!(half["lacks_short_calls"], false);
    }
    let calls_of = |name| halves.each_ref().map(|it| sums(it, "calls").remove(name).unwrap_or(0));
    let [earlier, later] = ["profiled::earlier", "profiled::later"].map(calls_of);
    assert_eq!(json!([earlier[0] + earlier[1], later[0] + later[1]]), ran.json());
    assert!(earlier[0] > 0 && later[1] > 0 && earlier[1].min(later[0]) == 0);

    // A window that is narrower than the checkpoints are apart grows to them.
    let end = format!("{}ns", report.0["duration_ns"].as_u64().unwrap() / 2 + 1000);
    let narrow = view(&program, &["tree", "--since", &middle, "--until", &end]);
    assert!(narrow["lacks_short_calls"] == false && !sums(&narrow, "calls").is_empty(), "{narrow}");
    let mut too_late = program.luge(&["report", "--since", "1h", "trace.luge"]);
    too_late.ends_saying(0, &["the window has no such calls"]);
}

#[test]
fn a_call_that_outlasts_a_window_has_its_whole_duration() {
    let program = program();
    let (_, whole) = program.record(&[], &["outlasting"]);
    let middle = format!("{}ns", whole.0["duration_ns"].as_u64().unwrap() / 2);
    let [early, late] = ["--until", "--since"]
        .map(|end| luge_tests::Report(view(&program, &["report", end, &middle])));
    let figures = |report: &luge_tests::Report| {
        ["calls", "short_calls", "max_ns"].map(|field| report.number("profiled::outlasts", field))
    };
    assert_eq!(figures(&early), figures(&whole));
    assert!(late.number("profiled::outlasts", "total_ns") > 0);
}

#[test]
fn a_trace_of_version_1_says_that_its_tree_lacks_short_calls() {
    let trace = luge_tests::root().join("tests/fixtures/version-1-short-calls.luge");
    let mut tree = luge_tests::luge(&["tree"]);
    tree.arg(trace).ends_saying(0, &["lacks short calls", "format version 1"]);
    tree.args(["--clock", "cpu"]).ends_saying(1, &["no processor time"]);
}
