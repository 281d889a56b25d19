//! The `luge` command, on good input and bad.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use luge_tests::{Built, Program, Project, Report, Run, luge, signal};

fn program() -> Built {
    Program::new("api").build()
}

#[test]
fn the_demo_prints_a_report_and_its_views_agree() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &[&str]| luge(arguments).current_dir(&folder).succeeds();
    assert!(run(&["demo", "-o", "."]).stdout.contains("luge::demo::query::search"));
    assert!(fs::read_to_string(folder.path().join("demo.svg")).unwrap().contains("demo::serve"));

    let report = Report(run(&["report", "--json", "demo.luge"]).json());
    report.assert_whole();
    let outermost: u64 = ["serve", "build_shard"]
        .map(|it| report.number(&format!("luge::demo::{it}"), "total_ns"))
        .iter()
        .sum();
    let folded = run(&["export", "demo.luge", "--to", "folded"]).stdout;
    let weights =
        folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
    assert!(weights.sum::<u64>().abs_diff(outermost) <= folded.lines().count() as u64);

    // Percentiles against the single calls, sorted here.
    let events = run(&["export", "demo.luge", "--to", "chrome"]).json();
    let name = "luge::demo::index::Index::add";
    let calls = events["traceEvents"].as_array().unwrap().iter().filter(|it| it["name"] == name);
    let mut ns: Vec<_> = calls.map(|it| it["dur"].as_f64().unwrap() * 1000.0).collect();
    ns.sort_by(f64::total_cmp);
    assert_eq!(ns.len(), 2000);
    for (field, rank) in
        [("min_ns", 1), ("p50_ns", 1000), ("p90_ns", 1800), ("p99_ns", 1980), ("max_ns", 2000)]
    {
        assert!((report.number(name, field) as f64 / ns[rank - 1] - 1.0).abs() < 0.01, "{field}");
    }
}

#[test]
fn list_names_the_functions_of_a_stripped_binary() {
    let program = Program::new("calls").release().flags(&["-Cstrip=symbols"]).build();
    let listed = program.luge(&["list", "calls", "--json", "--only", "*::f*"]).succeeds().json();
    let row = |index: usize| {
        ["name", "line"].map(|it| listed["functions"][index][it].to_string()).join(" ")
    };
    let line = |name| {
        1 + include_str!("../programs/calls.rs")
            .lines()
            .position(|it| it.starts_with(name))
            .unwrap()
    };
    assert_eq!(row(0), format!("\"calls::fail\" {}", line("fn fail")));
    assert_eq!(row(1), format!("\"calls::fibonacci\" {}", line("fn fibonacci")));
    assert!(listed["functions"][0]["file"].as_str().unwrap().ends_with("programs/calls.rs"));
}

#[test]
fn every_descendant_lands_in_the_one_file_or_pipe() {
    let program = program();
    let script = "./api some 30000 & ./api some 30000 & cd / && \"$OLDPWD/api\" some 1; wait; echo own; exit 4";
    for output in ["t.luge", "-"] {
        let mut record = program.luge(&[
            "record",
            "--min-duration",
            "0",
            "-o",
            output,
            "--",
            "sh",
            "-c",
            script,
        ]);
        let ran = record.output().unwrap();
        assert_eq!(ran.status.code(), Some(4));
        if output == "-" {
            fs::write(program.file("t.luge"), ran.stdout).unwrap();
        }
        program.report("t.luge").assert_calls(&[("api::leaf", 60_001)]);
    }
}

#[test]
fn cargo_run_and_cargo_test_are_traced_with_a_renamed_dependency() {
    let project = Project::new("renamed", "sled = { package = \"luge\", path = LUGE }");
    let source = "#[sled::instrument_sled] fn work() {}\nfn main() { work() }\n#[test] fn twice() { work(); work() }";
    project.write("src/main.rs", source);
    for (command, calls) in [("run", 1), ("test", 2)] {
        project.inside(luge(&["record", "--", "cargo", command])).succeeds();
        luge_tests::report(&project.path().join("trace.luge"))
            .assert_calls(&[("renamed::work", calls)]);
    }
}

#[test]
fn ctrl_c_leaves_a_whole_trace() {
    let program = program();
    let mut record = program.recording(&[], &["forever"]);
    // As in a terminal, even if the tests run in the background with the signal ignored.
    #[allow(unsafe_code)]
    // SAFETY: `signal` may be called between `fork` and `exec`.
    unsafe {
        record.pre_exec(|| Ok(_ = libc::signal(libc::SIGINT, libc::SIG_DFL)));
    }
    let mut child =
        record.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let counted = || {
        Report(program.luge(&["report", "--json", "trace.luge"]).succeeds().json())
            .calls()
            .get("api::leaf")
            .copied()
    };
    let is_counted = (0..600)
        .any(|_| (std::thread::sleep(Duration::from_millis(50)), counted()).1 == Some(1000));
    signal("INT", &format!("-{}", child.id()));
    assert_eq!((child.wait().unwrap().code(), is_counted), (Some(130), true));

    let report = program.report("trace.luge");
    assert_eq!(
        (report.number("api::leaf", "calls"), report.number("api::around", "unfinished")),
        (1000, 1)
    );
    report.assert_whole();
}

#[test]
fn a_failed_record_says_why_and_keeps_the_last_trace() {
    let program = program();
    program.record(&[], &["some", "2"]);
    for (arguments, status, phrase) in [
        (&["--", "true"][..], 125, "put `#[luge::instrument_sled]`"),
        (&["--", "false"], 1, "nothing was traced"),
        (&["--", "api"], 125, "needs `./`"),
        (&["--only", "laef", "--", "./api", "some", "1"], 125, "Nearest: `api::leaf`"),
        (&["--skip", "*", "--", "./api", "some", "1"], 125, "leaves no function"),
        (&["-o", "/dev/full", "--", "./api", "some", "1"], 125, "Make room"),
        (&["-o", "no/t", "--", "./api", "some", "1"], 125, "Create its folder"),
        (&["--min-duraton", "0", "--", "./api"], 2, "--min-duration"),
        (&["--min-duration", "5", "--", "./api"], 2, "a number and a unit"),
    ] {
        program.luge(&["record"]).args(arguments).ends_saying(status, &[phrase]);
        program.report("trace.luge").assert_calls(&[("api::leaf", 2)]);
    }
}

#[test]
fn a_bad_file_gets_its_cause_and_remedy() {
    let program = program();
    program.record(&["--min-duration", "0"], &["some", "2"]);
    let trace = fs::read(program.file("trace.luge")).unwrap();
    let mut newer = trace.clone();
    newer[8] = 99;
    let as_text = String::from_utf8_lossy(&trace).into_owned().into_bytes();
    for (name, bytes) in [
        ("empty", &[][..]),
        ("text", b"hello\n"),
        ("newer", &newer),
        ("mangled", &as_text),
        ("stub", &trace[..30]),
    ] {
        fs::write(program.file(name), bytes).unwrap();
    }
    for (arguments, phrase) in [
        (&["report", "missing"][..], "Check its name"),
        (&["report", "empty"], "is empty. Record"),
        (&["tree", "text"], "is not a luge trace. Make one"),
        (&["report", "api"], "It is a program"),
        (&["report", "/dev/zero"], "is not a luge trace"),
        (&["flame", "newer"], "format version 99, and this luge reads up to 2. Install"),
        (&["report", "mangled"], "copy it again as binary"),
        (&["report", "stub"], "cut off or damaged within its first block"),
        (&["list", "text"], "is not a 64-bit Linux program"),
        (&["list", "/bin/sh"], "has no sleds, and no symbols to probe"),
        (&["list", "api", "--only", "api::laef"], "Nearest: `api::leaf`"),
        (&["tree", "trace.luge", "--slowest", "1", "laef"], "Nearest: `api::leaf`"),
        (&["flame", "trace.luge", "-o", "/dev/full"], "Make room"),
        (&["export", "trace.luge", "--to", "chrome", "-o", "./trace.luge"], "is the trace itself"),
    ] {
        program.luge(arguments).ends_saying(1, &[phrase]);
    }
    assert_eq!(fs::read(program.file("trace.luge")).unwrap(), trace);

    program.record(&[], &["some", "0"]);
    program.luge(&["report", "trace.luge"]).ends_saying(0, &["the trace is empty"]);
    program.luge(&["flame", "trace.luge"]).ends_saying(1, &["--min-duration 0"]);
    assert!(!program.file("flame.svg").exists());
}

#[test]
fn traces_with_different_minimum_durations_are_ranked_by_the_greater() {
    let program = program();
    program.recording(&["-o", "all", "--min-duration", "0"], &["some", "3"]).succeeds();
    program.recording(&["-o", "none", "--min-duration", "1h"], &["some", "4"]).succeeds();
    let report = Report(program.luge(&["report", "--json", "all", "none"]).succeeds().json());
    assert_eq!(
        ["calls", "short_calls", "missing_calls"].map(|it| report.number("api::leaf", it)),
        [7, 7, 0]
    );
    assert!(report.function("api::leaf")["max_ns"].is_null());
}
