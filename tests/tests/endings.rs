//! Under `luge record` the trace is whole however the program ends, and the program has no thread and no
//! descriptor of luge's.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use luge_tests::{Built, Program, Run, Running, children_of, signal, tool};
use serde_json::Value;

/// A copy of the program for one test, which writes files beside it.
fn program() -> Built {
    static PROGRAM: LazyLock<Built> =
        LazyLock::new(|| Program::new("endings").release().kept().build());
    Built::by_script("program", &format!("cp '{}' program", PROGRAM.path.display()))
}

fn json(program: &Built, arguments: &[&str]) -> Value {
    program.luge(arguments).args(["trace.luge", "--json"]).succeeds().json()
}

/// The nanoseconds that the flame graph gives to `function` itself.
fn nanoseconds_in(program: &Built, function: &str) -> u64 {
    let folded = program.luge(&["export", "trace.luge", "--to", "folded", "-o", "-"]).succeeds();
    let stacks = folded.stdout.lines().filter_map(|line| line.rsplit_once(' '));
    let of_function = stacks.filter(|(stack, _)| stack.contains(function));
    of_function.map(|(_, nanoseconds)| nanoseconds.parse::<u64>().unwrap()).sum()
}

/// Checks the trace of a process that called `work` so many `times`, and then ended inside `last`.
#[track_caller]
fn assert_whole(program: &Built, times: u64, how: &str) {
    let report = program.report("trace.luge");
    report.assert_whole();
    let calls = report.calls();
    assert_eq!(
        (calls["endings::short"], calls["endings::job"]),
        (1000 * times, 100 * times),
        "{how}"
    );
    for open_call in ["endings::last", "endings::wait"] {
        let nanoseconds = nanoseconds_in(program, open_call);
        assert!(nanoseconds >= 500_000_000, "{how}: {nanoseconds} ns in {open_call}");
    }
    let messages = &json(program, &["log"])["messages"];
    assert_eq!(messages[0]["text"], format!("ending by {how}"));
}

const ENDINGS: [&str; 6] = ["return", "abort", "segv", "kill", "_exit", "exec"];

fn assert_whole_after_each_ending(place: &str, times: u64) {
    for how in ENDINGS {
        let program = program();
        let untraced = program.command(&[place, how]).run().status;
        let ran = program.recording(&[], &[place, how]).run();
        assert_eq!(ran.status == Some(0), untraced == Some(0), "{how}: {ran}");
        assert_whole(&program, times, how);
    }
}

#[test]
fn the_launched_process_loses_nothing() {
    assert_whole_after_each_ending("itself", 2);
}

#[test]
fn a_forked_child_loses_nothing() {
    assert_whole_after_each_ending("child", 2);
}

#[test]
fn a_grandchild_loses_nothing() {
    assert_whole_after_each_ending("grandchild", 2);
}

#[test]
fn a_program_that_closes_all_descriptors_loses_nothing() {
    assert_whole_after_each_ending("closing", 2);
}

#[test]
fn the_calls_before_and_after_exec_are_all_there() {
    assert_whole_after_each_ending("again", 3);
}

#[test]
fn a_signal_loses_nothing_whoever_it_is_sent_to() {
    for (name, number) in [("INT", 2), ("TERM", 15), ("HUP", 1), ("KILL", 9)] {
        // A terminal sends Ctrl-C to the whole process group.
        for is_for_group in [false, true] {
            let program = program();
            let mut command = program.recording(&[], &["itself", "signal"]);
            // Tests that run in the background may have inherited the signal as ignored.
            #[allow(unsafe_code)]
            // SAFETY: `signal` may be called between `fork` and `exec`.
            unsafe {
                command.pre_exec(move || Ok(_ = libc::signal(number, libc::SIG_DFL)));
            }
            let mut luge = Running::start(command.process_group(0));
            let pid = luge.line();
            signal(
                name,
                &if is_for_group { format!("-{}", luge.pid()) } else { pid.trim().into() },
            );
            let status = luge.0.wait().unwrap();
            if is_for_group && name == "KILL" {
                wait_until_complete(&program);
            } else {
                assert_eq!(status.code(), Some(128 + number), "{name}");
            }
            assert_whole(&program, 2, "signal");
        }
    }
}

fn wait_until_complete(program: &Built) {
    let start = Instant::now();
    let is_complete = || {
        let ran = program.luge(&["report", "trace.luge", "--json"]).run();
        ran.status == Some(0)
            && ran.json()["complete"] == true
            && ran.stdout.contains("endings::job")
    };
    while !is_complete() {
        assert!(start.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn a_daemon_is_traced_after_the_command_has_ended() {
    for how in ["return", "kill"] {
        let program = program();
        let errors = std::fs::File::create(program.file("errors")).unwrap();
        let mut luge = Running::ready(program.recording(&[], &["daemon", how]).stderr(errors));
        let mut input = luge.0.stdin.take().unwrap();
        assert!(luge.0.wait().unwrap().success());
        let said = std::fs::read_to_string(program.file("errors")).unwrap();
        assert!(said.contains("still running"), "{said}");
        writeln!(input).unwrap();
        luge.rest();
        wait_until_complete(&program);
        assert_whole(&program, 2, how);
    }
}

#[test]
fn hundreds_of_short_lived_workers_are_counted_exactly() {
    let (_, report) = program().record(&[], &["workers"]);
    report.assert_calls(&[("endings::short", 200_000), ("endings::job", 20_000)]);
}

#[test]
fn children_are_traced_to_a_pipe_that_may_not_be_waited_for() {
    let program = program();
    let trace = program.recording(&["--on-full", "drop", "-o", "-"], &["child"]).output().unwrap();
    std::fs::write(program.file("trace.luge"), trace.stdout).unwrap();
    assert_whole(&program, 2, "return");
}

#[test]
fn sigterm_for_every_process_loses_nothing() {
    let program = program();
    let mut luge = Running::ready(&mut program.recording(&[], &["itself", "signal"]));
    children_of(&luge.pid()).iter().for_each(|child| signal("TERM", child));
    assert_eq!(luge.0.wait().unwrap().code(), Some(143));
    assert_whole(&program, 2, "signal");
}

#[test]
#[ignore = "needs core dumps in the working directory"]
fn a_core_dump_has_the_messages_and_the_open_calls() {
    let program = program();
    let record = program.recording(&[], &["itself", "abort"]);
    let mut shell = tool("bash");
    shell.args(["-c", r#"ulimit -c unlimited; "$@"; mv core* dumped"#, "bash"]);
    shell
        .arg(record.get_program())
        .args(record.get_args())
        .current_dir(program.folder())
        .succeeds();
    assert_eq!(program.report("trace.luge").number("endings::last", "unfinished"), 1);
    std::fs::remove_file(program.file("trace.luge")).unwrap();
    program.luge(&["recover", "dumped", "-o", "trace.luge"]).succeeds();
    assert_eq!(json(&program, &["log"])["messages"][0]["text"], "ending by abort");
    let stacks = json(&program, &["stacks"]);
    assert_eq!(stacks["damaged_blocks"], 0);
    assert!(["endings::last", "endings::wait"].iter().all(|it| stacks.to_string().contains(it)));
}

#[test]
fn the_process_outlives_its_first_thread() {
    for place in ["first thread leaves", "first thread leaves in a namespace"] {
        let (_, report) = program().record(&[], &[place]);
        report.assert_calls(&[("endings::short", 2000), ("endings::job", 200)]);
    }
}

#[test]
fn a_child_of_vfork_records_for_its_parent() {
    let program = program();
    assert_eq!(program.recording(&[], &["vfork"]).run().status, Some(137));
    program.report("trace.luge").assert_calls(&[("endings::short", 3000), ("endings::job", 300)]);
}

#[test]
fn a_child_that_runs_no_fork_handler_writes_nothing_of_its_parent_s() {
    let program = program();
    let (_, report) = program.record(&[], &["raw fork"]);
    report.assert_calls(&[("endings::short", 1000), ("endings::job", 100)]);
    let log = json(&program, &["log"]);
    let texts = Vec::from_iter(log["messages"].as_array().unwrap().iter().map(|it| &it["text"]));
    assert_eq!(texts, [vec!["before"], vec!["in parent"; 100]].concat());
}

#[test]
fn a_child_under_a_limit_on_memory_is_traced_or_else_reported_missing() {
    let (_, report) = program().record(&[], &["limit", "roomy"]);
    report.assert_calls(&[("endings::short", 3000), ("endings::job", 300)]);
    for limit in ["data", "exceeded"] {
        let program = program();
        let (_, report) = program.record(&[], &["limit", limit]);
        assert_eq!(report.number("endings::short", "calls"), 2000, "{limit}");
        assert!(report.0["warnings"].to_string().contains("forked children"), "{limit}");
        assert_eq!(json(&program, &["log"])["messages"].as_array().unwrap().len(), 1, "{limit}");
    }
}

#[test]
fn a_thread_maps_only_what_it_uses_and_shares_that_as_it_grows() {
    let program = program();
    let (ran, _) = program.record(&[], &["address space"]);
    // On AArch64, each part of a thread's state is a multiple of 64 KiB.
    let most_bytes = if cfg!(target_arch = "aarch64") { 3 << 19 } else { 1 << 20 };
    assert!(ran.stdout.trim().parse::<u64>().unwrap() < most_bytes, "{ran}");
    assert_eq!(program.recording(&[], &["deep"]).run().status, Some(137));
    assert_eq!(program.report("trace.luge").number("endings::recurse", "unfinished"), 5001);
}

#[test]
fn the_program_gets_no_thread_and_no_descriptor() {
    let program = program();
    let untraced = program.command(&["alone"]).succeeds().stdout;
    let (ran, report) = program.record(&[], &["alone"]);
    assert!(untraced.starts_with("1 threads") && ran.stdout == untraced, "{untraced} {ran}");
    report.assert_calls(&[("endings::short", 2000), ("endings::job", 200)]);
}

#[test]
fn a_kill_in_the_middle_of_events_tears_nothing() {
    for _ in 0..10 {
        let program = program();
        let mut command = program.recording(&["--min-duration", "0"], &["flood"]);
        let mut luge = Running::start(command.stderr(Stdio::null()));
        let pid = luge.line();
        std::thread::sleep(Duration::from_millis(20));
        signal("KILL", pid.trim());
        assert_eq!(luge.0.wait().unwrap().code(), Some(137));
        let report = program.report("trace.luge").0;
        assert_eq!((&report["damaged_blocks"], &report["complete"]), (&0.into(), &true.into()));
    }
}

#[test]
fn a_running_program_s_trace_has_its_counts_and_its_open_calls() {
    let program = program();
    let _luge = Running::ready(&mut program.recording(&[], &["itself", "signal"]));
    let start = Instant::now();
    while program.report("trace.luge").calls().get("endings::short") != Some(&2000)
        || nanoseconds_in(&program, "endings::last") < 600_000_000
    {
        assert!(start.elapsed() < Duration::from_secs(60));
    }
    assert_eq!(program.report("trace.luge").0["complete"], false);
}

#[test]
fn the_program_runs_on_if_the_drain_is_killed() {
    let program = program();
    let errors = std::fs::File::create(program.file("errors")).unwrap();
    let options = ["--min-duration", "0", "--on-full", "wait"];
    let mut luge = Running::start(program.recording(&options, &["after a pause"]).stderr(errors));
    let pid = luge.line();
    signal("KILL", children_of(&luge.pid()).iter().find(|&child| child != pid.trim()).unwrap());
    writeln!(luge.0.stdin.as_ref().unwrap()).unwrap();
    assert_eq!(luge.line(), "done\n");
    assert!(!luge.0.wait().unwrap().success());
    let said = std::fs::read_to_string(program.file("errors")).unwrap();
    assert!(said.contains("the trace is cut off"), "{said}");
}

#[test]
fn a_stream_that_the_program_writes_keeps_its_clock_running() {
    let program = program();
    let mut command = program.command(&["itself", "signal"]);
    let running = Running::ready(command.env("LUGE_OPTIONS", "output=trace.luge"));
    let start = Instant::now();
    while nanoseconds_in(&program, "endings::last") < 1_000_000_000 {
        assert!(start.elapsed() < Duration::from_secs(60));
    }
    drop(running);
    assert!(nanoseconds_in(&program, "endings::last") >= 1_000_000_000);
    program.luge(&["flame", "trace.luge"]).ends_saying(0, &["cut off"]);
}
