//! What keeps sleds from being used: uprobes, and files that have gone. No gap may be silent.

use std::time::{Duration, Instant};

use luge_tests::{Built, Program, Run, Running};
use serde_json::{Value, json};

fn probed_programs() -> [Built; 2] {
    let program = || Program::new("probed").release();
    [program().flags(&["--cfg=attribute"]).build(), program().with_xray().build()]
}

/// Takes those steps. Returns the trace's report, once it has checked that the API warns as that does.
fn report_after(program: &Built, steps: &str, warning: &str) -> luge_tests::Report {
    let ran = program.command(&Vec::from_iter(steps.split(' '))).succeeds();
    let report = program.report("trace.luge");
    for warnings in [ran.stdout, report.0["warnings"].to_string()] {
        assert_eq!(warnings.matches(warning).count(), 1, "{steps}: {warnings}");
        assert_eq!(warnings.matches("a uprobe is on a sled").count(), 1, "{steps}: {warnings}");
    }
    assert_eq!(report.number("probed::third", "calls"), 10 * steps.matches("calls").count() as u64);
    report
}

#[test]
#[ignore = "interop: needs the right to set uprobes"]
fn a_function_with_a_uprobe_on_a_sled_is_named_and_never_shown_as_whole() {
    let skipped = json!([{"name": "probed::work", "cause": "uprobe"}]);
    for program in probed_programs() {
        for sled in ["entry", "exit"] {
            let steps = format!("{sled} stream calls");
            let report = report_after(&program, &steps, "`probed::work` is not traced: a uprobe");
            assert!(!report.calls().contains_key("probed::work"));
            assert_eq!(report.0["skipped"], skipped);

            // Some kernels refuse a uprobe on an instruction that has been patched.
            program.command(&["stream", "calls", sled, "calls"]).succeeds();
            let report = program.report("trace.luge");
            let is_named = report.0["skipped"] == skipped;
            assert_eq!(report.function("probed::work")["partial"] == true, is_named);
            // A call whose exit sled does nothing is still counted, with a guessed end.
            let [calls, guessed] =
                ["calls", "guessed_calls"].map(|it| report.number("probed::work", it));
            assert_eq!(
                calls - guessed == 20,
                !is_named,
                "{sled}: {calls} calls, {guessed} guessed"
            );
        }
        let both = "2 functions (`probed::";
        let report = report_after(&program, "entry other stream calls", both);
        assert_eq!(report.0["skipped"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn a_trap_that_is_set_on_a_sled_during_a_recording_makes_its_function_partial() {
    let skipped = json!([{"name": "probed::work", "cause": "uprobe"}]);
    for program in probed_programs() {
        for steps in ["stream calls trap", "flight calls trap snapshot"] {
            let report = report_after(&program, steps, "`probed::work` has calls that are not");
            assert_eq!(report.function("probed::work")["partial"], true, "{steps}");
            assert_eq!(report.0["skipped"], skipped);
        }

        // The writer sees one that is gone again by the end.
        let mut command = program.command(&["stream", "calls", "trap", "wait", "untrap"]);
        std::fs::remove_file(program.file("trace.luge")).unwrap();
        let mut running = Running::start(&mut command);
        let is_seen = || {
            let ran = program.luge(&["report", "--json", "trace.luge"]).run();
            serde_json::from_str(&ran.stdout)
                .is_ok_and(|report: Value| report["skipped"] == skipped)
        };
        let began = Instant::now();
        while !is_seen() {
            assert!(began.elapsed() < Duration::from_secs(60));
            std::thread::sleep(Duration::from_millis(100));
        }
        running.say("");
        assert_eq!(program.report("trace.luge").function("probed::work")["partial"], true);
    }
}

#[test]
fn a_query_is_not_complete_once_a_trap_is_set_on_its_sled() {
    for program in probed_programs() {
        let source = "entry:*::work { @ = count(); }";
        let mut query =
            program.luge(&["query", "--json", source, "--", "./probed", "calls", "trap"]);
        let answer = query.run().json();
        assert_eq!(answer["aggregates"][""][0]["value"], 10, "{answer}");
        assert_eq!(answer["complete"], false, "{answer}");
        assert!(
            answer["warnings"]
                .to_string()
                .contains("`probed::work` has calls that are not counted: a uprobe"),
            "{answer}"
        );
    }
}

#[test]
#[ignore = "interop: needs clang-19"]
fn a_library_whose_file_has_gone_is_traced_or_else_named() {
    let script = "compile='clang-19 -std=c2x -O2 -fPIC -I$H $P/unlinking.c'
        sleds='-fxray-instrument -fxray-instruction-threshold=1'
        eval $compile $sleds -DLIBRARY=1 -c -o sleds.o; clang-19 -shared sleds.o -o sleds.so
        eval $compile -DLIBRARY=1 -shared -o plain.so
        eval $compile $sleds -c -o main.o; clang-19 main.o $SO -Wl,-rpath,$(dirname $SO) -o unlinking";
    let program = Built::by_script("unlinking", script);
    let absolute = program.file("loaded.so").display().to_string();
    let record = |library, path: &str, change, rights: &[&str]| {
        let _ = std::fs::remove_file(&absolute);
        std::fs::copy(program.file(library), &absolute).unwrap();
        program.command(&[path, change]).args(rights).succeeds();
        program.report("trace.luge")
    };
    let may_open_mapped_files = std::fs::read_dir("/proc/self/map_files")
        .is_ok_and(|mut all| std::fs::File::open(all.next().unwrap().unwrap().path()).is_ok());

    for path in [&absolute, "./loaded.so"] {
        record("sleds.so", path, "mv loaded.so renamed.so", &["none"])
            .assert_calls(&[("in_library", 10)]);
        for change in ["rm loaded.so", "rm loaded.so; cp plain.so loaded.so"] {
            let warnings = record("sleds.so", path, change, &["none"]).0["warnings"].to_string();
            assert!(
                warnings.contains("loaded.so has been deleted or replaced"),
                "{change}: {warnings}"
            );
            let report = record("sleds.so", path, change, &[]);
            assert_eq!(report.calls().get("in_library"), may_open_mapped_files.then_some(&10));
        }
        // A library that had no sleds leaves no gap, whatever takes its place.
        let report = record("plain.so", path, "rm loaded.so; cp sleds.so loaded.so", &["none"]);
        assert_eq!(report.0["warnings"], json!([]));
    }
}
