//! What probes and attaching cost, beside uftrace and bpftrace. It needs those, `python3`, `sqlite3`, and root.
//!
//! Give `calls`, `coverage`, `pause` or `stress` to run only that part.

#[path = "../table.rs"]
mod table;

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use luge_tests::{Built, Run, Running, attaching, registry, release, root, tool};
use table::Target::{self, AtLeast, AtMost};

const CALLS: u64 = 20_000;

fn luge(arguments: &[&str]) -> Command {
    static COMMAND: LazyLock<PathBuf> = LazyLock::new(|| release("luge-analyzer", "").join("luge"));
    let mut command = tool(COMMAND.to_str().unwrap());
    command
        .args(arguments)
        .envs(luge_tests::luge(&[]).get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

fn program() -> Built {
    Built::by_script(
        "calls",
        &format!("cc -O2 -pthread {:?} -o calls", root().join("benches/probes/calls.c")),
    )
}

/// The three numbers that `calls.c` prints for so many `calls`.
fn ask(running: &mut Running, calls: u64) -> [f64; 3] {
    writeln!(running.0.stdin.as_ref().unwrap(), "{calls}").unwrap();
    let numbers = Vec::from_iter(running.line().split_whitespace().map(|it| it.parse().unwrap()));
    numbers.try_into().unwrap()
}

/// The nanoseconds of a call and of the floor, under `command`.
fn measure(program: &Built, mut command: Command, calls: u64) -> [f64; 2] {
    let mut running =
        Running::start(command.current_dir(program.folder()).stderr(std::process::Stdio::null()));
    let [call, floor, _] = ask(&mut running, calls);
    drop(running.0.stdin.take());
    assert!(running.0.wait().unwrap().success());
    [call, floor]
}

fn calls() {
    let program = program();
    let best = |command: &dyn Fn() -> Command, calls| {
        let runs = Vec::from_iter((0..5).map(|_| measure(&program, command(), calls)));
        [0, 1].map(|at| runs.iter().map(|run| run[at]).fold(f64::INFINITY, f64::min))
    };
    let [plain, floor] = best(&|| program.command(&[]), CALLS);
    let probed = |options: &[&str]| {
        let [call, _] = best(
            &|| luge(&[&["record", "--probe", "work"], options, &["--", "./calls"]].concat()),
            CALLS,
        );
        assert_eq!(program.report("trace.luge").calls()["work"], 100 * CALLS);
        call - plain
    };
    let (timed, kept) = (probed(&["--timing", "all"]), probed(&["--min-duration", "0"]));
    for (measure, added, target) in [
        ("The floor: two `rdtsc`", floor, Target::None),
        ("A probed call, timed", timed, AtMost(1.6)),
        ("The same, kept", kept, AtMost(1.6)),
        ("The same, counted", probed(&[]), Target::None),
    ] {
        table::row(measure, &format!("{added:.1} ns"), added / floor, "× floor", target);
    }
    let peer = |name: &str, arguments: &[&str]| {
        let mut command = tool(name);
        command.args(arguments);
        command
    };
    let uftrace = best(
        &|| peer("uftrace", &["record", "--no-libcall", "--no-event", "-P", "work", "./calls"]),
        CALLS,
    )[0] - plain;
    table::row(
        "uftrace's dynamic patching, kept",
        &format!("{uftrace:.0} ns"),
        uftrace / kept,
        "× luge",
        AtLeast(2.5),
    );
    let script = "uprobe:./calls:work { @began[tid] = nsecs } uretprobe:./calls:work { @ns = sum(nsecs - @began[tid]) }";
    let uprobes = best(
        &|| peer("bpftrace", &["-q", "-o", "/dev/null", "-e", script, "-c", "./calls"]),
        CALLS / 20,
    )[0] - plain;
    table::row(
        "bpftrace's uprobes, timed",
        &format!("{uprobes:.0} ns"),
        uprobes / timed,
        "× luge",
        AtLeast(20.0),
    );

    let mut running = Running::start(&mut program.command(&[]));
    let (before, pid) = (ask(&mut running, 50 * CALLS)[0], running.pid());
    luge(&["start", "-p", &pid, "--attach", "--probe", "work", "--budget", "100"]).succeeds();
    assert!(ask(&mut running, CALLS)[0] > before + 2.0);
    luge(&["stop", "-p", &pid]).succeeds();
    let after = ask(&mut running, 50 * CALLS)[0];
    table::row(
        "A call after a stop",
        &format!("{after:.2} ns against {before:.2}"),
        after - before,
        "ns added",
        AtMost(0.1),
    );
}

fn coverage() {
    let ripgrep = registry::build_ripgrep(tool("cargo")).join("release/rg");
    for (name, program) in [
        ("ripgrep", ripgrep.to_str().unwrap()),
        ("python3", "/usr/bin/python3"),
        ("sqlite3", "/usr/bin/sqlite3"),
    ] {
        let libraries = tool("ldd").arg(program).succeeds().stdout;
        let libraries =
            libraries.lines().filter_map(|line| line.split_once("=> ")?.1.split(' ').next());
        let mut probes = Vec::new();
        for file in libraries.chain([program]) {
            let listed = luge(&["list", "--json", file]).run();
            // A stripped program may have no symbol at all.
            let functions = if listed.status == Some(0) {
                listed.json()["functions"].take()
            } else {
                Default::default()
            };
            probes.extend(functions.as_array().into_iter().flatten().map(|it| it["probe"].clone()));
        }
        probes.retain(|probe| probe["bytes"].as_u64() >= Some(16));
        let percent = |count: usize| 100.0 * count as f64 / probes.len() as f64;
        let live = percent(probes.iter().filter(|it| it["live"] == true).count());
        let measured = format!("of {}; {live:.1}% while other threads run", probes.len());
        let share = percent(probes.iter().filter(|it| it["refused"].is_null()).count());
        table::row(
            &format!("Functions that can be probed, in {name} and its libraries"),
            &measured,
            share,
            "%",
            AtLeast(95.0),
        );
    }
}

fn pause() {
    let program = program();
    let gap_ms = |is_attached: bool| {
        let mut running = Running::start(&mut program.command(&["spin"]));
        ask(&mut running, 0);
        if is_attached {
            let start = ["start", "-p", &running.pid(), "--attach", "--probe", "many*"];
            let said = luge(&start).succeeds().stderr;
            let traced =
                said.split_once("traced: ").and_then(|it| it.1.lines().next()?.parse().ok());
            assert!(traced >= Some(1000), "{said}");
        } else {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        ask(&mut running, 0)[2] / 1e6
    };
    gap_ms(true);
    let [idle, gaps] =
        [false, true].map(|is_attached| Vec::from_iter((0..50).map(|_| gap_ms(is_attached))));
    let longest = |gaps: &[f64]| gaps.iter().copied().fold(0.0, f64::max);
    let measured = format!(
        "median {:.1} ms; {:.1} ms at most without luge",
        table::median(gaps.clone()),
        longest(&idle)
    );
    table::row(
        "The longest pause in 50 attaches with 1,000 functions",
        &measured,
        longest(&gaps),
        "ms",
        AtMost(50.0),
    );
}

fn stress() {
    const ROUNDS: usize = 1000;
    attaching::stress(&luge, ROUNDS);
    table::row(
        "Processes attached to with no crash, hang or `EINTR`",
        "the client is killed in half",
        ROUNDS as f64,
        "",
        Target::None,
    );
}

fn main() {
    table::run_parts(&[
        ("calls", calls),
        ("coverage", coverage),
        ("pause", pause),
        ("stress", stress),
    ]);
}
