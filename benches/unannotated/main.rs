//! What the compiler's sleds and imports cost, in programs that others wrote.
//!
//! Give `import`, `zlib`, `ripgrep`, `builds` or `names` to run only that part.

mod builds;
mod names;
mod ripgrep;
#[path = "../table.rs"]
mod table;

use std::process::Command;

use luge_tests::{Program, Run, build_folder, registry, release, tool};
use table::Target::{self, AtLeast, AtMost};

fn main() {
    table::run_parts(&[
        ("import", import),
        ("zlib", zlib),
        ("ripgrep", ripgrep::run),
        ("builds", builds::run),
        ("names", names::run),
    ]);
}

/// The command, optimised.
fn luge(arguments: &[&str]) -> Command {
    let mut command = tool(release("luge-analyzer", "").join("luge").to_str().unwrap());
    command.args(arguments);
    command
}

fn import() {
    let printed = Program::from_text("imports", include_str!("imports.rs"))
        .release()
        .build()
        .command(&[])
        .succeeds()
        .stdout;
    let times: Vec<f64> = printed.split_whitespace().map(|it| it.parse().unwrap()).collect();
    let [floor, never, after, kept, short, plain_pair, kept_pair] = times[..] else {
        panic!("{printed}")
    };
    let on = |measure, added: f64, target| {
        table::row(measure, &format!("{added:.1} ns"), added / floor, "× floor", target)
    };
    on("The floor: two `rdtsc`", floor, Target::None);
    table::row(
        "An import, after a stop",
        &format!("{after:.2} ns against {never:.2}"),
        after - never,
        "ns added",
        AtMost(0.1),
    );
    on("An import with an argument, its caller and a result, kept", kept - never, AtMost(1.6));
    on("The same, short", short - never, AtMost(1.6));
    on("`malloc` and `free`, kept, each", (kept_pair - plain_pair) / 2.0, AtMost(1.6));
}

fn zlib() {
    let library = build_folder("clib");
    luge(&["clib", "-o"])
        .arg(&library)
        .env("CARGO_TARGET_DIR", build_folder("projects"))
        .succeeds();
    let program = registry::zlib(&library.join("libluge.a"), 1);
    let calls: u64 = program.record(&[], &["1"]).1.calls().values().sum();
    let shell =
        |script: &str| tool("sh").current_dir(program.folder()).args(["-ec", script]).succeeds();
    let run = |script: &str| -> f64 {
        shell(script).stdout.split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    let ours = |least: &str| {
        run(&format!("LUGE_OPTIONS='mode=flight budget=100 min_duration={least}' ./ours 20"))
    };
    let llvms = |least_us| {
        let options = "buffer_size=32768:buffer_max=512:func_duration_threshold_us";
        run(&format!("./llvms 20 {options}={least_us}"))
    };
    let uftrace = "uftrace record --no-libcall --no-event ./pg";
    let counted = shell(&format!(
        "clang-19 @sources -pg -o pg; {uftrace} 1 >/dev/null; uftrace report -f call"
    ));
    let counts = counted.stdout.lines().filter_map(|it| it.split_whitespace().next()?.parse().ok());
    assert_eq!(counts.collect::<Vec<u64>>().iter().sum::<u64>(), calls + 1, "it has `main` too");

    let mut best = [f64::INFINITY; 6];
    for _ in 0..15 {
        let times = [
            run("./plain 20"),
            ours("0"),
            llvms(0),
            ours("5us"),
            llvms(5),
            run(&format!("{uftrace} 20")),
        ];
        best.iter_mut().zip(times).for_each(|(best, time)| *best = best.min(time));
    }
    let [_, ours, llvms, ours_short, llvms_short, uftraces] =
        best.map(|it| (it - best[0]) / calls as f64);
    for (measure, ours, theirs, target) in [
        ("LLVM XRay 19 on zlib, every call kept", ours, llvms, AtLeast(3.0)),
        ("The same, with calls under 5 µs dropped", ours_short, llvms_short, AtLeast(3.0)),
        ("uftrace with `-pg` on zlib, every call kept", ours, uftraces, Target::None),
    ] {
        let measured = format!("{theirs:.0} against {ours:.0} ns, for {calls} calls");
        table::row(measure, &measured, theirs / ours, "× luge", target);
    }
}
