//! Time off the processor.

use luge_tests::{Built, Run, judge, tool};
use serde_json::Value;

use crate::{calls_of, program};

const OPTIONS: [&str; 7] =
    ["--switches", "--only", "*::request", "--only", "*::sleeps", "--only", "*::spins"];
const MS: u64 = 1_000_000;

/// A row's time running, and waiting.
fn states(row: &Value) -> (u64, u64) {
    let [all, waiting, preempted] = ["duration_ns", "waiting_ns", "preempted_ns"]
        .map(|it| row[it].as_u64().unwrap_or_else(|| panic!("{row}")));
    (all - waiting - preempted, waiting)
}

fn check_requests(program: &Built) {
    let requests = calls_of(program, "*::request");
    assert_eq!(requests.len(), 2);
    for request in requests {
        let [whole, sleeps, spins] = [0, 1, 2].map(|at| states(&request["calls"][at]));
        // The kernel counts a thread's own time by another clock, which leaves out what a host steals.
        assert!(sleeps.1 > sleeps.0 && spins.0 >= 49 * MS && spins.0 > spins.1, "{request}");
        assert!(whole.0 >= sleeps.0 + spins.0 && whole.1 >= sleeps.1 + spins.1, "{request}");
    }
}

#[test]
#[ignore = "interop: needs `perf_event_open`, and a Python with perfetto in LUGE_PYTHON"]
fn running_is_shown_apart_from_waiting() {
    let program = program();
    program.record(&OPTIONS, &["request"]).1.assert_whole();
    check_requests(&program);
    let table =
        program.luge(&["tree", "--slowest", "1", "*::request", "trace.luge"]).succeeds().stdout;
    assert!(
        ["running", "waiting", "preempted"].iter().all(|it| table
            .lines()
            .nth(1)
            .unwrap()
            .contains(it)),
        "{table}"
    );

    program.luge(&["export", "--to", "perfetto", "-o", "out", "trace.luge"]).succeeds();
    let read = judge("slices").arg(program.file("out")).succeeds().json();
    let [running_ns, waiting_ns] =
        ["running", "waiting"].map(|it| read["ns"][it].as_u64().unwrap());
    assert!(running_ns >= 98 * MS && waiting_ns >= 100 * MS, "{read}");

    let options =
        "mode=flight output=trace.luge switches only=*::request only=*::sleeps only=*::spins";
    program.command(&["request"]).env("LUGE_OPTIONS", options).succeeds();
    check_requests(&program);
}

#[test]
#[ignore = "interop: needs `perf_event_open`, and `unshare` with the right to make a time namespace"]
fn a_sleep_is_waiting_in_a_time_namespace_too() {
    let program = program();
    let options = "output=trace.luge switches only=*::request only=*::sleeps only=*::spins";
    // The last has no `/proc` to state its offset.
    for (offset, setup) in [("86400", "true"), ("-5", "true"), ("7", "mount -t tmpfs none /proc")] {
        let script = format!("{setup} && LUGE_OPTIONS='{options}' exec ./unannotated request");
        let mut unshare = tool("unshare");
        unshare.args(["--map-root-user", "--mount", "--time", "--fork", "--monotonic", offset]);
        unshare.current_dir(program.folder()).args(["sh", "-c", &script]).succeeds();
        check_requests(&program);
    }
}

#[test]
fn where_the_kernel_forbids_it_the_rest_is_recorded() {
    let program = program();
    program.command(&["forbidden"]).succeeds();
    program
        .luge(&["report", "trace.luge"])
        .ends_saying(0, &["context switches are not recorded", "seccomp"]);
    let [request] = &calls_of(&program, "*::request")[..] else { panic!() };
    assert!(
        request["calls"][0]["waiting_ns"].is_null()
            && request["duration_ns"].as_u64() > Some(150 * MS)
    );
}
