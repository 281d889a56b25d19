//! Files and lines from debug information, and the async code that only it can tell.

use std::fs;

use luge_tests::{Built, Program, Report, Run, Running, root, tool};
use serde_json::{Value, json};

const FUNCTIONS: [&str; 2] = ["placed::starts_inlined", "placed::Table::get"];

fn program() -> Program {
    let flags = ["-Cdebuginfo=limited", "-Csymbol-mangling-version=v0"];
    Program::new("placed").with_xray().flags(&flags)
}

/// The file and the line that a comment in the program gives for the function called `name`.
fn declared(name: &str) -> Value {
    let file = root().join("tests/programs/placed.rs");
    let text = fs::read_to_string(&file).unwrap();
    json!([file, 1 + text.lines().position(|it| it.ends_with(&format!("// {name}"))).unwrap()])
}

fn source(row: &Value) -> Value {
    json!([row["file"], row["line"]])
}

fn merged_report(program: &Built, flags: &[&str]) -> Report {
    let mut report = program.luge(&["report", "--json", "--merge-generics", "trace.luge"]);
    Report(report.args(flags).succeeds().json())
}

#[track_caller]
fn assert_has_lines(report: &Report) {
    assert_eq!(FUNCTIONS.map(|it| source(report.function(it))), FUNCTIONS.map(declared));
}

#[track_caller]
fn assert_has_no_lines(report: &Report) {
    assert_eq!(source(report.function(FUNCTIONS[0])), json!([null, null]));
}

fn shell(program: &Built, script: &str) -> String {
    tool("sh").current_dir(program.folder()).args(["-ec", script]).succeeds().stdout
}

/// Records without the command, so that the trace stores no lines.
fn record_by_itself(program: &Built) {
    _ = fs::remove_file(program.file("trace.luge"));
    program.command(&[]).env("LUGE_OPTIONS", "output=trace.luge min_duration=0").succeeds();
}

#[test]
fn a_trace_keeps_its_lines_when_the_program_is_gone() {
    let program = program().release().build();
    program.record(&["--min-duration", "0"], &[]).1.assert_whole();
    let listed =
        Report(program.luge(&["list", "--json", "--merge-generics", "placed"]).succeeds().json());
    assert_has_lines(&listed);
    assert_eq!(source(listed.function("placed::never_called")), declared("placed::never_called"));

    let table = program.luge(&["list", "placed"]).succeeds().stdout;
    assert!(table.contains("/library/core/src/"), "a pipe gets whole paths: {table}");

    fs::remove_file(&program.path).unwrap();
    assert_has_lines(&merged_report(&program, &[]));
    let expected = declared(FUNCTIONS[0]);
    for (view, rows) in
        [(&["tree"][..], "tree"), (&["tree", "--slowest", "1", FUNCTIONS[0]], "slowest")]
    {
        let view = program.luge(view).args(["trace.luge", "--json"]).succeeds().json();
        let row = view[rows].as_array().unwrap().iter().find(|it| it["name"] == FUNCTIONS[0]);
        assert_eq!(source(row.unwrap()), expected);
    }
    let svg = program.luge(&["flame", "trace.luge", "--time-order", "-o", "-"]).succeeds().stdout;
    assert!(svg.contains(&format!(
        "%) at {}:{}</title>",
        expected[0].as_str().unwrap(),
        expected[1]
    )));
}

#[test]
fn other_traces_use_the_program_or_its_debug_file_and_never_another_build() {
    let program = self::program().release().build();
    record_by_itself(&program);
    assert_has_lines(&merged_report(&program, &[]));

    shell(&program, "cp placed whole; objcopy --compress-debug-sections=zlib placed");
    assert_has_lines(&merged_report(&program, &[]));
    shell(&program, "objcopy --strip-debug whole placed");
    assert_has_no_lines(&merged_report(&program, &[]));
    assert_has_lines(&merged_report(&program, &["--symbols", "whole"]));
    shell(&program, "objcopy --only-keep-debug --compress-debug-sections=zstd whole apart");
    shell(&program, "objcopy --add-gnu-debuglink=apart placed");
    assert_has_lines(&merged_report(&program, &[]));

    // The same code and lines under another build id.
    let other = self::program().release().flags(&["-Clink-arg=-Wl,--build-id=0x1234"]).build();
    fs::copy(&other.path, &program.path).unwrap();
    assert_has_no_lines(&merged_report(&program, &[]));
    shell(&program, "rm placed; mkfifo placed");
    assert_has_no_lines(&merged_report(&program, &[]));
}

#[test]
fn with_line_tables_alone_a_line_is_still_the_functions_own() {
    let program = program().release().flags(&["-Cdebuginfo=line-tables-only"]).build();
    let listed = Report(program.luge(&["list", "--json", "placed"]).succeeds().json());
    let (found, declared) = (source(listed.function(FUNCTIONS[0])), declared(FUNCTIONS[0]));
    let body = declared[1].as_u64().unwrap()..=declared[1].as_u64().unwrap() + 1;
    assert!(found[0] == declared[0] && body.contains(&found[1].as_u64().unwrap()), "{found}");
}

#[test]
fn lines_are_appended_only_to_a_whole_trace_that_has_room() {
    let program = program().release().build();
    record_by_itself(&program);
    let path = program.file("trace.luge");
    let whole = fs::read(&path).unwrap();
    let size_after = |bytes: &[u8], max_size| {
        fs::write(&path, bytes).unwrap();
        luge_analyzer::append_sources(&path, max_size);
        fs::read(&path).unwrap().len()
    };
    assert_eq!(size_after(&whole[..whole.len() - 1], None), whole.len() - 1);
    let grown = size_after(&whole, None);
    assert!(grown > whole.len());
    assert_eq!(size_after(&whole, Some(grown as u64 - 1)), whole.len());
    assert_eq!(size_after(&whole, Some(grown as u64)), grown);
}

#[test]
fn a_live_process_lists_its_lines() {
    let program = program().release().build();
    let running = Running::ready(&mut program.command(&["listen"]));
    let mut list = program.luge(&["list", "--json", "--merge-generics", "-p", &running.pid()]);
    assert_has_lines(&Report(list.succeeds().json()));
}

/// Marks the async code of `program` as `luge build` does, and records it.
fn record_polls(program: &Built) -> Report {
    luge_analyzer::async_bodies::mark(&program.path).unwrap();
    program.record(&["--min-duration", "0", "--only", "placed::*"], &[]);
    merged_report(program, &[])
}

/// The calls of the rows that count polls, fewest first.
fn polls(report: &Report) -> Vec<u64> {
    let rows = report.0["functions"].as_array().unwrap().iter();
    let polled = rows.filter(|row| row["counts_polls"] == true);
    let mut polls: Vec<_> = polled.map(|row| row["calls"].as_u64().unwrap()).collect();
    polls.sort();
    polls
}

#[test]
fn async_code_has_its_own_name_and_counts_polls() {
    let program = program().build();
    let report = record_polls(&program);
    assert_eq!(polls(&report), [3, 5, 7, 9], "{:?}", report.calls());
    assert_eq!(report.number("placed::Table::fetch", "calls"), 3);
    assert_eq!(source(report.function("placed::Table::fetch")), declared("placed::Table::fetch"));

    let listed = program.luge(&["list", "--only", "placed::*", "placed"]).succeeds().stdout;
    assert!(!listed.contains("(constructor)"), "a generic function's is left out too: {listed}");
    let closure_body = " placed::with_async_closure::{closure#0}::{async_block#0} [polls]";
    assert!(listed.contains(closure_body) && !listed.contains("}<i"), "{listed}");

    let slowest = ["tree", "--slowest", "1", "*::fetch"];
    for view in [&["report"][..], &["tree"], &["diff", "trace.luge"], &slowest] {
        let shown = program.luge(view).args(["trace.luge", "--merge-generics"]).succeeds().stdout;
        assert!(shown.contains("placed::Table::fetch [polls]"), "{shown}");
    }
    let svg = program.luge(&["flame", "trace.luge", "-o", "-"]).succeeds().stdout;
    assert!(svg.contains("%) [polls] at "));
    let csv = program.luge(&["export", "trace.luge", "--to", "csv"]).succeeds().stdout;
    assert_eq!(csv.lines().filter(|row| row.ends_with(",true")).count(), 3 + 5 + 7 + 9);

    let answers = |query: &str| {
        let mut commands = [(); 2].map(|()| program.luge(&["query", "--json", query]));
        commands[0].arg("trace.luge");
        commands[1].arg("--").arg(&program.path);
        commands
    };
    for mut asking in answers("return:* { @ = count(); }") {
        asking.ends_saying(0, &["is one poll", "placed::Table::fetch"]);
    }
    for (mut asking, status) in
        answers("return:*::fetch { @ = count(); }").into_iter().zip([1, 125])
    {
        asking.ends_saying(status, &["only single polls", "write `poll:*::fetch`"]);
    }
    for mut asking in answers("poll:*::fetch { @ = count(); }") {
        assert_eq!(asking.succeeds().json()["aggregates"][""][0]["value"], 3);
    }
}

#[test]
fn polls_are_also_told_from_calls_under_the_legacy_mangling() {
    let legacy = program().flags(&["-Csymbol-mangling-version=legacy", "-Zunstable-options"]);
    // It does not number closures, so only their lines keep those of one function apart.
    assert_eq!(polls(&record_polls(&legacy.build())), [3, 5, 7, 9]);
}

#[test]
#[ignore = "interop: needs clang-19 and llvm-19"]
fn llvm_finds_the_same_declarations_in_rust_and_cpp() {
    let compile =
        "clang++-19 -O2 -I$H -fxray-instrument -fxray-instruction-threshold=1 -c $P/native.cc";
    let cpp = |flags: &str| {
        let script = format!("{compile} {flags}; clang++-19 native.o -u luge_start $A -o native");
        Built::by_script("native", &script)
    };
    let with_lto = program().release().flags(&["-Clto=fat"]).build();
    for program in [program().build(), with_lto, cpp("-gdwarf-5"), cpp("-gdwarf-4 -gz")] {
        let script = format!(
            "llvm-xray-19 extract {0} | sed -n 's/.*function: \\(0x[0-9A-F]*\\).*/\\1/p' | sort -u \\
             | llvm-symbolizer-19 --obj {0} --output-style=JSON",
            program.path.display()
        );
        let mut expected = Vec::new();
        for line in shell(&program, &script).lines() {
            let frames: Value = serde_json::from_str(line).unwrap();
            let own = frames["Symbol"].as_array().unwrap().last().unwrap();
            // The `main` that rustc writes has no debug information.
            if own["StartLine"] != 0 {
                expected.push(json!([own["StartFileName"], own["StartLine"]]).to_string());
            }
        }
        let listed = program.luge(&["list", "--json"]).arg(&program.path).succeeds().json();
        let listed = listed["functions"].as_array().unwrap().iter().filter(|row| row["line"] != 0);
        let mut found: Vec<_> = listed.map(|row| source(row).to_string()).collect();
        for sources in [&mut expected, &mut found] {
            sources.sort();
            sources.dedup();
        }
        assert!(expected.len() > 5);
        assert_eq!(found, expected);
    }
}
