//! The traced program comes to no harm, whatever it does.

use luge_tests::{Built, Profile, Program, Report, Run};

const KEEP_ALL: [&str; 2] = ["--min-duration", "0"];

fn program() -> Built {
    Program::new("host").release().build()
}

fn in_flight(program: &Built, case: &str) -> (String, Report) {
    let options = "mode=flight budget=100 min_duration=0 output=trace.luge";
    let ran = program.command(&[case]).env("LUGE_OPTIONS", options).succeeds();
    (ran.stdout, program.report("trace.luge"))
}

#[test]
fn forked_children_are_traced_apart_and_nothing_counts_twice() {
    let program = program();
    let expected = [("host::around", 1), ("host::leaf", 21), ("host::in_child", 10_000)];
    program.record(&KEEP_ALL, &["fork"]).1.assert_calls(&expected);
}

#[test]
fn a_signal_handler_on_a_small_stack_is_counted_or_counted_as_lost() {
    let (ran, report) = program().record(&[], &["signals"]);
    let [calls, handled] = [0, 1].map(|index| ran.json()[index].as_u64().unwrap());
    let seen = report.calls().get("host::handler").copied().unwrap_or(0);
    assert_eq!(report.number("host::leaf", "calls"), calls);
    assert_eq!(2 * seen + report.0["lost_events"].as_u64().unwrap(), 2 * handled);
}

#[test]
fn exit_from_a_handler_that_interrupted_the_recorder_keeps_the_counts() {
    let program = program();
    for _ in 0..10 {
        let mut command = program.command(&["exit-in-handler"]);
        assert_eq!(command.env("LUGE_OPTIONS", "mode=flight output=t").run().status, Some(7));
        assert!(program.report("t").number("host::leaf", "calls") >= 1000);
    }
}

#[test]
fn a_traced_allocator_may_wait_for_the_writer() {
    let (_, report) =
        program().record(&["--min-duration", "0", "--buffer", "64KB"], &["allocator"]);
    report.assert_calls(&[("host::allocate", 20_000)]);
}

#[test]
fn calls_in_thread_local_destructors_are_counted() {
    let program = program();
    program.record(&[], &["destructors"]).1.assert_calls(&[("host::leaf", 100)]);
    in_flight(&program, "destructors").1.assert_calls(&[("host::leaf", 100)]);
}

#[test]
fn recursion_is_followed_100_000_deep_and_counted_as_lost_far_beyond() {
    let program = program();
    let (_, report) = program.record(&KEEP_ALL, &["deep", "99999"]);
    report.assert_calls(&[("host::descend", 100_000), ("host::leaf", 1)]);
    // The outermost call's time counts once, without luge's own cost.
    let [total, longest] = ["total_ns", "max_ns"].map(|it| report.number("host::descend", it));
    let overhead = report.0["overhead_ns"].as_u64().unwrap();
    assert!((total..total + overhead + longest / 100).contains(&longest), "{total} of {longest}");
    let mut tree = program.luge(&["tree", "trace.luge"]);
    assert!(tree.succeeds().stdout.contains("recursion is folded"));
    assert!(tree.args(["--max-duration", "1h"]).succeeds().stdout.contains("[deeper calls]"));

    let (_, report) = program.record(&[], &["deep", "139999"]);
    assert_eq!(report.calls(), [("host::descend", 131_071), ("host::leaf", 1)].into());
    assert_eq!(report.0["lost_events"], 2 * (140_000 - 131_071));
}

#[test]
fn many_threads_take_bounded_memory_and_strand_no_event() {
    let program = program();
    for (case, calls, most_kilobytes) in [("churn", 20_000, 100_000), ("idle", 2_000, 150_000)] {
        let (streamed, report) = program.record(&KEEP_ALL, &[case]);
        for (printed, report) in [(streamed.stdout, report), in_flight(&program, case)] {
            report.assert_calls(&[("host::leaf", calls)]);
            assert_eq!(report.number("host::leaf", "missing_calls"), 0);
            assert!(printed.trim().parse::<u64>().unwrap() < most_kilobytes, "{case}: {printed}");
        }
    }
}

#[test]
fn a_descriptor_that_the_program_closed_and_reused_is_left_alone() {
    let program = program();
    program.record(&KEEP_ALL, &["close-all"]).1.assert_calls(&[("host::leaf", 10_001)]);
    assert_eq!(program.file("own").metadata().unwrap().len(), 0);
    // With `--switches` the program writes the trace itself.
    let mut with_descriptor =
        program.recording(&["--switches", "--min-duration=0"], &["close-all"]);
    with_descriptor.ends_saying(125, &["closed luge's descriptor"]);
    assert_eq!(program.file("own").metadata().unwrap().len(), 0);
}

#[test]
fn a_backtrace_from_any_instruction_of_the_recorder_is_whole() {
    let program = Program::new("unwinding").release().build();
    // The program steps through itself by SIGTRAP, which the chores of a drained thread would block.
    let least_samples = if cfg!(target_arch = "x86_64") { 100_000 } else { 3000 };
    let check = |min_duration: &str| {
        let trace = format!("{min_duration}.luge");
        let options = format!("output={trace} min_duration={min_duration}");
        let ran = program.command(&[]).env("LUGE_OPTIONS", options).succeeds();
        assert_eq!(program.report(&trace).number("unwinding::with_values", "calls"), ran.json()[2]);
        assert!(ran.json()[0].as_u64().unwrap() >= least_samples && ran.json()[1] == 0, "{ran}");
    };
    std::thread::scope(|scope| {
        scope.spawn(|| check("0"));
        check("1h");
    });
}

fn check_refused(case: &str, remedy: &str) {
    let program = program();
    program.command(&[case]).ends_saying(0, &[remedy]);
    assert!(!program.file("trace.luge").exists());
}

#[test]
fn a_seccomp_filter_against_membarrier_gets_a_clear_error_and_no_change() {
    check_refused("no-membarrier", "a seccomp filter that allows it");
}

#[test]
#[ignore = "interop: needs Linux 6.3"]
fn a_ban_on_writable_code_gets_a_clear_error_and_no_change() {
    check_refused("no-writable-code", "Turn off `MemoryDenyWriteExecute`");
}

#[test]
#[ignore = "interop: needs Linux 6.3"]
fn proc_mem_goes_round_that_ban_and_a_forked_child_patches_only_itself() {
    let program = program();
    program.command(&["proc-mem"]).succeeds();
    program.report("trace.luge").assert_calls(&[("host::leaf", 5)]);
    program.report("child.luge").assert_calls(&[("host::in_child", 1)]);
}

#[test]
fn proc_mem_that_is_refused_leaves_the_usual_way_open() {
    program().command(&["undumpable"]).ends_saying(0, &["a process that is dumpable"]);
}

#[test]
fn coroutines_in_one_function_never_get_each_others_times() {
    for profile in [Profile::Debug, Profile::Release] {
        let program = Program::new("coroutines").profile(profile).flags(&["-Cpanic=abort"]).build();
        let (ran, report) = program.record(&KEEP_ALL, &[]);
        // The first ran for the longer, and ended first. The second was left when it did.
        let bounds = [0, 1].map(|index| ran.json()[index].as_u64().unwrap());
        let [calls, unfinished, ns] =
            ["calls", "unfinished", "max_ns"].map(|it| report.number("coroutines::task", it));
        assert_eq!((calls, unfinished, report.number("coroutines::leaf", "calls")), (1, 1, 5));
        assert!((bounds[0] - bounds[0] / 500..=bounds[1] + bounds[1] / 500).contains(&ns), "{ns}");
        assert!(report.0["warnings"].to_string().contains("a switch of stacks: 1."));
        assert_eq!(report.number("coroutines::large", "calls"), 300);
    }
}

#[test]
#[ignore = "interop: needs gdb"]
fn a_breakpoint_may_be_set_on_a_sled_before_patching_and_removed_after() {
    let program = program();
    let mut gdb = luge_tests::tool("gdb");
    gdb.current_dir(program.folder()).args(["-batch", "-nx", "./host"]);
    for command in [
        "starti breakpoint",
        "set language c",
        "break *traced_leaf",
        "break pause_here",
        "continue",
        "continue",
        "x/i traced_leaf",
        "delete",
        "continue",
    ] {
        gdb.args(["-ex", command]);
    }
    let shown = gdb.succeeds().stdout;
    assert!(shown.contains("jmp") && shown.contains("exited normally"), "{shown}");
    program.report("trace.luge").assert_calls(&[("host::leaf", 3)]);
}
