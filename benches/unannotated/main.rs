//! What the compiler's sleds and imports cost, in programs that others wrote.
//!
//! Give `import`, `zlib` or `ripgrep` to run only that part.

mod ripgrep;
#[path = "../table.rs"]
mod table;

use std::process::Command;

use luge_tests::{Program, Run, build_folder, registry, release, tool};
use table::Target::{self, AtLeast, AtMost};

fn main() {
    table::run_parts(&[("import", import), ("zlib", zlib), ("ripgrep", ripgrep::run)]);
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
    let run = |name: &str, options: &[&str], ours: &str| {
        let mut command = tool(name);
        let ran = command
            .current_dir(program.folder())
            .arg("20")
            .args(options)
            .env("LUGE_OPTIONS", ours)
            .succeeds();
        ran.stdout.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap()
    };
    let theirs = |least_us| {
        format!("buffer_size=32768:buffer_max=512:func_duration_threshold_us={least_us}")
    };
    let mut best = [f64::INFINITY; 5];
    for _ in 0..15 {
        let times = [
            run("./plain", &[], ""),
            run("./ours", &[], "mode=flight budget=100 min_duration=0"),
            run("./llvms", &[&theirs(0)], ""),
            run("./ours", &[], "mode=flight budget=100 min_duration=5us"),
            run("./llvms", &[&theirs(5)], ""),
        ];
        best.iter_mut().zip(times).for_each(|(best, time)| *best = best.min(time));
    }
    let [_, ours, llvms, ours_short, llvms_short] = best.map(|it| (it - best[0]) / calls as f64);
    for (measure, ours, llvms) in
        [("every call kept", ours, llvms), ("calls under 5 µs dropped", ours_short, llvms_short)]
    {
        let measured = format!(
            "{llvms:.0} against {ours:.0} ns for each of {calls} calls in {:.1} ms",
            best[0] / 1e6
        );
        table::row(
            &format!("LLVM XRay 19 on zlib, {measure}"),
            &measured,
            llvms / ours,
            "× luge",
            AtLeast(3.0),
        );
    }
}
