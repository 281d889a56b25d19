//! How long the server's worker goes without answering, during a start, a snapshot or a stop.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::median;
use crate::rig::{Load, Placement, Server, WITH_LUGE};
use crate::table::{self, Target};

const ROUNDS: usize = 40;
/// Every command is watched for at least this long, which takes in the first shedding.
const WATCHED: Duration = Duration::from_millis(150);

fn longest_gap_ms(load: &mut Load, mut command: Command) -> f64 {
    let (mut child, began) =
        (command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(), Instant::now());
    load.longest_gap = Duration::ZERO;
    while child.try_wait().unwrap().is_none() || began.elapsed() < WATCHED {
        load.run_for(Duration::from_millis(5));
    }
    assert!(child.wait().unwrap().success());
    load.longest_gap.as_secs_f64() * 1e3
}

pub fn run() {
    for (placement, place) in
        [(Placement::Spare, ""), (Placement::Shared, ", with no core to spare")]
    {
        let server = Server::start(&WITH_LUGE, placement);
        let (mut load, mut without, mut with) =
            (Load::on(&server), Vec::new(), [const { Vec::new() }; 3]);
        for _ in 0..ROUNDS {
            let commands = [
                &["start", "--min-duration", "0"][..],
                &["snapshot", "-o", "/dev/null"],
                &["stop"],
            ];
            for (gaps, command) in with.iter_mut().zip(commands) {
                gaps.push(longest_gap_ms(&mut load, server.luge(command)));
                without.push(longest_gap_ms(&mut load, server.command(&["--version"])));
            }
        }
        let worst = |gaps: &[f64]| gaps.iter().copied().fold(0.0, f64::max);
        let (worst_with, worst_without) = (worst(&with.concat()), worst(&without));
        let [start, snapshot, stop] = with.map(median);
        let without = median(without);
        table::row(
            &format!("Stall from start, snapshot or stop{place}"),
            &format!(
                "{start:.2}, {snapshot:.2} and {stop:.2} ms against {without:.2}; worst {worst_with:.1} against {worst_without:.1}"
            ),
            start.max(snapshot).max(stop) - without,
            "ms more",
            Target::AtMost(1.0),
        );
    }
}
