//! Two published crates, with the attribute on every container and without it.

use std::path::Path;
use std::time::Instant;

use luge_tests::published::{self, Annotate, CRATES};
use luge_tests::{Project, Run, luge, report, tool};

use crate::table::{self, Target};

const WORK: [&str; 2] = ["markdown", "json"];

/// The instructions of ten rounds, less those of reading the input and one round.
fn instructions(project: &Project, program: &Path, work: &str) -> f64 {
    let count = |rounds| {
        let mut valgrind = project.inside(tool("valgrind"));
        valgrind.args(["--tool=callgrind", "--callgrind-out-file=/dev/null"]).arg(program);
        let log = valgrind.args([work, rounds]).succeeds().stderr;
        log.rsplit("refs:").next().unwrap().trim().replace(',', "").parse::<f64>().unwrap()
    };
    count("11") - count("1")
}

/// The seconds that a release build of the two crates and their user takes.
fn build_seconds(project: &Project) -> f64 {
    for (name, _) in CRATES {
        tool("touch").arg(project.path().join(name).join("src/lib.rs")).succeeds();
    }
    let began = Instant::now();
    project.cargo(&["build", "--release"]);
    began.elapsed().as_secs_f64()
}

/// How many functions the profile has, and the share of the one with the most time of its own.
fn detail(project: &Project, program: &Path, work: &str) -> String {
    project.inside(luge(&["record", "--"])).arg(program).args([work, "10"]).succeeds();
    let report = report(&project.path().join("trace.luge"));
    let own: Vec<_> = report.calls().keys().map(|name| report.number(name, "self_ns")).collect();
    let largest = 100 * own.iter().max().unwrap() / own.iter().sum::<u64>();
    format!("{} functions in the profile, the largest {largest}%", own.len())
}

pub fn run() {
    let plain = published::build("plain", Annotate::Nothing);
    let annotated = published::build("annotated", Annotate::Containers);
    for ((name, _), work) in CRATES.into_iter().zip(WORK) {
        let [without, with] =
            [&plain, &annotated].map(|(project, program)| instructions(project, program, work));
        let measure = format!("Extra instructions while off, {name}");
        let detail = detail(&annotated.0, &annotated.1, work);
        table::row(&measure, &detail, 100.0 * (with / without - 1.0), "%", Target::AtMost(2.0));
    }
    // Build times drift with the machine's neighbours, so take the median of adjacent pairs.
    let mut pairs = [(); 11].map(|()| (build_seconds(&plain.0), build_seconds(&annotated.0)));
    pairs.sort_by(|a, b| (a.1 / a.0).total_cmp(&(b.1 / b.0)));
    let (without, with) = pairs[pairs.len() / 2];
    let measured = format!("{with:.1} against {without:.1} s");
    table::row(
        "Extra release build time, both",
        &measured,
        100.0 * (with / without - 1.0),
        "%",
        Target::AtMost(15.0),
    );
}
