//! Calls that are left, or left for a while: by coroutines, exceptions and `longjmp`.

use luge_tests::{Built, Profile, Program, Run, c_library};
use serde_json::{Value, json};

use crate::{calls_of, counted, stacks};

/// Whether `ns` is the time of one of the calls that `adjacent_stacks.rs` printed `bounds` for.
fn is_within(bounds: &Value, ns: u64) -> bool {
    bounds.as_array().unwrap().iter().any(|bounds| {
        let [least, most] = [0, 1].map(|at| bounds[at].as_u64().unwrap());
        (least - least / 100..=most + most / 100).contains(&ns)
    })
}

/// Each call must be right, or left out and counted, in a recording and in a query.
fn check_adjacent_stacks(program: &Built, kibibytes: &str) {
    for (first, function) in
        [("lower", "small"), ("upper", "small"), ("lower", "large"), ("upper", "large")]
    {
        let arguments = [kibibytes, first, function];
        let name = format!("adjacent_stacks::{function}");
        let (ran, report) = program.record(&["--only", &name, "--only", "*::warm"], &arguments);
        let row = report.function(&name);
        let counts = ["calls", "unfinished", "guessed_calls"].map(|it| &row[it]);
        assert_eq!(counts, [1, 1, 0], "{arguments:?} {row}");
        assert!(
            is_within(&ran.json(), report.number(&name, "max_ns")),
            "{arguments:?} {row} {ran}"
        );
        assert!(report.0["warnings"].to_string().contains("a switch of stacks: 1."));

        let source =
            format!("return:*::warm {{ @warm = count(); }} return:{name} {{ @ = max(duration); }}");
        let mut query = program.luge(&["query", "--json", &source, "--", "./adjacent_stacks"]);
        let ran = query.args(arguments).succeeds();
        let printed = ran.stdout.lines().chain(ran.stderr.lines());
        let parse = |start| {
            let line = printed.clone().find(|line| line.starts_with(start));
            serde_json::from_str::<Value>(line.unwrap_or_else(|| panic!("{ran}"))).unwrap()
        };
        let (bounds, answer) = (parse("[["), parse("{"));
        let longest_ns = answer["aggregates"][""][0]["value"].as_u64().unwrap();
        assert!(is_within(&bounds, longest_ns), "{arguments:?} {ran}");
        assert_eq!(answer["abandoned"]["left_open"], 1, "{arguments:?} {ran}");
    }
}

#[test]
fn coroutines_on_adjacent_stacks_never_get_each_others_times() {
    let build =
        |profile| Program::new("adjacent_stacks").profile(profile).flags(&["--cfg=attribute"]);
    let optimised = build(Profile::Release).build();
    check_adjacent_stacks(&optimised, "8");
    check_adjacent_stacks(&optimised, "16");
    check_adjacent_stacks(&build(Profile::Debug).build(), "16");
}

#[test]
fn a_suspended_call_with_the_compilers_sleds_is_not_taken_for_an_unwound_one() {
    let program = Program::new("adjacent_stacks").release().with_xray().build();
    check_adjacent_stacks(&program, "8");
    check_adjacent_stacks(&program, "64");
}

#[test]
#[ignore = "interop: needs g++"]
fn every_import_that_an_exception_or_a_longjmp_leaves_is_counted() {
    let script = "g++ -O2 -shared -fPIC -DLIBRARY $P/throwing.cc -o libthrowing.so
        g++ -O2 -mno-red-zone $P/throwing.cc -o throwing -L. -lthrowing -Wl,-rpath,'$ORIGIN'";
    let program = Built::by_script("throwing", script);
    let record = |how, imports: &[&str]| {
        let options: Vec<_> = imports.iter().flat_map(|it| ["--import", it]).collect();
        program.recording(&options, &[how]).env("LD_PRELOAD", c_library("so")).succeeds();
        program.report("trace.luge")
    };
    for (how, import, calls) in [
        ("loops", "may_throw", 100_000),
        ("threads", "may_throw", 100_000),
        ("depths", "may_throw", 2000),
        ("jumps", "may_jump", 100_000),
        ("backtraces", "calls_back", 4),
    ] {
        let report = record(how, &[import]);
        report.assert_calls(&[(import, calls)]);
        assert_eq!(report.number(import, "guessed_calls"), calls / 2, "{how}");
    }
    record("sites", &["may_throw"]).assert_calls(&[("may_throw", 20_000)]);
    record("copies", &["calls_back"]).assert_whole();

    let report = record("forwards", &["forwards", "may_throw"]);
    assert_eq!(
        stacks(&program, &[]),
        counted(&[("forwards", 1000), ("forwards > may_throw", 1000)])
    );
    assert_eq!(report.number("forwards", "guessed_calls"), 500);

    let eighth =
        "eighth(a: i64, b: i64, c: i64, d: i64, e: i64, f: i64, half: f64, g: i64, h: i64) -> f64";
    record("values", &[eighth]);
    let last = &calls_of(&program, "eighth")[3];
    let values = ["a", "e", "f", "half", "g", "h"].map(|it| &last["args"][it]);
    assert_eq!(json!([values, last["results"]]), json!([[1, 5, 6, 0.5, 7, 2], {"ret": 2.5}]));
}
