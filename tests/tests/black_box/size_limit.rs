//! A stream that reaches its size limit stays within it, and goes on counting.

use std::fs::{self, File};
use std::time::Duration;

use luge_tests::{Report, Run, children_of, signal};

use crate::{PLENTY, Running, Site};

const LIMIT: u64 = 300_000;
const FLAGS: [&str; 5] = ["record", "--max-size", "300KB", "--min-duration", "0"];

#[track_caller]
fn assert_counted_within_limit(site: &Site, leaves: u64) -> Report {
    let path = site.path().join("trace.luge");
    let size = path.metadata().unwrap().len();
    assert!((LIMIT / 2..=LIMIT).contains(&size), "{size}");
    let report = luge_tests::report(&path);
    assert_eq!(report.number("plenty::leaf", "calls"), leaves);
    assert_eq!((&report.0["complete"], &report.0["damaged_blocks"]), (&true.into(), &0.into()));
    let warnings = report.0["warnings"].to_string();
    assert!(
        warnings.contains("size limit of 300000 bytes") && !warnings.contains("full buffer"),
        "{warnings}"
    );
    report
}

#[test]
fn calls_threads_and_forked_children_are_all_counted() {
    for how in ["calls", "threads", "pause", "forks"] {
        let site = Site::new();
        site.luge(&FLAGS).arg(&PLENTY.path).arg(how).succeeds();
        let report = assert_counted_within_limit(&site, 200_000);
        assert!(report.0["warnings"].to_string().contains("messages left out"), "{how}");
        // Each call has two events, and one that spans the cut has lost only its exit.
        let missing =
            ["leaf", "batch"].map(|it| report.number(&format!("plenty::{it}"), "missing_calls"));
        let (most, lost) =
            (2 * (missing[0] + missing[1]), report.0["lost_events"].as_u64().unwrap());
        assert!((most - 100..=most).contains(&lost), "{how}: {lost} of {most}");
        site.luge(&["tree", "trace.luge"]).ends_saying(0, &["size limit"]);
    }
}

/// The limit is then reached in the middle of the threads' queued totals.
#[test]
fn threads_that_ended_while_the_drain_stood_still_are_counted_as_one() {
    let site = Site::new();
    let mut running = Running::ready(site.luge(&FLAGS).arg(&PLENTY.path).arg("threads later"));
    let is_drain = |pid: &String| {
        fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap().contains("--drain")
    };
    let drain = children_of(&running.pid()).into_iter().find(is_drain).unwrap();
    signal("STOP", &drain);
    drop(running.0.stdin.take());
    std::thread::sleep(Duration::from_secs(1));
    signal("CONT", &drain);
    assert!(running.0.wait().unwrap().success());
    assert_counted_within_limit(&site, 200_000);
}

#[test]
fn a_query_says_once_that_its_answer_is_incomplete() {
    let site = Site::new();
    site.luge(&FLAGS).arg(&PLENTY.path).arg("calls").succeeds();
    let answer = site.json(&["query", "return:*leaf { @ = count(); }", "trace.luge"]);
    assert!(answer["complete"] == false && answer["lost_events"].as_u64() > Some(0), "{answer}");
    assert_eq!(answer["warnings"].to_string().matches("reached its size limit").count(), 1);
}

#[test]
fn the_command_works_out_the_default_for_a_file_that_it_feeds_from_a_pipe() {
    let script = "echo \"$LUGE_OPTIONS\" >&2";
    let ran = Site::new().luge(&["record", "-o", "trace.%p", "sh", "-c", script]).run();
    assert!(ran.stderr.contains("max_size="), "{ran}");
}

#[test]
fn a_call_that_is_open_at_the_end_is_still_shown() {
    let site = Site::new();
    site.luge(&FLAGS).arg(&PLENTY.path).arg("exit").succeeds();
    let report = assert_counted_within_limit(&site, 200_000);
    assert_eq!(report.number("plenty::never_returns", "unfinished"), 1);
    let stacks = site.json(&["stacks", "trace.luge"]);
    assert_eq!(crate::each(&stacks["threads"][0]["calls"], "name"), ["plenty::never_returns"]);
}

#[test]
fn the_limit_is_for_all_processes_together_in_a_file_or_a_pipe() {
    for output in ["trace.luge", "-"] {
        let site = Site::new();
        let mut record = site.luge(&FLAGS);
        record
            .args(["-o", output, "sh", "-c", "$0 calls & $0 calls; $0 calls; wait"])
            .arg(&PLENTY.path);
        if output == "-" {
            record.stdout(File::create(site.path().join("trace.luge")).unwrap());
        }
        record.succeeds();
        assert_counted_within_limit(&site, 600_000);
    }
}

#[test]
fn the_builder_the_variable_and_the_file_of_settings_take_it() {
    let site = Site::new();
    site.command(&PLENTY, "", &["api"]).succeeds();
    assert_counted_within_limit(&site, 200_000);
    site.command(&PLENTY, "output=trace.luge max_size=300KB min_duration=0", &["calls"]).succeeds();
    assert_counted_within_limit(&site, 200_000);
    fs::write(site.path().join("c.toml"), "max_size = '300KB'\nmin_duration = 0").unwrap();
    site.luge(&["record", "--config", "c.toml"]).arg(&PLENTY.path).arg("calls").succeeds();
    assert_counted_within_limit(&site, 200_000);
}

#[test]
fn a_live_process_s_stream_has_it_too() {
    let site = Site::new();
    let mut service = Running::ready(&mut site.command(&PLENTY, "listen", &["input"]));
    let pid = service.pid();
    let mut client = site.luge(&FLAGS).args(["--budget", "100", "-p", &pid]).spawn().unwrap();
    assert!((0..300).any(|_| site.json(&["status", "-p", &pid])["mode"] == "stream"));
    service.say("200000");
    site.luge(&["stop", "-p", &pid]).succeeds();
    assert!(client.wait().unwrap().success());
    assert_counted_within_limit(&site, 200_000);
}

#[test]
fn counts_reach_a_full_file_while_the_program_runs() {
    let (site, options) = (Site::new(), "output=trace.luge max_size=300KB min_duration=0");
    let mut service = Running::ready(&mut site.command(&PLENTY, options, &["input"]));
    for total in [100_000, 200_000] {
        service.say("100000");
        assert!((0..600).any(|_| {
            std::thread::sleep(Duration::from_millis(50));
            let report = luge_tests::report(&site.path().join("trace.luge"));
            report.calls().get("plenty::leaf") == Some(&total)
        }));
    }
}

#[test]
fn by_default_no_file_grows_far_past_4_gib() {
    let (site, sparse_bytes) = (Site::new(), 5 << 30);
    for name in ["trace", "copy"] {
        File::create(site.path().join(name)).unwrap().set_len(sparse_bytes).unwrap();
    }
    site.command(&PLENTY, "output=trace append copy=LOG>copy", &["calls"])
        .ends_saying(0, &["Raise `max_size`"]);
    let added = |name| site.path().join(name).metadata().unwrap().len() - sparse_bytes;
    assert_eq!(added("trace"), 0);
    assert!((1..200).contains(&added("copy")));
}
