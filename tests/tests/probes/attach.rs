//! `--attach`, and probes in a live process.

use std::io::Write;
use std::os::unix::fs::FileExt;

use luge_tests::attaching::{assert_unharmed, program, stress};
use luge_tests::{Built, Run, Running, tool};

use crate::luge;

/// The bytes of each mapping of code that process `pid` has from its program's file.
fn code_of(pid: &str) -> Vec<u8> {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let line =
        maps.lines().find(|line| line.contains("r-xp") && line.ends_with("/attached")).unwrap();
    let [start, end] =
        [0, 1].map(|at| u64::from_str_radix(line.split([' ', '-']).nth(at).unwrap(), 16).unwrap());
    let mut code = vec![0; (end - start) as usize];
    std::fs::File::open(format!("/proc/{pid}/mem"))
        .unwrap()
        .read_exact_at(&mut code, start)
        .unwrap();
    code
}

#[test]
#[ignore = "interop: needs the right to `ptrace`"]
fn an_attached_process_is_recorded_queried_and_triggered_like_any_other() {
    let program = program();
    let running = Running::ready(&mut program.command(&["nap", "compute"]));
    let pid = running.pid();
    let on_it = |arguments: &[&str]| {
        let mut command = luge(program.folder(), arguments);
        command.args(["-p", &pid]);
        command
    };
    on_it(&["record", "--for", "1ms"]).ends_saying(1, &["--attach"]);
    assert!(on_it(&["list", "--attach"]).succeeds().stdout.contains("has_ended"));

    on_it(&["record", "--for", "500ms", "--budget", "100"]).succeeds();
    let report = program.report("trace.luge");
    assert!(report.number("nap", "p50_ns") > 29_000_000, "{}", report.0);
    // Two calls of `compute` may be cut at the recording's ends.
    assert!(
        report.calls()["step"].abs_diff(2000 * report.calls()["compute"]) <= 4000,
        "{}",
        report.0
    );

    // From here on, the jumps in padding are in place.
    let before = code_of(&pid);
    let query = "return:nanosleep { @n = count(); exit(); }";
    let answer = on_it(&["query", "--json", "--probe", "nanosleep", query]).succeeds().json();
    assert!(answer["aggregates"]["n"][0]["value"].as_u64() > Some(0), "{answer}");
    on_it(&["start", "--trigger", "nap>20ms", "--snapshot-dir", "slow"]).succeeds();
    assert_ne!(code_of(&pid), before);
    while program.file("slow").read_dir().unwrap().count() == 0 {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    on_it(&["stop"]).succeeds();
    assert_eq!(code_of(&pid), before);
    assert_unharmed(running);
}

#[test]
#[ignore = "interop: needs the right to `ptrace`"]
fn attaching_starting_and_stopping_harm_no_waiting_or_busy_thread_even_if_the_client_is_killed() {
    stress(&|arguments| luge(&std::env::temp_dir(), arguments), 20);
}

#[test]
#[ignore = "interop: needs root, and setpriv"]
fn another_users_process_is_reached_by_root_alone() {
    let program = program();
    tool("chmod").arg("755").arg(program.folder()).succeeds();
    let as_nobody = ["--reuid=65534", "--regid=65534", "--clear-groups"];
    let running = Running::ready(tool("setpriv").args(as_nobody).arg(&program.path).arg("nap"));
    luge(program.folder(), &["record", "--attach", "--for", "200ms", "-p", &running.pid()])
        .succeeds();
    let report = program.report("trace.luge");
    assert!(
        report.calls()["nap"] > 0 && !report.0.to_string().contains("libluge-"),
        "{}",
        report.0
    );
    assert_unharmed(running);

    let running = Running::ready(&mut program.command(&["nap"]));
    std::fs::copy(luge(program.folder(), &[]).get_program(), program.file("luge")).unwrap();
    let mut attach = tool("setpriv");
    attach.args(as_nobody).arg(program.file("luge")).args([
        "status",
        "--attach",
        "-p",
        &running.pid(),
    ]);
    attach.ends_saying(1, &["the right to `ptrace`", "sudo"]);
}

#[test]
#[ignore = "interop: needs the right to `ptrace`, gdb and musl-tools"]
fn each_refusal_names_its_cause() {
    let refuses = |running: &Running, cause| {
        luge(&std::env::temp_dir(), &["status", "--attach", "-p", &running.pid()])
            .ends_saying(1, &[cause]);
    };
    let filtered = "echo '#include <linux/filter.h>\n#include <sys/prctl.h>\n__attribute__((constructor)) void filter(void) {
        struct sock_filter allow = {6, 0, 0, 0x7fff0000}; prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        prctl(PR_SET_SECCOMP, 2, &(struct sock_fprog){1, &allow}); }' >filter.c; cc filter.c";
    for (compiler, cause) in [
        ("cc -static", "linked statically"),
        ("musl-gcc", "another C library"),
        (filtered, "seccomp"),
    ] {
        let program = Built::by_script("app", &format!("{compiler} -pthread $P/attached.c -o app"));
        let running = Running::ready(&mut program.command(&["read"]));
        refuses(&running, cause);
        assert_unharmed(running);
    }
    let program = program();
    let running = Running::ready(&mut program.command(&["read"]));
    let mut debugger =
        Running::start(tool("gdb").args(["-q", "-p", &running.pid(), "-ex", "echo attached\\n"]));
    while !debugger.line().ends_with("attached\n")
        || !std::fs::read_to_string(format!("/proc/{}/status", running.pid()))
            .unwrap()
            .contains("tracing stop")
    {}
    refuses(&running, "a debugger");
}

fn fragile() -> Built {
    Built::by_script("fragile", "cc -O2 -std=c2x -pthread $P/fragile.c -o fragile")
}

#[test]
#[ignore = "interop: needs the right to `ptrace`"]
fn attaching_loses_no_signal_cuts_no_write_short_and_leaves_no_child_a_lock() {
    let program = fragile();
    let refusals = [("write", "not reading or writing"), ("filter", "seccomp")];
    for (mode, refusal) in [("signal", ""); 3].into_iter().chain([("fork", ""); 20]).chain(refusals)
    {
        let running = Running::ready(&mut program.command(&[mode]));
        let ended = luge(program.folder(), &["status", "--attach", "-p", &running.pid()]).run();
        // The writer may happen to be found between two writes.
        assert!(ended.stderr.contains(refusal) || mode == "write", "{ended}");
        assert!(ended.status == Some(0) || !refusal.is_empty(), "{ended}");
        assert_unharmed(running);
    }
}

#[test]
#[ignore = "interop: needs the right to `ptrace`"]
fn a_worker_that_was_forked_inside_a_probed_call_can_be_attached_to() {
    let program = fragile();
    let mut running = Running::ready(&mut program.command(&["workers"]));
    luge(program.folder(), &["start", "--attach", "-p", &running.pid()]).succeeds();
    writeln!(running.0.stdin.as_ref().unwrap()).unwrap();
    luge(program.folder(), &["status", "--attach", "-p", running.line().trim()]).succeeds();
    assert_unharmed(running);
}
