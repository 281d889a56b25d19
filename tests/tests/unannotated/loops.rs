//! Functions whose entry sled the compiler has put inside a loop.

use luge_tests::{Built, Program, Report, Run};
use serde_json::json;

#[test]
fn a_loop_through_the_entry_sled_is_one_call_in_recordings_queries_and_handlers() {
    let program = Program::new("loops").release().with_xray().build();
    let (_, report) =
        program.record(&["--only", "*::find", "--only", "*::last_then_recurses"], &[]);
    report.assert_calls(&[("loops::find", 1000), ("loops::last_then_recurses", 3000)]);
    assert_eq!(report.0["warnings"], json!([]));

    let mut query =
        program.luge(&["query", "--json", "entry:*::find { @ = count(); }", "--", "./loops"]);
    assert_eq!(query.succeeds().json()["aggregates"][""][0]["value"], 1000);
    assert_eq!(program.command(&["handled"]).succeeds().stdout, "1000\n");
}

/// Checks that each function of `loops.c` is counted exactly, or else named. Returns the causes of the latter.
fn check_loops_in_c(report: &Report, flags: &str) -> Vec<String> {
    let mut expected = vec![("ping".into(), 500), ("pong".into(), 500)];
    let simple = ["counts_down", "two_edges", "then_jumps", "switches", "table_leads_back"];
    expected.extend(simple.map(|name| (name.to_string(), 100)));
    expected.extend((0..64).map(|number| (format!("long_{number:02o}"), 100)));

    let mut causes = Vec::new();
    for skipped in report.0["skipped"].as_array().into_iter().flatten() {
        let name = skipped["name"].as_str().unwrap();
        assert!(report.0["warnings"].to_string().contains(&format!("`{name}`")));
        expected.retain(|it| it.0 != name);
        causes.push(skipped["cause"].as_str().unwrap().to_string());
    }
    let expected = expected.iter().map(|(name, calls)| (name.as_str(), *calls));
    assert_eq!(report.calls(), expected.collect(), "{flags}");
    causes.dedup();
    assert_eq!(report.0["warnings"].as_array().unwrap().len(), causes.len(), "{flags}");
    causes
}

#[test]
#[ignore = "interop: needs clang-19 and objcopy"]
fn loops_in_c_are_counted_once_or_else_named() {
    let build = |flags: &str| {
        let script = format!(
            "clang-19 {flags} -fxray-instrument -fxray-instruction-threshold=1 -c $P/loops.c
            clang-19 -no-pie loops.o -o loops"
        );
        Built::by_script("loops", &script)
    };
    let record = |program: &Built| {
        program.recording(&[], &[]).env("LD_PRELOAD", luge_tests::c_library("so")).succeeds();
        program.report("trace.luge")
    };
    for flags in ["-O2 -fcf-protection", "-Os"] {
        assert_eq!(check_loops_in_c(&record(&build(flags)), flags), [""; 0], "{flags}");
    }
    // One of the long loops has a jump whose two bytes lie on either side of a boundary.
    let program = build("-O2");
    program
        .command(&["output=trace.luge"])
        .env("LD_PRELOAD", luge_tests::c_library("so"))
        .succeeds();
    assert_eq!(check_loops_in_c(&program.report("trace.luge"), "threads"), ["split_jump"]);

    let program = build("-Os -fno-pic");
    assert_eq!(check_loops_in_c(&record(&program), "no PIC"), ["jump_table"]);

    // Without symbols, the unwinding information says where `switches` ends.
    let script = "cp loops whole; objcopy -S loops";
    luge_tests::tool("sh").current_dir(program.folder()).args(["-ec", script]).succeeds();
    record(&program);
    let mut named = program.luge(&["report", "--json", "--symbols", "whole", "trace.luge"]);
    let report = Report(named.succeeds().json());
    assert_eq!(["switches", "counts_down"].map(|it| report.number(it, "calls")), [100, 100]);
}
