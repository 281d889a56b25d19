//! The `luge` command beside `llvm-xray` and `uftrace`, on the same calls in each one's format.
//!
//! It needs `clang-19`, `llvm-19`, `uftrace`, GNU `time`, and 4 GB of temporary files.

#[path = "../table.rs"]
mod table;

use std::process::Stdio;
use std::time::Instant;

use luge_tests::{Built, Program, Run, release, root, tool};
use table::Target::{self, AtLeast, AtMost};

/// They make a little over 20 million events.
const REQUESTS: u64 = 400_000;

struct Bench {
    program: Built,
    luge: String,
}

impl Bench {
    fn shell(&self, script: &str) -> std::process::Command {
        let mut shell = tool("sh");
        shell.current_dir(self.program.folder()).args(["-c", script]).env("LUGE", &self.luge);
        shell
    }

    /// The best of so many runs, in seconds, and the most memory, in MiB.
    fn measure(&self, runs: usize, command: &str) -> (f64, f64) {
        let run = |_| {
            let began = Instant::now();
            let ran = self
                .shell(&format!("exec timeout 120 time -f %M {command}"))
                .stdout(Stdio::null())
                .succeeds();
            (
                began.elapsed().as_secs_f64(),
                ran.stderr.lines().last().unwrap().parse::<f64>().unwrap() / 1024.0,
            )
        };
        (0..runs)
            .map(run)
            .fold((f64::INFINITY, 0.0), |best, it| (best.0.min(it.0), best.1.max(it.1)))
    }

    /// Records into `name`, and returns the millions of events.
    fn record(&self, name: &str, requests: u64, threads: u64) -> f64 {
        self.shell(&format!(
            "$LUGE record --min-duration 0 -o {name} -- ./work {requests} {threads}; sync"
        ))
        .succeeds();
        2.0 * self.calls(name) as f64 / 1e6
    }

    fn calls(&self, arguments: &str) -> u64 {
        let report = self.shell(&format!("$LUGE report --json {arguments}")).succeeds().json();
        luge_tests::Report(report).calls().values().sum()
    }
}

fn main() {
    let luge = release("luge-analyzer", "").join("luge").to_str().unwrap().into();
    let bench = Bench {
        program: Program::from_text("work", include_str!("work.rs")).release().build(),
        luge,
    };
    let source = root().join("benches/analyzer/work.c");
    let script = format!(
        "clang-19 -O2 -DXRAY -fxray-instrument -c {source:?} && clang++-19 -fxray-instrument work.o -o xray \
         && XRAY_OPTIONS=xray_logfile_base=log- ./xray {REQUESTS} && mv log-* log.xray \
         && clang-19 -O2 -pg {source:?} -o pg && uftrace record --no-libcall --no-event ./pg {REQUESTS}"
    );
    bench.shell(&script).succeeds();
    let events = bench.record("one.luge", REQUESTS, 1);
    assert!(events >= 20.0 && bench.calls("log.xray") == bench.calls("one.luge"));

    table::heading();
    let shown = |(seconds, memory): (f64, f64)| format!("{seconds:.3} s, {memory:.0} MiB");
    let mut fastest = f64::INFINITY;
    for peer in ["llvm-xray-19 account log.xray", "llvm-xray-19 stack log.xray", "uftrace report"] {
        let took = bench.measure(2, peer);
        let name = peer.replace("-19", "").replace(" log.xray", "");
        table::row(
            &format!("`{name}`, {events:.1} M events"),
            &shown(took),
            events / took.0,
            "M events/s",
            Target::None,
        );
        fastest = fastest.min(took.0);
    }
    bench.record("two.luge", REQUESTS / 2, 2);
    for (measure, command, target) in [
        ("`luge report`", "report one.luge", AtLeast(10.0)),
        ("`luge flame`", "flame one.luge", AtLeast(10.0)),
        ("`luge report`, the calls on two threads", "report two.luge", AtLeast(10.0)),
        ("`luge flame`, the calls on two threads", "flame two.luge", AtLeast(10.0)),
        ("`luge report` on XRay's own log", "report log.xray", Target::None),
    ] {
        let took = bench.measure(15, &format!("$LUGE {command}"));
        table::row(measure, &shown(took), fastest / took.0, "× the fastest of those", target);
    }
    for (format, target) in [("perfetto", AtLeast(10.0)), ("parquet", Target::None)] {
        let took = bench.measure(3, &format!("$LUGE export one.luge --to {format} -o exported"));
        table::row(
            &format!("`luge export --to {format}`, to a file"),
            &shown(took),
            events / took.0,
            "M events/s",
            target,
        );
    }

    let more = bench.record("large.luge", 10 * REQUESTS, 1);
    for view in ["report", "flame"] {
        let [small, large] =
            ["one", "large"].map(|name| bench.measure(5, &format!("$LUGE {view} {name}.luge")));
        let measured = format!("{:.1} times as long", large.0 / small.0);
        table::row(
            &format!("`luge {view}`, {more:.0} M events"),
            &measured,
            large.1,
            "MiB",
            AtMost(100.0),
        );
    }
}
