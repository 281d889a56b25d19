//! A core dump of 1 GiB, from the page cache.

use std::process::{Command, Stdio};
use std::time::Instant;

use luge_tests::{Program, Run, release, tool};

use crate::table::{self, Target::AtMost};

const PROGRAM: &str = r#"luge::channel!(WORK);
    #[luge::instrument_sled] fn step(n: u64) { luge::log!(WORK, "step {n}"); }
    fn main() {
        let heap = Vec::from_iter((0..1u64 << 27).map(|it| it.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
        (0..2_000_000).for_each(step);
        std::hint::black_box(&heap);
        std::process::abort();
    }"#;

fn seconds(command: &mut Command) -> f64 {
    let round =
        |_| (Instant::now(), command.stdout(Stdio::null()).succeeds()).0.elapsed().as_secs_f64();
    (0..5).map(round).fold(f64::INFINITY, f64::min)
}

pub fn run() {
    let (program, luge) = (
        Program::from_text("large", PROGRAM).release().build(),
        release("luge-analyzer", "").join("luge"),
    );
    let mut shell = tool("sh");
    shell.args(["-c", "ulimit -c unlimited; exec ./large"]).current_dir(program.folder());
    shell.env("LUGE_OPTIONS", "mode=flight min_duration=0 budget=100").run();
    let mut files = program.folder().read_dir().unwrap().flatten();
    let core =
        files.find(|it| it.metadata().unwrap().len() > 1 << 30).expect("see `core_pattern`").path();
    let read = seconds(tool("cat").arg(&core));
    for (measure, jobs) in [("`luge recover`, a 1 GiB core", "2"), ("The same on one thread", "1")]
    {
        let mut recover = Command::new(&luge);
        let took = seconds(recover.args(["recover", "-j", jobs, "-o", "-"]).arg(&core));
        table::row(
            measure,
            &format!("{took:.3} against {read:.3} s"),
            took / read,
            "× `cat`",
            AtMost(2.0),
        );
    }
}
