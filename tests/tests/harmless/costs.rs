//! Sleds go off when nobody wants them, and the budget holds whatever the cost is made of.
//!
//! Each program waits for its own code to change, so nothing here depends on the machine's speed.

use luge_tests::Run;

use crate::costly;

#[test]
fn a_child_that_records_nothing_unpatches_itself_without_a_thread() {
    let program = costly();
    for case in ["fork", "raw-fork"] {
        program.command(&[case]).env("LUGE_OPTIONS", "mode=flight budget=100").succeeds();
    }
}

#[test]
fn a_stream_that_fails_unpatches_the_program() {
    let program = costly();
    let mut shell = luge_tests::tool("sh");
    shell.current_dir(program.folder()).args(["-c", "ulimit -f 200; exec ./program hot"]);
    shell.env("LUGE_OPTIONS", "output=trace.luge min_duration=0").ends_saying(0, &["cannot write"]);
}

#[test]
fn a_child_that_goes_on_in_a_stream_keeps_its_budget() {
    let program = costly();
    program.command(&["fork"]).env("LUGE_OPTIONS", "output=trace.luge budget=5").succeeds();
}

#[test]
fn a_child_keeps_its_budget_and_its_crash_dump_has_its_calls() {
    let program = costly();
    program.command(&["child-crashes"]).env("LUGE_OPTIONS", "crash_dump=crash.luge").succeeds();
    let stacks = program.luge(&["stacks", "crash.luge"]).succeeds();
    assert!(stacks.stdout.contains("costly::serve"), "{stacks}");
    assert_eq!(program.report("crash.luge").0["shed"][0]["name"], "costly::hot");
    program.command(&["child-records"]).env("LUGE_OPTIONS", "crash_dump=crash.luge").succeeds();
}

#[test]
fn a_child_takes_the_snapshots_of_its_triggers_without_a_thread() {
    let program = costly();
    let options = "trigger=*::serve>10ms snapshot_dir=slow";
    program.command(&["child-is-slow"]).env("LUGE_OPTIONS", options).succeeds();
    let snapshots = Vec::from_iter(std::fs::read_dir(program.file("slow")).unwrap().flatten());
    let [snapshot] = &snapshots[..] else { panic!("{snapshots:?}") };
    let report = luge_tests::report(&snapshot.path());
    report.assert_calls(&[("costly::serve", 1)]);
    assert!(report.0["warnings"].to_string().contains("triggered by `costly::serve`"));
}

#[test]
fn setting_up_threads_and_evaluating_arguments_count_towards_the_budget() {
    let program = costly();
    for (case, shed) in [("threads", "once_in_a_thread"), ("arguments", "with_a_slow_argument")] {
        assert_eq!(program.command(&[case]).succeeds().stdout, format!("costly::{shed}\n"));
    }
}
