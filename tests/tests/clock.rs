//! A faulty time-stamp counter gives a warning, and never a negative or absurd duration.

use std::time::Instant;

use luge_tests::{Program, Run};
use serde_json::Value;

/// The greatest time anywhere in `json`, in nanoseconds.
fn longest(json: &Value) -> u64 {
    let of_field = |(name, value): (&String, &Value)| match name.as_str() {
        "ts" | "dur" => (value.as_f64().filter(|&it| it >= 0.0).unwrap() * 1e3) as u64,
        // These count from 1970.
        "start_wall_ns" | "at_wall_ns" => 0,
        _ if name.ends_with("_ns") && !value.is_null() => value.as_u64().unwrap(),
        _ => longest(value),
    };
    match json {
        Value::Array(items) => items.iter().map(longest).max().unwrap_or(0),
        Value::Object(fields) => fields.iter().map(of_field).max().unwrap_or(0),
        _ => 0,
    }
}

#[test]
fn a_counter_that_steps_jumps_or_slows_is_told_of_and_outlasts_no_run() {
    let program = Program::new("clock").release().build();
    for (case, warning) in [
        ("back", "stepped back or jumped"),
        ("ahead", "stepped back or jumped"),
        ("cores", "stepped back or jumped"),
        ("slow", "changed speed"),
    ] {
        let began = Instant::now();
        program.command(&[case]).succeeds();
        let took_ns = began.elapsed().as_nanos() as u64;
        let expected = [("clock::call", 6), ("clock::future", 2), ("clock::still_open", 0)];
        program.report("trace.luge").assert_calls(&expected);
        for view in [
            &["report", "--json"][..],
            &["tree", "--json"],
            &["tree", "--json", "--slowest", "9", "*"],
            &["export", "--to", "chrome"],
        ] {
            let shown = program.luge(view).arg("trace.luge").ends_saying(0, &[warning]);
            // A sum may count the same time for a caller, its callee and a future.
            assert!((1..3 * took_ns).contains(&longest(&shown.json())), "{case}: {shown}");
        }
    }
}

/// Each call takes a quarter of a step, so most take no time by the clock, and the others a whole step.
#[test]
fn a_coarse_counter_gives_right_sums_and_no_finer_times_than_it_has() {
    let program = Program::new("clock").release().build();
    program.command(&["coarse"]).succeeds();
    let report = program.report("trace.luge");
    let step_ns = report.0["clock_step_ns"].as_u64().unwrap();
    assert!((900_000..4_000_000).contains(&step_ns), "{step_ns}");
    let [calls, total_ns, overhead_ns] =
        ["calls", "total_ns", "overhead_ns"].map(|it| report.number("clock::brief", it));
    let measured_ns = total_ns + overhead_ns;
    assert!(calls == 2000 && measured_ns > calls * step_ns / 4 * 9 / 10, "{}", report.0);
    assert!(measured_ns <= report.0["duration_ns"].as_u64().unwrap(), "{}", report.0);

    let table = program.luge(&["report", "trace.luge"]).succeeds().stdout;
    let row = table.lines().find(|line| line.ends_with("clock::brief")).unwrap();
    assert!(
        row.contains(" <") && !row.contains(" 0ns") && table.contains("in steps of"),
        "{table}"
    );
    program
        .luge(&["tree", "--slowest", "1", "*brief", "trace.luge"])
        .ends_saying(0, &["in steps of"]);
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "interop: needs qemu"]
fn a_counter_that_is_not_invariant_is_told_of() {
    let program = Program::new("clock").release().build();
    let mut emulated = luge_tests::tool("qemu-x86_64");
    emulated
        .current_dir(program.folder())
        .args(["-cpu", "max,-invtsc", "./clock", "true"])
        .succeeds();
    program.luge(&["report", "trace.luge"]).ends_saying(0, &["does not promise a steady"]);
}
