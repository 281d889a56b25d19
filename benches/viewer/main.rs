//! `luge view` in Chromium, on a long trace and on one with many threads.
//!
//! It needs `chromium`, a Python with playwright in `LUGE_PYTHON`, and 4 GB of temporary files.

#[path = "../table.rs"]
mod table;

use luge_tests::{Program, Report, Run, python, release, root, tool};
use table::Target::{self, AtMost};

/// They make a little over 200 million events.
const REQUESTS: u64 = 4_000_000;
const MB_PER_MIB: f64 = 1.048_576;

fn main() {
    let luge = release("luge-analyzer", "").join("luge");
    let program = Program::from_text("work", include_str!("../analyzer/work.rs")).release().build();
    let command = |arguments: &[&str]| {
        tool(luge.to_str().unwrap()).current_dir(program.folder()).args(arguments).succeeds()
    };
    table::heading();
    for threads in [1, 1000] {
        let work = [REQUESTS / threads, threads].map(|number| number.to_string());
        command(&[
            "record",
            "--min-duration",
            "0",
            "-o",
            "trace.luge",
            "--",
            "./work",
            &work[0],
            &work[1],
        ]);
        tool("sync").succeeds();
        let report = Report(command(&["report", "--json", "trace.luge"]).json());
        report.assert_whole();
        let events = 2 * report.calls().values().sum::<u64>();
        assert!(events >= 200_000_000);

        let mut drive = python(&root().join("benches/viewer/drive.py"));
        let seen = drive.arg(&luge).arg(program.file("trace.luge")).succeeds().json();
        let number = |name: &str| seen[name].as_f64().unwrap();
        let moves = Vec::from_iter(
            seen["moves_ms"].as_array().unwrap().iter().filter_map(|it| it.as_f64()),
        );
        let percentile = |percent: usize| moves[(moves.len() - 1) * percent / 100];
        let trace = format!("{} M events, threads: {threads}", events / 1_000_000);
        let spread =
            format!("{trace}; median {:.0} ms, most {:.0} ms", percentile(50), percentile(100));
        table::row(
            "From the command to a drawn flame graph",
            &trace,
            number("flame_s"),
            "s",
            AtMost(3.0),
        );
        table::row(
            "From there to a drawn timeline",
            &trace,
            number("timeline_s"),
            "s",
            Target::None,
        );
        table::row("A pan or zoom, 95th percentile", &spread, percentile(95), "ms", AtMost(100.0));
        table::row(
            "Memory of the command",
            &trace,
            number("command_mib") * MB_PER_MIB,
            "MB",
            AtMost(500.0),
        );
        table::row(
            "Memory of the page",
            &trace,
            number("page_mib") * MB_PER_MIB,
            "MB",
            AtMost(300.0),
        );
    }
}
