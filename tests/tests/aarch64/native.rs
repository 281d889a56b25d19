//! The short reach of a jump, guarded pages, signed return addresses, and the own-code mark.

use std::io::Write;

use luge_tests::{Built, Program, Report, Run, Running, c_library, report};

fn record_far_apart(flags: &[&str]) -> Report {
    let program = Program::new("far_apart").release().flags(flags).build();
    program.command(&[]).env("LUGE_OPTIONS", "output=trace.luge").succeeds();
    program.report("trace.luge")
}

#[test]
fn a_program_with_over_128_mib_of_code_gets_islands_of_stubs() {
    let all = ["far_apart::first", "far_apart::middle", "far_apart::last"];
    record_far_apart(&[]).assert_calls(&all.map(|name| (name, 100)));
}

#[test]
fn a_function_that_no_island_can_reach_is_named() {
    let report = record_far_apart(&["--cfg=huge"]);
    report.assert_calls(&[("far_apart::first", 100), ("far_apart::last", 100)]);
    let skipped = &report.0["skipped"][0];
    assert_eq!([&skipped["name"], &skipped["cause"]], ["far_apart::middle", "out_of_reach"]);
}

#[test]
fn the_compilers_sleds_work_with_signed_return_addresses() {
    let source = "#[inline(never)] fn dive(depth: u32) { assert!(depth > 0); dive(depth - 1); std::hint::black_box(()) }
        #[luge::instrument_sled] fn main() { (0..10).for_each(|_| _ = std::panic::catch_unwind(|| dive(4))) }";
    let program = Program::from_text("signed", source).release().with_xray();
    let program = program.flags(&["-Zbranch-protection=bti,pac-ret"]).build();
    let (_, report) = program.record(&["--only", "signed::dive", "--only", "signed::main"], &[]);
    report.assert_calls(&[("signed::dive", 50), ("signed::main", 1)]);
}

/// Such a jump leaves the own-code mark behind, and may leave the thread busy.
#[test]
fn calls_after_a_jump_out_of_the_recorder_are_counted_or_counted_as_lost() {
    let program = Built::by_script("interrupted", "cc -O2 $P/interrupted.c -o interrupted");
    let options = "output=trace.luge import=getuid import=getppid";
    program.command(&[]).env("LD_PRELOAD", c_library("so")).env("LUGE_OPTIONS", options).succeeds();
    let report = program.report("trace.luge");
    let counted = report.calls().get("getppid").copied().unwrap_or(0);
    assert!(
        counted == 10_000 || report.0["lost_events"].as_u64().unwrap() >= 20_000,
        "{}",
        report.0
    );
}

#[test]
fn a_call_from_the_top_of_a_stack_leaves_the_guard_page_alone() {
    let program = Built::by_script("stack_top", "cc -O2 $P/stack_top.c -o stack_top");
    let options = "output=trace.luge import=getppid";
    program.command(&[]).env("LD_PRELOAD", c_library("so")).env("LUGE_OPTIONS", options).succeeds();
    program.report("trace.luge").assert_calls(&[("getppid", 10)]);
}

/// The other thread makes luge swap the library's pages.
#[test]
#[ignore = "interop: needs a processor and a kernel with BTI"]
fn guarded_code_is_probed_and_stays_guarded() {
    let program = Built::by_script(
        "guarded",
        "cc -O2 -mbranch-protection=standard -shared -fPIC -nostartfiles -DLIBRARY $P/guarded.c -o libguarded.so
         cc -O2 -pthread $P/guarded.c -L. -lguarded -Wl,-rpath,$PWD -o guarded",
    );
    let mut command = program.command(&[]);
    let mut running =
        Running::start(command.env("LD_PRELOAD", c_library("so")).env("LUGE_OPTIONS", "listen"));
    let pid = running.pid();
    assert_eq!(running.line(), "42 1\n", "the library is not guarded to begin with");
    for step in [
        &["start", "--probe", "leaf", "--probe", "signs"][..],
        &["snapshot", "-o", "trace.luge"],
        &["stop"],
    ] {
        program.luge(step).args(["-p", &pid]).succeeds();
        writeln!(running.0.stdin.as_ref().unwrap()).unwrap();
        assert_eq!(running.line(), "42 1\n", "after {step:?}");
    }
    report(&program.file("trace.luge")).assert_calls(&[("leaf", 1), ("signs", 1)]);
}
