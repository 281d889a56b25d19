//! The overhead that `luge status` shows, beside the measured one, for each thing that a cost is made of.

#[path = "../table.rs"]
mod table;

use std::io::Write;
use std::process::Command;

use luge_tests::{Program, Run, Running, release};
use table::Target::AtMost;

const TURNS: usize = 5;

fn main() {
    let luge = release("luge-analyzer", "").join("luge");
    let program = Program::from_text("work", include_str!("work.rs")).release().build();
    let mut work = Running::ready(&mut program.command(&[]));
    let pid = work.pid();
    let ask =
        |arguments: &[&str]| Command::new(&luge).args(arguments).args(["-p", &pid]).succeeds();

    table::heading();
    for (measure, case, options) in [
        ("A function of 10 steps", "plain 10", &[][..]),
        ("A function of 40 steps", "plain 40", &[]),
        ("A function of 150 steps", "plain 150", &[]),
        ("40 steps, with a number and a result", "numbers 40", &[]),
        ("40 steps, with text", "text 40", &[]),
        ("1,000 steps, and as many for an argument", "computed 1000", &[]),
        ("An import with text, and 150 steps", "import 150", &["--import", "getenv(name: str)"]),
        ("A thread for each call", "threads 10000", &[]),
    ] {
        let (mut off_ns, mut on_ns, mut shown) = (f64::INFINITY, f64::INFINITY, Vec::new());
        for _ in 0..TURNS {
            let begin =
                |work: &Running| writeln!(work.0.stdin.as_ref().unwrap(), "{case}").unwrap();
            begin(&work);
            off_ns = off_ns.min(work.line().trim().parse().unwrap());
            ask(&[&["start", "--budget", "100"], options].concat());
            begin(&work);
            shown.push(ask(&["status", "--json"]).json()["overhead_percent"].as_f64().unwrap());
            on_ns = on_ns.min(work.line().trim().parse().unwrap());
            ask(&["stop"]);
        }
        shown.sort_by(f64::total_cmp);
        let (shown, measured) = (shown[TURNS / 2], 100.0 * (on_ns / off_ns - 1.0));
        // Noise can put the measured overhead below zero, which no shown one is near.
        let factor = f64::max(shown / measured.max(0.0), measured / shown);
        let both = format!("{shown:.0}% shown, {measured:.0}% measured");
        table::row(measure, &both, factor, "× apart", AtMost(1.5));
    }
}
