//! A program outlives whatever is done to its ring file, and its recording stays sound.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;

use luge_tests::{Report, Run, tool};

use crate::{DYING, PLENTY, Running, Site};

/// Ways to ruin `ring`.
const SCRIPTS: [&str; 4] = [
    ": > ring",
    "truncate -s 300001 ring",
    "size=$(stat -c %s ring); : > ring; truncate -s $size ring",
    "head -c $(stat -c %s ring) /dev/urandom > noise; cp noise ring",
];

/// Has `script` run between two batches of calls. Returns the report, and the program's last output.
fn survive(site: &Site, options: &str, how: &str, script: &str) -> (Report, String) {
    let options = format!("ring_file=ring output=trace buffer=256KiB budget=100 {options}");
    let mut command = site.command(&PLENTY, &options, &[how]);
    let mut service =
        Running::ready(command.stderr(File::create(site.path().join("errors")).unwrap()));
    service.say("5000");
    tool("sh").args(["-ec", script]).current_dir(site.path()).succeeds();
    service.say("700");
    drop(service.0.stdin.take());
    let rest = service.rest();
    assert!(service.0.wait().unwrap().success(), "{script}");

    let errors = fs::read_to_string(site.path().join("errors")).unwrap();
    assert_eq!(errors.matches("ring file was truncated").count(), 1, "{script}: {errors}");
    let report = luge_tests::report(&site.path().join("trace"));
    assert!(report.0["warnings"].to_string().contains("ring file was truncated"), "{script}");
    (report, rest)
}

#[test]
fn an_idle_program_loses_no_count_and_records_again() {
    for script in SCRIPTS {
        for (mode, how) in [("flight", "input"), ("flight", "blocked"), ("stream", "blocked")] {
            let site = Site::new();
            let (report, _) = survive(&site, &format!("mode={mode} min_duration=0"), how, script);
            assert_eq!(report.calls(), [("plenty::batch", 2), ("plenty::leaf", 5700)].into());
            assert!(report.number("plenty::leaf", "missing_calls") <= 5000, "{script}");
            let last_message = site.texts(&["trace"]).pop();
            assert_eq!(last_message.as_deref(), Some("made 700 calls"), "{mode} {how}: {script}");
        }
    }
}

#[test]
fn a_copy_of_the_file_itself_over_it_is_noticed() {
    let script = "cp ring earlier; cp earlier ring";
    let (report, _) = survive(&Site::new(), "mode=flight", "input", script);
    assert_eq!(report.number("plenty::leaf", "calls"), 5700);
}

#[test]
fn a_busy_thread_loses_only_the_calls_that_were_open() {
    for script in &SCRIPTS[..2] {
        for options in ["mode=flight", "mode=flight min_duration=0", "mode=stream"] {
            let (report, batches) = survive(&Site::new(), options, "busy", script);
            let made = 5700 + 100 * batches.trim().parse::<u64>().unwrap();
            let counted = report.number("plenty::leaf", "calls");
            assert!((made - 1..=made).contains(&counted), "{counted} of {made}");
            let [total, own] = ["total_ns", "self_ns"].map(|it| report.number("plenty::leaf", it));
            assert!(total.abs_diff(own) <= own / 100, "{total} and {own}");
        }
    }
}

#[test]
fn other_faults_end_the_program_as_they_would_have() {
    for (how, signal) in [("bus", libc::SIGBUS), ("overflow", libc::SIGABRT)] {
        let site = Site::new();
        let mut shell = tool("sh");
        shell.args(["-c", "ulimit -c 0; exec \"$@\"", "sh"]).arg(&DYING.path).arg(how);
        shell.current_dir(site.path()).env("LUGE_OPTIONS", "ring_file=ring buffer=64KB");
        assert_eq!(shell.output().unwrap().status.signal(), Some(signal), "{how}");
    }
}

#[test]
fn a_crash_after_a_truncation_is_dumped() {
    let site = Site::new();
    let options = "ring_file=ring crash_dump=crash buffer=64KB budget=100";
    let mut service = Running::ready(&mut site.command(&PLENTY, options, &["input"]));
    service.say("50000");
    let script = format!(": > ring; kill -ABRT {}", service.pid());
    tool("sh").args(["-ec", &script]).current_dir(site.path()).succeeds();
    service.rest();
    let report = luge_tests::report(&site.path().join("crash"));
    assert_eq!(report.number("plenty::leaf", "calls"), 50_000);
    assert!(report.0["warnings"].to_string().contains("ring file was truncated"));
}
