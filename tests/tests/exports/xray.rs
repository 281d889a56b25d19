//! `llvm-xray` and luge read each other's logs, and count alike.

use std::collections::BTreeMap;
use std::path::Path;

use luge_tests::{Report, Run, luge, root, tool};

use crate::{Fleet, counts};

/// Each function's calls, and its least and greatest nanoseconds.
fn account(folder: &Path, log: &str, map: &str) -> BTreeMap<String, [u64; 3]> {
    let mut command = tool("llvm-xray-19");
    command.current_dir(folder).args([
        "account",
        log,
        "--format=csv",
        &format!("--instr_map={map}"),
    ]);
    let row = |line: &str| {
        let (numbers, name) =
            (line.split(',').collect::<Vec<_>>(), line.split_once("\",\"").unwrap().1);
        let ns = |at: usize| (numbers[at].parse::<f64>().unwrap() * 1e9).round() as u64;
        (name.strip_suffix('"').unwrap().into(), [numbers[1].parse().unwrap(), ns(2), ns(6)])
    };
    command.succeeds().stdout.lines().skip(1).map(row).collect()
}

#[test]
#[ignore = "interop: needs llvm-19"]
fn llvm_xray_accounts_for_our_export() {
    let fleet = Fleet::exported("xray");
    let expected =
        counts(luge_format::printable).into_iter().map(|(name, calls)| (name, [calls, 1000, 1000]));
    assert_eq!(account(fleet.0.path(), "out", "out.map"), expected.collect());
}

#[test]
#[ignore = "interop: needs clang-19 and llvm-19"]
fn we_account_for_its_logs_as_it_does() {
    let folder = tempfile::tempdir().unwrap();
    let mut clang = tool("clang++-19");
    clang.current_dir(&folder).args(["-O2", "-fxray-instrument", "-pthread", "-o", "app"]);
    clang.arg(root().join("tests/programs/xray.cc")).succeeds();
    let read = |arguments: &[&str]| {
        luge(arguments)
            .current_dir(&folder)
            .args(["log", "--instr-map", "app", "--json"])
            .succeeds()
            .json()
    };
    let record = |mode: &str, settings: &str| {
        let script = format!(
            "XRAY_OPTIONS=xray_logfile_base=log- ./app {mode} func_duration_threshold_us=0{settings} && mv log-* log"
        );
        tool("sh").current_dir(&folder).args(["-c", &script]).succeeds();
        Report(read(&["report"]))
    };
    for (mode, settings) in [("xray-basic", ""), ("xray-fdr", ":buffer_size=4096:buffer_max=200")] {
        let report = record(mode, settings);
        report.assert_calls(&[
            ("shop::price(unsigned long)", 1000),
            ("shop::split(int)", 7000),
            ("shop::serve()", 2),
            ("forward", 1000),
            ("last", 1000),
        ]);
        assert_eq!(report.0["warnings"], serde_json::json!([]));
        // It refuses a log in which threads are out of order, so it gets a sorted copy.
        let sort = "llvm-xray-19 convert log --sort --output-format=yaml | sed 's/^  version: .*/  version: 1/' > sorted";
        tool("sh").current_dir(&folder).args(["-c", sort]).succeeds();
        let theirs = account(folder.path(), "sorted", "app");
        assert_eq!(theirs.len(), 5);
        for (name, [calls, least, most]) in theirs {
            let is_near =
                |field, ns: u64| report.number(&name, field).abs_diff(ns) <= 1 + ns / 100_000;
            assert!(
                report.number(&name, "calls") == calls
                    && is_near("min_ns", least)
                    && is_near("max_ns", most),
                "{name}"
            );
        }
        assert_eq!(read(&["tree", "--where", "arg0=499"])["slowest"].as_array().unwrap().len(), 2);
    }
    let wrapped = record("xray-fdr", ":buffer_size=4096:buffer_max=8");
    assert!(
        (1..1000).contains(&wrapped.number("last", "calls")) && wrapped.0["damaged_blocks"] == 0
    );
    assert!(wrapped.0["warnings"].to_string().contains("entries are not in XRay's log"));
}
