//! `Recording` and `LUGE_OPTIONS`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use luge_tests::{Built, Program, Run, tool};

fn program() -> Built {
    Program::new("api").build()
}

fn run(case: &str) -> Built {
    let program = program();
    let ran = program.command(&[case]).succeeds();
    assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), ("", ""));
    program
}

#[test]
fn each_refusal_names_its_remedy_and_leaves_the_program_able_to_record() {
    run("errors").report("t.luge").assert_calls(&[("api::leaf", 1)]);
}

#[test]
fn a_recording_may_start_and_stop_in_the_middle_of_calls() {
    let report = run("mid-call").report("t.luge");
    report.assert_calls(&[("api::leaf", 4), ("api::around", 0)]);
    assert_eq!(report.number("api::around", "unfinished"), 1);
}

#[test]
fn a_later_recording_starts_from_nothing() {
    run("again").report("t.luge").assert_calls(&[("api::leaf", 2)]);
}

#[test]
fn globs_choose_functions_and_reach_trait_impls() {
    let expected = [("api::db::Db::get", 1), ("<api::db::Db as core::ops::drop::Drop>::drop", 2)];
    run("filter").report("t.luge").assert_calls(&expected);
}

#[test]
fn a_flight_recorder_counts_all_and_holds_the_latest() {
    let program = run("flight");
    let report = program.report("t.luge");
    report.assert_calls(&[("api::leaf", 100_000), ("api::around", 0)]);
    let held = 100_000 - report.number("api::leaf", "missing_calls");
    assert!((8_000..=10_300).contains(&held), "{held}");
    let rows = |options: &[&str]| {
        let tree = program.luge(&["tree", "t.luge", "--json"]).args(options).succeeds().json();
        let row =
            |index: usize| ["depth", "name", "calls"].map(|it| tree["tree"][index][it].to_string());
        [row(0).join(" "), row(1).join(" ")]
    };
    let expected = |leaves| ["0 \"api::around\" 1".into(), format!("1 \"api::leaf\" {leaves}")];
    assert_eq!(rows(&[]), expected(100_000));
    // Among the stored calls, the one that was open all along is known, though its entry was overwritten.
    assert_eq!(rows(&["--max-duration", "1h"]), expected(held));
    // Two snapshots of one recording count nothing twice.
    let both = program.luge(&["report", "--json", "later.luge", "t.luge"]).succeeds().json();
    luge_tests::Report(both).assert_calls(&[("api::leaf", 100_005), ("api::around", 1)]);
}

#[test]
fn process_exit_finishes_a_detached_stream() {
    let program = program();
    assert_eq!(program.command(&["detach"]).run().status, Some(3));
    program.report("t.luge").assert_calls(&[("api::leaf", 3), ("api::around", 0)]);
}

#[test]
fn a_stalled_reader_costs_events_that_are_counted_and_never_a_wait() {
    let program = program();
    tool("mkfifo").arg(program.file("pipe")).succeeds();
    let held = std::fs::File::options().read(true).write(true).open(program.file("pipe")).unwrap();
    let mut pipe = std::fs::File::open(program.file("pipe")).unwrap();
    let mut child = program.command(&["stalled"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "done");
    drop(held);
    std::io::copy(&mut pipe, &mut std::fs::File::create(program.file("t.luge")).unwrap()).unwrap();
    assert!(child.wait().unwrap().success());

    let (lost, report) = (lines.next().unwrap().parse::<u64>().unwrap(), program.report("t.luge"));
    assert_eq!(
        (report.number("api::leaf", "calls"), &report.0["lost_events"]),
        (100_000, &lost.into())
    );
    assert!(lost > 150_000);
    assert!((report.number("api::leaf", "missing_calls") * 2).abs_diff(lost) <= 8);
}

#[test]
fn a_closed_pipe_ends_the_trace_and_not_the_program() {
    let program = program();
    // The shell's own descriptor keeps the pipe open until `head` has had enough.
    let script = "mkfifo pipe; exec 3<>pipe; ./api closed 3<&- & head -c 100000 <&3 >t.luge; \
                  exec 3<&-; wait $!";
    let mut shell = tool("sh");
    shell.current_dir(program.folder()).args(["-c", script]);
    shell.ends_saying(0, &["Keep its reader running"]);
    assert!(program.report("t.luge").number("api::leaf", "calls") > 1000);
}

#[test]
fn the_environment_streams_or_saves_a_flight_recorder_at_exit() {
    let program = program();
    for options in ["mode=stream output='a b.luge'", "mode=flight output=a\\ b.luge only=*::leaf"] {
        assert_eq!(
            program.command(&["some", "5"]).env("LUGE_OPTIONS", options).succeeds().stderr,
            ""
        );
        // The command must not take the variable for itself, and overwrite what it is to read.
        let report =
            program.luge(&["report", "--json", "a b.luge"]).env("LUGE_OPTIONS", options).succeeds();
        luge_tests::Report(report.json()).assert_calls(&[("api::leaf", 5)]);
    }
}

#[test]
fn a_bad_environment_warns_once_and_the_program_runs_on() {
    let program = program();
    for (options, phrase) in [
        ("output=t min_duraton=1us", "did you mean `min_duration`"),
        ("output=no/t", "Create its folder"),
        ("output=/dev/full", "Make room"),
        ("output=t only=laef", "Nearest: `api::leaf`"),
    ] {
        let ran =
            program.command(&["some", "5"]).env("LUGE_OPTIONS", options).ends_saying(0, &[phrase]);
        assert_eq!(ran.stderr.lines().count(), 1, "{ran}");
    }
}

#[test]
fn a_file_that_cannot_grow_stops_the_trace_and_not_the_program() {
    let program = program();
    let mut limited = tool("sh");
    limited.current_dir(program.folder()).args(["-c", "ulimit -f 200; exec ./api some 200000"]);
    limited.env("LUGE_OPTIONS", "output=t.luge min_duration=0 on_full=wait buffer=64KB");
    assert_eq!(limited.ends_saying(0, &["Make room"]).stderr.lines().count(), 1);
    let report = program.report("t.luge");
    assert!(report.0["complete"] == false && report.number("api::leaf", "calls") > 1000);
}

#[test]
fn a_program_without_sleds_is_told_so() {
    let source = "fn main() { eprintln!(\"{}\", luge::Recording::builder().flight().unwrap_err()); \
                  luge::Recording::builder().allow_empty().flight().unwrap().stop().unwrap(); }";
    Program::from_text("none", source).build().command(&[]).ends_saying(0, &["has no sleds; put"]);
}

#[test]
#[ignore = "interop: needs root"]
fn a_setuid_program_ignores_the_environment() {
    let program = program();
    let script =
        "chmod 777 . && chown nobody api && ./api some 1 && rm t && chmod u+s api && ./api some 1";
    tool("sh")
        .current_dir(program.folder())
        .args(["-c", script])
        .env("LUGE_OPTIONS", "output=t")
        .succeeds();
    assert!(!program.file("t").exists());
}
