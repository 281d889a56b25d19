//! Each way of dying, and of getting the history out.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use luge_tests::{Run, signal, tool};
use serde_json::Value;

use crate::{DYING, Running, Site, each};

fn limit(command: &mut Command, resource: libc::__rlimit_resource_t, bytes: u64) -> &mut Command {
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
    // SAFETY: one system call, with a pointer to a local.
    #[allow(unsafe_code)]
    unsafe {
        command.pre_exec(move || Ok(_ = libc::setrlimit(resource, &limit)))
    }
}

fn die(site: &Site, options: &str, arguments: &[&str]) -> (ExitStatus, String) {
    let output = limit(&mut site.command(&DYING, options, arguments), libc::RLIMIT_CORE, 0)
        .output()
        .unwrap();
    let without_ids = String::from_utf8_lossy(&output.stderr).replace(char::is_numeric, "");
    (output.status, without_ids)
}

/// Checks the last message and the open calls. Returns the stack of the thread that died.
#[track_caller]
fn assert_history(site: &Site, file: &str, how: &str) -> Value {
    let texts = site.texts(&[file]);
    assert_eq!(texts[..2], ["started by a thread that has ended", "waiting"], "{how}");
    assert_eq!(texts[texts.len() - 2..], ["step 19999 of many".into(), format!("dying of {how}")]);
    let stacks = site.json(&["stacks", file]);
    assert_eq!(stacks["damaged_blocks"], 0, "{how}");
    let threads = stacks["threads"].as_array().unwrap();
    let waiter = threads.iter().find(|it| it["thread"] == "waiter").expect(how);
    assert_eq!(each(&waiter["calls"], "name"), ["dying::wait"], "{how}");
    let dead = threads.iter().find(|it| it["calls"][0]["name"] == "dying::serve");
    let dead = dead.unwrap_or_else(|| panic!("{how}: {:.2000}", stacks.to_string()));
    assert_eq!(
        (&dead["calls"][0]["args"]["key"], &dead["calls"][1]["name"]),
        (&7.into(), &"dying::die".into())
    );
    assert_eq!(dead["calls"].as_array().unwrap().len() > 2, how == "overflow");
    dead.clone()
}

#[test]
fn each_crash_is_dumped_and_ends_as_it_would_have() {
    for (how, incident) in [
        ("segv", "SIGSEGV at address 0x8"),
        ("bus", "SIGBUS"),
        ("ill", "SIGILL"),
        ("fpe", "SIGFPE"),
        ("abort", "SIGABRT"),
        ("overflow", "SIGSEGV"),
        ("panic", "the planted one"),
    ] {
        for arguments in [&[how][..], &[how, "on a thread"]] {
            let site = Site::new();
            let untraced = die(&site, "", arguments);
            assert!(!untraced.0.success());
            assert_eq!(die(&site, "crash_dump=crash.luge budget=100", arguments), untraced);
            assert_eq!(site.files(""), ["crash.luge"], "{arguments:?}");
            let dead = assert_history(&site, "crash.luge", how);
            assert!(dead["incident"].as_str().unwrap().contains(incident), "{}", dead["incident"]);
        }
    }
}

#[test]
fn the_handler_before_ours_still_runs() {
    let site = Site::new();
    assert_eq!(die(&site, "", &["chained"]).0.code(), Some(42));
    assert_history(&site, "crash.luge", "chained");
}

#[test]
fn a_crash_after_a_fault_that_was_survived_is_dumped_too() {
    let site = Site::new();
    assert_eq!(die(&site, "", &["after a jump"]).0.signal(), Some(libc::SIGABRT));
    assert_eq!(assert_history(&site, "crash.luge", "after a jump")["incident"], "SIGABRT");
}

#[test]
fn threads_that_fault_together_leave_one_whole_dump() {
    let site = Site::new();
    assert_eq!(
        die(&site, "crash_dump=crash.luge min_duration=0", &["together"]).0.signal(),
        Some(libc::SIGSEGV)
    );
    assert_eq!(site.files(""), ["crash.luge"]);
    assert_eq!(site.json(&["report", "crash.luge"])["complete"], true);
    assert_history(&site, "crash.luge", "together");
}

#[test]
fn a_dump_has_the_recent_panic_of_a_thread_that_has_not_ended() {
    for (how, is_told) in
        [("told, panics", true), ("told, panics later", false), ("told, aborts", false)]
    {
        let site = Site::new();
        let mut command = site.command(&DYING, "crash_dump=crash.luge budget=100", &[how]);
        // Printing a backtrace can take a second.
        command.env("RUST_BACKTRACE", "0");
        assert!(!limit(&mut command, libc::RLIMIT_CORE, 0).output().unwrap().status.success());
        let stacks = site.json(&["stacks", "crash.luge"]).to_string();
        let found = ["the planted one", "dying::die"].map(|it| stacks.contains(it));
        assert_eq!(found, [is_told; 2], "{stacks}");
    }
}

#[test]
fn the_calls_that_note_a_panic_are_not_the_programs() {
    let counts = ["", "crash_dump=crash.luge"].map(|dump| {
        let site = Site::new();
        let options = format!("output=trace only=*::die import=clock_gettime {dump}");
        assert!(die(&site, &options, &["caught"]).0.success());
        let report = luge_tests::report(&site.path().join("trace"));
        let calls = report.calls();
        [calls.get("clock_gettime").copied(), calls.get("dying::die").copied()]
    });
    assert_eq!(counts, [[None, Some(1)]; 2]);
}

#[test]
fn a_program_that_survives_leaves_no_dump() {
    for how in ["nothing", "caught"] {
        let site = Site::new();
        assert!(die(&site, "crash_dump=crash.luge", &[how]).0.success());
        assert_eq!(site.files(""), [""; 0]);
    }
}

#[test]
fn a_dump_can_be_asked_for_in_code_or_by_a_signal() {
    let site = Site::new();
    assert!(die(&site, "mode=flight", &["dump"]).0.success());
    assert_history(&site, "asked.luge", "dump");
    assert!(die(&site, "dump_signal=USR2 snapshot_dir=snapshots", &["signal"]).0.success());
    assert_history(&site, &format!("snapshots/{}", site.files("snapshots")[0]), "signal");
}

#[test]
fn a_ring_file_outlives_sigkill() {
    let site = Site::new();
    assert_eq!(die(&site, "ring_file=app.ring", &["kill"]).0.signal(), Some(libc::SIGKILL));
    assert_eq!(site.json(&["recover", "app.ring", "-o", "out.luge"])["threads"], 2);
    assert_history(&site, "out.luge", "kill");
    assert_history(&site, "app.ring", "kill");
    site.luge(&["recover", "out.luge"]).ends_saying(1, &["a trace already"]);
    site.luge(&["recover", "app.ring", "-o", "app.ring"]).ends_saying(1, &["choose another"]);
}

#[test]
#[ignore = "needs a user namespace"]
fn a_ring_file_is_made_on_a_file_system_that_has_no_fallocate() {
    let site = Site::new();
    let script = "mkdir ram; mount -t ramfs none ram
                  LUGE_OPTIONS='ring_file=ram/ring buffer=64KB' \"$0\" kill; cp ram/ring .";
    let mut unshare = tool("unshare");
    unshare.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(&DYING.path);
    unshare.current_dir(site.path()).succeeds();
    assert_history(&site, "ring", "kill");
}

#[test]
fn evidence_is_never_overwritten_and_is_bounded() {
    for (key, how) in [("ring_file", "kill"), ("crash_dump", "abort")] {
        let (site, options) = (Site::new(), format!("{key}=left keep=2 buffer=256KiB"));
        let pids = [(); 5].map(|()| {
            die(&site, &options, &[how]);
            site.json(&["log", "left", "--level", "error"])["messages"][0]["pid"].clone()
        });
        assert_eq!(site.files(""), ["left", "left.3", "left.4"]);
        assert_eq!(site.json(&["log", "left.3"])["messages"][0]["pid"], pids[2]);
    }
}

#[test]
fn a_ring_file_takes_nothing_of_a_child_s_and_leaves_no_mappings() {
    let site = Site::new();
    let added: usize =
        site.command(&crate::MESSAGES, "", &["filed"]).succeeds().stdout.trim().parse().unwrap();
    assert!(added < 20, "{added}");
    luge_tests::report(&site.path().join("filed.luge")).assert_calls(&[("messages::inner", 2)]);
}

#[test]
fn a_second_instance_takes_another_name() {
    let site = Site::new();
    let first = Running::ready(&mut site.command(&DYING, "ring_file=ring", &["input"]));
    die(&site, "ring_file=ring", &["kill"]);
    drop(first);
    assert_history(&site, "ring", "input");
    assert_history(&site, "ring.1", "kill");
}

#[test]
fn a_ring_file_that_does_not_fit_is_an_error_at_the_start() {
    let site = Site::new();
    let mut command = site.command(&DYING, "ring_file=ring", &["nothing"]);
    limit(&mut command, libc::RLIMIT_FSIZE, 1 << 20).ends_saying(0, &["ring", "File too large"]);
    assert_eq!(site.files(""), [""; 0]);
}

#[test]
fn a_live_process_is_given_a_ring_file_with_its_earlier_messages() {
    let site = Site::new();
    let service = Running::ready(&mut site.command(&DYING, "listen", &["input"]));
    site.luge(&["start", "-p", &service.pid(), "--ring-file", "a/ring", "--crash-dump", "b/crash"])
        .succeeds();
    signal("ABRT", &service.pid());
    let mut service = service;
    let _input = service.0.stdin.take();
    assert_eq!(service.0.wait().unwrap().signal(), Some(libc::SIGABRT));
    for file in ["a/ring", "b/crash"] {
        assert_eq!(site.texts(&[file, "--level", "error"]), ["dying of input"]);
    }
}

#[test]
#[ignore = "needs core dumps in the working directory"]
fn the_kernel_s_core_dump_holds_it_all() {
    for options in ["mode=flight", "crash_dump=dumps/crash"] {
        let site = Site::new();
        let status =
            limit(&mut site.command(&DYING, options, &["segv"]), libc::RLIMIT_CORE, u64::MAX)
                .status();
        assert!(status.unwrap().core_dumped());
        let core = site
            .files("")
            .into_iter()
            .find(|it| it.starts_with("core"))
            .expect("see `core_pattern`");
        site.luge(&["recover", &core]).succeeds();
        assert_eq!(assert_history(&site, "trace.luge", "segv")["incident"], "SIGSEGV");
    }
}

#[test]
#[ignore = "needs gdb"]
fn gdb_gets_it_by_a_core_or_by_one_call() {
    let site = Site::new();
    let mut gdb = tool("gdb");
    gdb.args([
        "-batch",
        "-ex",
        "set environment LUGE_OPTIONS=mode=flight",
        "-ex",
        "set startup-with-shell off",
    ]);
    gdb.args([
        "-ex",
        "run",
        "-ex",
        "gcore taken",
        "-ex",
        "set language c",
        "-ex",
        "call (int)luge_dump()",
        "--args",
    ]);
    let ran = gdb.arg(&DYING.path).arg("segv").current_dir(site.path()).run();
    assert_history(&site, "taken", "segv");
    let dump = site.files("").into_iter().find(|it| it.ends_with(".luge"));
    assert_history(&site, &dump.unwrap_or_else(|| panic!("{ran}")), "segv");
}

/// Each was left by `LUGE_OPTIONS="ring_file=ring buffer=64KB" dying kill`, and packed by `gzip`.
#[test]
fn a_ring_file_of_each_version_opens() {
    for fixture in ["version-1.ring.gz", "version-2.ring.gz", "version-2-aarch64.ring.gz"] {
        assert_ring_file_opens(fixture);
    }
}

fn assert_ring_file_opens(fixture: &str) {
    let (site, packed) = (Site::new(), luge_tests::root().join("tests/fixtures").join(fixture));
    tool("sh")
        .args(["-c", "gzip -dc \"$0\" >ring"])
        .arg(packed)
        .current_dir(site.path())
        .succeeds();
    assert_history(&site, "ring", "kill");
    let log = site.json(&["log", "ring"]);
    assert_eq!(
        log["messages"].as_array().unwrap().len() as u64 + log["lost_messages"].as_u64().unwrap(),
        20_003
    );
}
