//! How true a profile with default settings is, and what it costs, on programs that others wrote.
//!
//! Give the names of some programs to run only those, and without the other tracers.

mod peers;
mod perf;
mod programs;
#[path = "../table.rs"]
mod table;

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use luge_tests::{Run, build_folder, release, tool};
use perf::SelfTimes;
use programs::Program;
use table::Target::{self, AtLeast, AtMost};
use table::median;

/// The builds take turns for this many runs, and the median of each ratio counts.
const TURNS: usize = 21;
/// The runs that are compared with `perf` are this many times as long as the timed ones.
const PROFILED_LENGTH: u64 = 8;
/// The other tracers' runs are this many times shorter, as they write gigabytes a second.
const PEERS_SHORTER: u64 = 2;

/// The command, optimised.
fn luge(arguments: &[&str]) -> Command {
    static COMMAND: LazyLock<String> =
        LazyLock::new(|| release("luge-analyzer", "").join("luge").display().to_string());
    let mut command = tool(&COMMAND);
    command.args(arguments).env("XDG_CACHE_HOME", build_folder("cache"));
    command
}

/// The seconds from the start of `program` to its end, when `launcher` starts it. The launcher's own work
/// before and after is left out.
fn seconds(mut launcher: Command, program: &Path, arguments: &[String], folder: &Path) -> f64 {
    const SCRIPT: &str = r#"began=$EPOCHREALTIME; "$@" >/dev/null; echo $began $EPOCHREALTIME"#;
    launcher.current_dir(folder).env("LC_ALL", "C").args(["bash", "-ec", SCRIPT, "timer"]);
    let printed = launcher.arg(program).args(arguments).succeeds().stdout;
    let times: Vec<f64> = printed.split_whitespace().map(|time| time.parse().unwrap()).collect();
    times[1] - times[0]
}

/// The widths of the tops of the flame graph that `luge` draws from these `arguments`.
fn graph_tops(arguments: &[&str], folder: &Path) -> SelfTimes {
    let mut export = luge(&["export", "--to", "folded"]);
    let (folded, mut times) =
        (export.args(arguments).current_dir(folder).succeeds().stdout, SelfTimes::new());
    for (stack, ns) in folded.lines().filter_map(|line| line.rsplit_once(' ')) {
        let top = stack.rsplit(';').next().unwrap();
        *times.entry(top.into()).or_default() += ns.parse::<f64>().unwrap();
    }
    times
}

fn measure_cost(program: &Program, folder: &Path) {
    let (name, arguments) = (program.name, program.arguments(program.rounds));
    let (mut slowdowns, mut sums, mut rates, mut calls) = (Vec::new(), Vec::new(), Vec::new(), 0.0);
    for _ in 0..TURNS {
        let untraced = seconds(tool("env"), &program.plain, &arguments, folder);
        let traced = seconds(luge(&["record", "--"]), &program.with_sleds, &arguments, folder);
        let report =
            luge(&["report", "--json", "trace.luge"]).current_dir(folder).succeeds().json();
        let functions = report["functions"].as_array().unwrap();
        calls = functions.iter().map(|it| it["calls"].as_f64().unwrap()).sum::<f64>() / untraced;
        slowdowns.push(traced / untraced);
        sums.push(report["whole_ns"].as_f64().unwrap() / 1e9 / untraced);
        rates.push(folder.join("trace.luge").metadata().unwrap().len() as f64 / 1e6 / traced);
    }
    let measured = format!("{:.0} M calls/s", calls / 1e6);
    table::row(
        &format!("{name}: run time"),
        &measured,
        median(slowdowns),
        "× untraced",
        AtMost(1.25),
    );
    let sum = median(sums);
    let measured = format!("{sum:.2} × the untraced run");
    table::row(
        &format!("{name}: sum of times"),
        &measured,
        100.0 * (sum - 1.0).abs(),
        "% apart",
        AtMost(10.0),
    );
    table::row(&format!("{name}: trace"), "", median(rates), "MB/s", AtMost(2.0));
}

/// Returns the truth that it has compared the graph with.
fn measure_agreement(program: &Program, folder: &Path) -> SelfTimes {
    let arguments = program.arguments(program.rounds * PROFILED_LENGTH);
    let sample = || perf::sample(&program.with_sleds, &arguments, folder);
    let truth = sample();
    seconds(luge(&["record", "--"]), &program.with_sleds, &arguments, folder);
    let (ours, again) = (graph_tops(&["trace.luge"], folder), sample());
    let with_itself = perf::agreement(&truth, &again);
    let agreement = perf::agreement(&truth, &ours).midpoint(perf::agreement(&again, &ours));
    if std::env::var_os("LUGE_SHOW_SHARES").is_some() {
        show_shares([&truth, &again, &ours]);
    }
    let target = AtLeast(((with_itself - 3.0).min(90.0) * 10.0).ceil() / 10.0);
    let measured = format!("`perf` with itself: {with_itself:.1}%");
    table::row(
        &format!("{}: agreement with `perf`", program.name),
        &measured,
        agreement,
        "%",
        target,
    );
    truth
}

/// Prints the shares of the functions that matter in any of the `profiles`.
fn show_shares(profiles: [&SelfTimes; 3]) {
    let sums: [f64; 3] = profiles.map(|times| times.values().sum());
    let names =
        std::collections::BTreeSet::from_iter(profiles.into_iter().flat_map(SelfTimes::keys));
    for name in names {
        let shares = [0, 1, 2].map(|it| 100.0 * profiles[it].get(name).unwrap_or(&0.0) / sums[it]);
        if shares.iter().any(|&share| share >= 1.0) {
            eprintln!("{shares:5.1?} {name}");
        }
    }
}

fn measure_peers(program: &Program, truth: &SelfTimes, folder: &Path) {
    let arguments = program.arguments(program.rounds / PEERS_SHORTER);
    for (peer, trace) in [("uftrace", peers::uftrace as fn(_, _) -> _), ("XRay", peers::xray)] {
        let untraced = || seconds(tool("env"), &program.plain, &arguments, folder);
        let (before, traced) = (untraced(), trace(program, &arguments));
        let slowdown = traced.seconds / before.midpoint(untraced());
        table::row(
            &format!("{}: {peer}'s agreement with `perf`", program.name),
            &format!("{slowdown:.1} × the untraced run time"),
            perf::agreement(truth, &traced.self_times),
            "%",
            Target::None,
        );
    }
}

/// What the compiler's sleds add to a leaf function, when its calls are counted and when they are timed.
fn measure_one_call(leaf: &Program, folder: &Path) {
    let launchers =
        [|| tool("env"), || luge(&["record", "--"]), || luge(&["record", "--timing", "all", "--"])];
    let (mut best, mut floor) = ([f64::INFINITY; 3], f64::INFINITY);
    for _ in 0..TURNS {
        for (best, launcher) in best.iter_mut().zip(launchers) {
            let printed = launcher().arg(&leaf.with_sleds).current_dir(folder).succeeds().json();
            *best = best.min(printed[0].as_f64().unwrap());
            floor = floor.min(printed[1].as_f64().unwrap());
        }
    }
    let [dormant, counted, timed] = best;
    for (measure, ns, most) in [("A counted call", counted, 0.3), ("A timed call", timed, 1.2)] {
        let measured = format!("{:.1} against {floor:.1} ns", ns - dormant);
        table::row(measure, &measured, (ns - dormant) / floor, "× floor", AtMost(most));
    }
}

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let programs = programs::build(&|name| wanted.is_empty() || wanted.iter().any(|it| it == name));
    let folder = tempfile::tempdir().unwrap();
    table::heading();
    for program in &programs {
        if program.name == "leaf" {
            measure_one_call(program, folder.path());
        } else {
            let truth = measure_agreement(program, folder.path());
            measure_cost(program, folder.path());
            if wanted.is_empty() {
                measure_peers(program, &truth, folder.path());
            }
        }
    }
}
