//! Ten minutes of random commands under load. Any wrong answer or count ends it with a panic.

use std::process::Stdio;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use luge_tests::{Report, Run};

use crate::rig::{Load, Placement, Server, WITH_LUGE};
use crate::table::{self, Target};

const MINUTES: usize = 10;
const GLOBS: [&str; 5] = ["*", "shop::page::*", "shop::catalog::*", "*e*", "*::s*"];
/// A search calls each of these once.
const ONCE_EACH: [&str; 4] =
    ["shop::handle", "shop::search", "shop::catalog::Catalog::best_matches", "shop::page::results"];

fn pick<'a>(from: &[&'a str]) -> &'a str {
    from[fastrand::usize(..from.len())]
}

fn check(report: &Report) {
    assert_eq!((&report.0["complete"], &report.0["damaged_blocks"]), (&true.into(), &0.into()));
    let calls = report.calls();
    let is_whole =
        |name: &&&str| calls.contains_key(**name) && report.function(name)["partial"] == false;
    let counts: Vec<_> = ONCE_EACH.iter().filter(is_whole).map(|name| calls[name]).collect();
    // One search may be under way at each end.
    assert!(counts.iter().all(|count| count.abs_diff(counts[0]) <= 2), "{calls:?}");
    for name in calls.keys() {
        let [own, total] = ["self_ns", "total_ns"].map(|it| report.number(name, it));
        assert!(own <= total && total <= report.0["duration_ns"].as_u64().unwrap(), "{name}");
    }
    assert!(!report.0["warnings"].to_string().contains("switch of stacks"), "{}", report.0);
}

fn stop(server: &Server) {
    let ran = server.luge(&["stop"]).run();
    assert!(ran.status == Some(0) || ran.stderr.contains("no recording is on"), "{ran}");
}

fn step(server: &Server, load: &Mutex<Load>) {
    let options = ["--only", pick(&GLOBS), "--budget", pick(&["1", "5", "100"])];
    let options = [&options[..], &["--min-duration", pick(&["0", "1us", "1ms"])]].concat();
    match fastrand::u8(..12) {
        0..4 => drop(server.luge(&["start"]).args(options).succeeds()),
        4..7 => match server.snapshot() {
            Ok(report) => check(&report),
            Err(refusal) => assert!(refusal.contains("no recording is on"), "{refusal}"),
        },
        7 => stop(server),
        8 => {
            stop(server);
            server.luge(&["record", "--for", "100ms"]).args(options).succeeds();
            check(&server.report());
        }
        9 => {
            let command = [pick(&["record", "snapshot"]), "-o", "/dev/null"];
            let mut client = server.luge(&command).stderr(Stdio::null()).spawn().unwrap();
            std::thread::sleep(Duration::from_micros(fastrand::u64(..50_000)));
            client.kill().and_then(|()| client.wait()).unwrap();
            std::thread::sleep(Duration::from_millis(20));
            stop(server);
        }
        10 => {
            stop(server);
            let triggers = ["--trigger", "shop::handle>100us", "--cooldown", "30ms", "--keep", "2"];
            server.luge(&["start", "--snapshot-dir", "slow"]).args(triggers).succeeds();
        }
        _ => {
            let mut load = load.lock().unwrap();
            stop(server);
            server.luge(&["start", "--budget", "100"]).succeeds();
            load.run(320);
            let report = server.snapshot().unwrap();
            assert_eq!(ONCE_EACH.map(|name| report.number(name, "calls")), [320; 4]);
            assert_eq!(report.number("shop::catalog::score", "calls"), 320 * 128);
        }
    }
    std::thread::sleep(Duration::from_millis(fastrand::u64(..120)));
}

pub fn run() {
    fastrand::seed(1);
    let (server, mut steps) = (Server::start(&WITH_LUGE, Placement::Shared), 0);
    let (at_rest, requests) = Load::on(&server).during(|load| {
        let minute = |_| {
            let began = Instant::now();
            while began.elapsed() < Duration::from_secs(60) {
                step(&server, load);
                steps += 1;
            }
            stop(&server);
            std::thread::sleep(Duration::from_millis(500));
            (server.status("VmRSS:"), server.status("Threads:"))
        };
        ((0..MINUTES).map(minute).collect::<Vec<_>>(), load.lock().unwrap().requests)
    });
    assert!(at_rest.iter().all(|it| it.1 == at_rest[0].1), "threads are left: {at_rest:?}");
    let kilobytes: Vec<_> = at_rest.iter().map(|it| it.0).collect();
    eprintln!("resident at the end of each minute, in KiB: {kilobytes:?}");
    table::row(
        "Ten minutes of random commands",
        &format!(
            "{steps} steps and {requests} requests, none wrong; {} KiB resident",
            kilobytes[MINUTES - 1]
        ),
        kilobytes[MINUTES - 1] - kilobytes[0],
        "KiB more than after the first",
        Target::None,
    );
}
