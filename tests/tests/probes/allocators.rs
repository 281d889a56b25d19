//! A runtime whose thread-locals have no fixed place. The loader then calls `malloc` in a thread's first traced call.

use std::process::Command;

use luge_tests::{Built, Report, Run, Running, c_library};

use crate::luge;

/// Runs `program`, whose loader has that many spare bytes for the runtime's thread-locals.
fn with_room(program: &Built, bytes: u32, options: &str) -> Command {
    let mut command = program.command(&[]);
    let tunable = format!("glibc.rtld.optional_static_tls={bytes}");
    command.arg(c_library("so")).env("GLIBC_TUNABLES", tunable).env("LUGE_OPTIONS", options);
    command
}

fn assert_skipped(report: &Report, name: &str) {
    let skipped = &report.0["skipped"][0];
    assert_eq!([&skipped["name"], &skipped["cause"]], [name, "in_allocator"], "{}", report.0);
}

#[test]
fn the_programs_own_allocator_is_not_reentered_through_an_import() {
    let script = "cc -O2 -pthread -rdynamic $P/own_allocator.c -o own_allocator";
    let program = Built::by_script("own_allocator", script);
    let options = "output=trace.luge import=getuid";
    with_room(&program, 0, options).arg("allocate").succeeds();
    assert_skipped(&program.report("trace.luge"), "getuid");

    // This is the remedy that the warning gives.
    with_room(&program, 16384, options).arg("allocate").succeeds();
    assert!(program.report("trace.luge").number("getuid", "calls") > 0);
}

#[test]
fn the_c_librarys_allocator_is_not_reentered_through_a_probe() {
    let script = "cc -O2 -pthread -fno-pie -no-pie $P/growing.c -o growing";
    let program = Built::by_script("growing", script);
    let mut running = Running::ready(&mut with_room(&program, 0, "listen"));
    let pid = running.pid();
    let start = |probe: &str, import: &str| {
        luge(program.folder(), &["start", "-p", &pid, "--probe", probe, "--import", import])
            .succeeds()
    };
    // A skipped probe does not stand in the way of the same function as an import.
    start("getppid() -> i32", "alarm");
    luge(program.folder(), &["stop", "-p", &pid]).succeeds();
    assert!(
        start("mmap", "getppid() -> i32").stderr.contains("imports miss the calls from inside")
    );
    running.say("");
    luge(program.folder(), &["snapshot", "-p", &pid]).succeeds();
    let report = program.report("trace.luge");
    assert_skipped(&report, "mmap");
    report.assert_calls(&[("getppid", 1)]);
}

/// On AArch64 the own-code mark is one of those thread-locals.
#[test]
#[ignore = "interop: needs clang-19"]
fn the_loaders_malloc_may_have_sleds_and_hides_no_later_call() {
    let program = Built::by_script(
        "own_allocator",
        "clang-19 -O2 -fxray-instrument -fxray-instruction-threshold=1 -c $P/own_allocator.c
         cc -pthread -rdynamic own_allocator.o -o own_allocator",
    );
    for how in ["plainly", "jump"] {
        let options = "output=trace.luge only=request only=in_allocator";
        with_room(&program, 0, options).arg(how).succeeds();
        let report = program.report("trace.luge");
        assert!(report.0["warnings"].to_string().contains("GLIBC_TUNABLES"), "{}", report.0);
        assert_eq!(report.number("request", "calls"), 10, "{how}");
    }
}
