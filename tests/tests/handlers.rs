//! A program's own entry and exit handlers.

use luge_tests::{Program, Run};

#[test]
fn handlers_see_every_event_come_and_go_under_threads_and_survive_misuse() {
    let program = Program::new("handlers").release().build();
    for case in ["alone", "threads", "churn"] {
        program.command(&[case]).succeeds();
    }
    assert_eq!(program.command(&["misuse"]).succeeds().stderr.matches("only once").count(), 1);
}

#[test]
fn a_recording_beside_them_counts_the_same() {
    let program = Program::new("handlers").build();
    program.command(&["beside"]).succeeds();
    program.report("t.luge").assert_calls(&[("handlers::leaf", 2), ("handlers::future", 1)]);
    let slowest = program.luge(&["tree", "t.luge", "--slowest", "2", "*::leaf"]).succeeds();
    assert!(slowest.stdout.contains("leaf(x=4.0)"), "{slowest}");

    program.command(&["during"]).succeeds();
    let report = program.report("t.luge");
    report.assert_calls(&[("handlers::leaf", 6), ("handlers::caller", 3)]);
    assert_eq!(report.function("handlers::leaf")["partial"], true);
    assert_eq!(report.function("handlers::caller")["partial"], false);
}
