//! Functions that are too hot are unpatched and named; the rest stay exact.

use luge_tests::{Built, Program, Ran, Run};

fn check_shed(program: &Built, ran: &Ran) {
    let report = program.report("trace.luge");
    report.assert_whole();
    assert_eq!(report.function("budget::request")["calls"], ran.json());
    let is_partial =
        ["budget::hot", "budget::request"].map(|it| report.function(it)["partial"] == true);
    assert_eq!((is_partial, &report.0["shed"][0]["name"]), ([true, false], &"budget::hot".into()));
    assert!(report.0["shed"][0]["at_ns"].as_u64() < report.0["duration_ns"].as_u64());
    assert_eq!(report.0["warnings"].as_array().unwrap().len(), 1, "{}", report.0["warnings"]);
    for view in ["report", "tree", "flame"] {
        program.luge(&[view, "trace.luge"]).ends_saying(0, &["partial: `budget::hot` at"]);
    }
    for (rule, status) in
        [("*::request:calls>+0%", 0), ("*::request:self>+9%", 1), ("*:calls>+9%", 1)]
    {
        program
            .luge(&["diff", "trace.luge", "trace.luge", "--fail-if", rule])
            .ends_saying(status, &["--budget 100"]);
    }
    // No call that lost its exit is taken for the caller of a later request.
    let tree = program.luge(&["tree", "trace.luge", "--json"]).succeeds().json();
    let mut rows = tree["tree"].as_array().unwrap().iter();
    assert!(rows.all(|row| (row["name"] == "budget::request") == (row["depth"] == 0)), "{tree}");
}

#[test]
fn a_flight_recorder_sheds_by_default_even_in_threads_that_end_at_once() {
    let program = Program::new("budget").release().build();
    for arguments in [&["own"][..], &["own", "threads"]] {
        check_shed(&program, &program.command(arguments).succeeds());
    }
}

#[test]
fn a_function_that_grows_hotter_is_counted_before_it_is_shed() {
    let program = Program::new("warming").release().build();
    for (timing, is_counted) in [("auto", true), ("all", false)] {
        let (_, report) = program.record(&["--budget", "5", "--timing", timing], &[]);
        assert_eq!(report.0["shed"][0]["name"], "warming::hot");
        assert_eq!(report.number("warming::hot", "counted_calls") > 0, is_counted, "{timing}");
    }
}

#[test]
fn a_launched_program_sheds_only_if_asked_to_and_a_budget_of_100_never() {
    let program = Program::new("budget").release().build();
    check_shed(&program, &program.record(&["--budget", "2.5"], &[]).0);
    assert_eq!(program.record(&[], &["briefly"]).1.function("budget::hot")["partial"], false);
    let options = "mode=flight budget=100 output=trace.luge";
    program.command(&["briefly"]).env("LUGE_OPTIONS", options).succeeds();
    assert_eq!(program.report("trace.luge").function("budget::hot")["partial"], false);
}

#[test]
fn processor_time_is_given_up_if_reading_it_takes_much_of_the_budget() {
    let program = Program::new("napping").release().build();
    let check = |has_cpu_time: bool| {
        let report = program.report("trace.luge");
        assert_eq!(report.0["whole_cpu_ns"].is_u64(), has_cpu_time, "{}", report.0);
        assert_eq!(report.0["warnings"].to_string().contains("no processor time"), !has_cpu_time);
        assert_eq!(report.number("napping::early", "calls"), 1);
    };
    for (budget, has_cpu_time) in [("100", true), ("0.5", false)] {
        program.record(&["--timing", "all", "--budget", budget], &[]);
        check(has_cpu_time);
        for mode in ["stream", "flight"] {
            let options = format!("mode={mode} timing=all budget={budget} output=trace.luge");
            program.command(&[]).env("LUGE_OPTIONS", options).succeeds();
            check(has_cpu_time);
        }
    }
}
