//! Where the time goes. The workloads run for a fixed processor time, so other work on the machine does not matter.

use luge_tests::{Program, Run, tool};

use crate::{MS, program, rows_by_stack, view};

#[test]
fn samples_share_the_time_of_counted_calls() {
    let program = program();
    let (_, report) = program.record(&[], &["shares"]);
    let [light, heavy] = ["profiled::light", "profiled::heavy"].map(|name| {
        assert!(report.number(name, "counted_calls") > report.number(name, "calls") / 2);
        assert!(report.number(name, "self_error_ns") > 0);
        report.number(name, "self_cpu_ns")
    });
    assert!((2 * light..10 * light).contains(&heavy), "{light} and {heavy}");
    assert!((500 * MS..900 * MS).contains(&(light + heavy)), "{light} and {heavy}");
}

#[test]
fn counted_calls_keep_their_time_where_samples_miss_them() {
    let program = program();
    // On one processor, the sampler may not run before a burst is over.
    let (recording, mut pinned) = (program.recording(&[], &["bursts"]), tool("taskset"));
    pinned.args(["--cpu-list", &allowed_processor()]).arg(recording.get_program());
    pinned.args(recording.get_args()).current_dir(program.folder()).succeeds();
    let report = program.report("trace.luge");
    assert!(report.number("profiled::heavy", "counted_calls") > 50_000);
    let [caller, callee] =
        ["profiled::burst", "profiled::heavy"].map(|it| report.number(it, "self_cpu_ns"));
    assert!(callee > 2 * caller, "{callee} in the callee and {caller} in the caller");
}

#[test]
fn a_thread_that_is_too_brief_for_samples_keeps_the_time_of_a_rare_long_call() {
    let (_, report) = program().record(&[], &["brief"]);
    let [caller, callee] =
        ["profiled::job", "profiled::varies"].map(|it| report.number(it, "self_cpu_ns"));
    assert!(callee > 2 * caller, "{callee} in the callee and {caller} in the caller");
}

fn allowed_processor() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let list = status.split("Cpus_allowed_list:").nth(1).unwrap().trim_start();
    list.chars().take_while(char::is_ascii_digit).collect()
}

#[test]
fn the_cost_of_tracing_is_taken_out_of_sums_and_not_of_single_calls() {
    let program = program();
    let (_, report) = program.record(&["--timing", "all"], &["hot"]);
    let [total, overhead, longest] =
        ["total_ns", "overhead_ns", "max_ns"].map(|field| report.number("profiled::often", field));
    // Two reads of the clock take at least 10 ns.
    assert!(overhead > 3_000_000 * 10, "{overhead}");
    assert!(total + overhead <= longest + longest / 100, "{total} + {overhead} of {longest}");
    for view in [&["report"][..], &["tree"], &["flame", "-o", "-"]] {
        let shown = program.luge(view).arg("trace.luge").succeeds().stdout;
        assert_eq!(shown.matches("own cost").count(), 1, "{view:?}");
    }
}

#[test]
fn a_graph_leaves_out_waiting_and_says_how_much() {
    let program = program();
    let (_, report) = program.record(&[], &["waits"]);
    let times = |name| ["total_ns", "cpu_ns"].map(|field| report.number(name, field));
    let ([slept, sleeping_cpu], [_, spun]) = (times("profiled::sleeps"), times("profiled::spins"));
    assert!(slept >= 399 * MS && sleeping_cpu < 20 * MS, "{slept} and {sleeping_cpu}");
    assert!((80 * MS..150 * MS).contains(&spun), "{spun}");

    let width_of_sleep = |options: &[&str]| {
        let mut export = program.luge(&["export", "--to", "folded", "trace.luge"]);
        let folded = export.args(options).succeeds().stdout;
        let line = folded.lines().find_map(|line| line.split_once("::sleeps "));
        line.map_or(0, |(_, ns)| ns.parse::<u64>().unwrap())
    };
    assert!(width_of_sleep(&[]) < 20 * MS && width_of_sleep(&["--clock", "wall"]) >= 399 * MS);
    let drawn = program.luge(&["flame", "-o", "-", "trace.luge"]).succeeds().stdout;
    assert!(drawn.contains("--clock wall"), "the graph must say how to see the waiting");
    let tree = view(&program, &["tree", "--clock", "cpu"]);
    assert!(tree["off_cpu_ns"].as_u64() >= Some(380 * MS), "{tree}");
    let by_cpu = view(&program, &["report", "--clock", "cpu"]);
    assert_eq!(by_cpu["functions"][0]["name"], "profiled::spins");
    let slowest = view(&program, &["tree", "--slowest", "1", "*::sleeps"]);
    assert!(slowest["slowest"][0]["calls"][0]["cpu_ns"].as_u64().unwrap() < 20 * MS, "{slowest}");
}

#[test]
fn waits_inside_luge_take_nothing_from_the_programs_processor_time() {
    let program = Program::new("preempted").release().build();
    program.recording(&[], &[]).succeeds();
    let report = program.report("trace.luge");
    let [cpu, overhead] = ["cpu_ns", "overhead_ns"].map(|it| report.number("preempted::spins", it));
    assert!((9 * MS..20 * MS).contains(&cpu), "{cpu}, without {overhead}");
}

#[test]
fn a_call_that_never_returns_has_its_time_and_its_counted_callees() {
    let program = program();
    for (ending, status) in [("exit", 0), ("kill", 137)] {
        assert_eq!(program.recording(&[], &[ending]).run().status, Some(status));
        let report = program.report("trace.luge");
        assert_eq!(report.0["functions"][0]["name"], "profiled::spins", "{ending}");
        assert!(report.number("profiled::spins", "self_cpu_ns") >= 180 * MS, "{ending}");
        let calls = ["calls", "unfinished"].map(|it| report.number("profiled::may_end", it));
        assert_eq!(calls, [999_999, 1], "{ending}");
        let tree = view(&program, &["tree"]);
        assert_eq!(rows_by_stack(&tree, 1)["may_end"]["calls"], 1_000_000, "{ending}");
    }
}
