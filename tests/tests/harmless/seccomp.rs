//! Filters that kill for the system calls which few programs make.

use luge_tests::{Built, Run, Running};

use crate::sandboxed;

fn assert_no_core(program: &Built) {
    let names = std::fs::read_dir(program.folder()).unwrap().map(|it| it.unwrap().file_name());
    let cores: Vec<_> = names.filter(|it| it.to_string_lossy().starts_with("core")).collect();
    assert!(cores.is_empty(), "{cores:?}");
}

#[test]
fn a_filter_that_is_there_from_the_start_costs_only_the_switches() {
    let program = sandboxed();
    for options in ["output=trace.luge switches", "mode=flight output=trace.luge switches"] {
        let mut shell = luge_tests::tool("sh");
        let script = "ulimit -c $(ulimit -H -c); exec ./program killing-from-the-start \"$0\"";
        shell.current_dir(program.folder()).args(["-c", script, options]);
        shell.ends_saying(0, &["seccomp filter would kill it"]);
        program.report("trace.luge").assert_calls(&[("sandboxed::leaf", 10)]);
        assert_no_core(&program);
    }
}

#[test]
fn a_filter_may_allow_one_advice_and_kill_for_another() {
    let program = sandboxed();
    for limit in ["unlimited", "0"] {
        let script = format!("ulimit -c {limit}; exec ./program only-glibcs-advice");
        luge_tests::tool("sh").current_dir(program.folder()).args(["-c", &script]).succeeds();
        assert_no_core(&program);
    }
}

#[test]
fn a_filter_that_comes_during_a_recording_is_noticed() {
    let program = sandboxed();
    program.record(&["--switches"], &["killing-later"]).1.assert_calls(&[("sandboxed::leaf", 10)]);
}

#[test]
fn a_service_is_traced_and_queried_without_the_calls_that_would_kill_it() {
    let calls =
        [libc::SYS_perf_event_open, libc::SYS_memfd_create, libc::SYS_munlock, libc::SYS_madvise];
    let program = sandboxed();
    let mut service =
        Running::ready(program.command(&["listen"]).args(calls.map(|it| it.to_string())));
    let pid = service.pid();
    program.luge(&["start", "-p", &pid, "--switches"]).ends_saying(0, &["seccomp filter"]);
    service.say("work");
    program.luge(&["snapshot", "-p", &pid, "-o", "trace.luge"]).succeeds();
    program.report("trace.luge").assert_calls(&[("sandboxed::leaf", 10)]);
    program.luge(&["stop", "-p", &pid]).succeeds();
    program.luge(&["query", "-p", &pid, "--for", "50ms", "entry:* { @ = count(); }"]).succeeds();
    service.say("work");
}

#[test]
fn a_service_whose_filter_kills_for_the_barrier_is_refused_and_lives() {
    let program = sandboxed();
    let mut service =
        Running::ready(&mut program.command(&["listen", &libc::SYS_membarrier.to_string()]));
    program.luge(&["start", "-p", &service.pid()]).ends_saying(1, &["seccomp filter kills for it"]);
    service.say("work");
}

#[test]
fn without_sync_core_a_recording_starts_on_one_thread_and_stops_on_any_number() {
    let program = sandboxed();
    program
        .command(&["no-sync-core"])
        .ends_saying(0, &["gVisor", "before the program's first thread"]);
    program.report("trace.luge").assert_calls(&[("sandboxed::leaf", 10)]);
}
