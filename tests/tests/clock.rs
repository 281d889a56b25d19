//! A faulty time-stamp counter gives a warning, and never a negative or absurd duration.

use std::time::Instant;

use luge_tests::{Program, Run, tool};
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

#[test]
#[ignore = "interop: needs qemu"]
fn a_counter_that_is_not_invariant_is_told_of() {
    let program = Program::new("clock").release().build();
    let mut emulated = tool("qemu-x86_64");
    emulated
        .current_dir(program.folder())
        .args(["-cpu", "max,-invtsc", "./clock", "true"])
        .succeeds();
    program.luge(&["report", "trace.luge"]).ends_saying(0, &["does not promise a steady"]);
}
