//! What luge costs the example's HTTP server, under load from loopback.
//!
//! Give `throughput`, `start`, `budget`, `stall` or `soak` to run only that part. The last takes ten minutes.

#[path = "../../examples/server/src/connection.rs"]
mod connection;
mod rig;
mod soak;
mod stall;
#[path = "../table.rs"]
mod table;

use std::time::{Duration, Instant};

use luge_tests::Run;
use rig::{LOGGING, Load, Placement, SHIFTED, Server, WITH_LUGE, WITHOUT};
use table::Target::{self, AtMost};
use table::median;

fn main() {
    let parts = [
        ("throughput", throughput as fn()),
        ("start", first_second),
        ("budget", budget),
        ("stall", stall::run),
        ("soak", soak::run),
    ];
    table::run_parts(&parts);
}

/// Servers take turns at short rounds, and each round is compared with the one without luge.
fn throughput() {
    const RESTARTS: usize = 12;
    const TURNS: usize = 60;
    const REQUESTS: usize = 512;
    let with = &*WITH_LUGE;
    // Each is a build, and the budget of its flight recorder.
    let cases = [
        (&*WITHOUT, ""),
        (&*SHIFTED, ""),
        (with, ""),
        (with, "5"),
        (with, "1"),
        (with, "100"),
        (&*LOGGING, ""),
    ];
    let (mut rates, mut losses) = (Vec::new(), cases.map(|_| Vec::new()));
    for _ in 0..RESTARTS {
        let mut servers = cases.map(|(program, budget)| {
            let server = Server::start(program, Placement::Shared);
            let mut load = Load::on(&server);
            if !budget.is_empty() {
                server.luge(&["start", "--budget", budget]).succeeds();
            }
            // Until the ring has been round once, and its pages are there.
            load.run_for(Duration::from_millis(if budget == "5" { 4000 } else { 500 }));
            (server, load)
        });
        for _ in 0..TURNS {
            let mut order = [0, 1, 2, 3, 4, 5, 6];
            fastrand::shuffle(&mut order);
            let mut seconds = [0.0; 7];
            order
                .into_iter()
                .for_each(|at| seconds[at] = servers[at].1.run(REQUESTS).as_secs_f64());
            rates.push(REQUESTS as f64 / seconds[0]);
            losses
                .iter_mut()
                .zip(seconds)
                .for_each(|(all, it)| all.push(100.0 * (1.0 - seconds[0] / it)));
        }
    }
    let [_, noise, dormant, default, small, unlimited, logging] = losses.map(median);
    let rate = format!("{:.0} requests/s", median(rates));
    for (measure, measured, loss, target) in [
        ("Noise: another build without luge", &*rate, noise, Target::None),
        ("Dormant", "", dormant, Target::None),
        ("Flight recorder on everything", "", default, AtMost(5.0)),
        ("The same with `--budget 1`", "", small, AtMost(2.0)),
        ("The same with `--budget 100`", "", unlimited, Target::None),
        ("Dormant, with ten messages a request", "", logging, AtMost(0.2)),
    ] {
        table::row(measure, measured, loss, "% less throughput", target);
    }
}

/// The cost of a flight recorder's whole first second, and how many functions it has shed soon after.
fn first_second() {
    const STARTS: usize = 15;
    const REQUESTS: usize = 128;
    for (measure, timing, target) in [
        ("A flight recorder's first second", "auto", AtMost(5.0)),
        ("The same with `--timing all`", "all", Target::None),
    ] {
        let (mut losses, mut shed) = (Vec::new(), Vec::new());
        for _ in 0..STARTS {
            let servers = [&*WITHOUT, &*WITH_LUGE].map(|it| Server::start(it, Placement::Shared));
            let mut loads = servers.each_ref().map(Load::on);
            loads.iter_mut().for_each(|load| load.run_for(Duration::from_millis(100)));
            servers[1].luge(&["start", "--timing", timing]).succeeds();
            let (began, mut plain, mut traced) = (Instant::now(), Duration::ZERO, Duration::ZERO);
            while began.elapsed() < Duration::from_secs(1) {
                traced += loads[1].run(REQUESTS);
                plain += loads[0].run(REQUESTS);
            }
            losses.push(100.0 * (1.0 - plain.div_duration_f64(traced)));
            loads[1].run_for(Duration::from_secs(1));
            shed.push(servers[1].snapshot().unwrap().0["shed"].as_array().unwrap().len() as f64);
        }
        let measured = format!("{} functions shed", median(shed));
        table::row(measure, &measured, median(losses), "% less throughput", target);
    }
}

/// From the start of a recording until a window of the budget first sheds nothing.
fn budget() {
    /// Sheddings that are further apart have such a window between them.
    const NEXT_WINDOW_MS: f64 = 140.0;
    let (server, mut later) = (Server::start(&WITH_LUGE, Placement::Shared), 0);
    let took_ms = |budget| {
        server.luge(&["start", "--budget", budget]).succeeds();
        std::thread::sleep(Duration::from_secs(2));
        let report = server.snapshot().unwrap();
        server.luge(&["stop"]).succeeds();
        let shed = report.0["shed"].as_array().unwrap().iter();
        let times: Vec<_> = shed.map(|it| it["at_ns"].as_f64().unwrap() / 1e6).collect();
        let first =
            times.chunk_by(|a, b| b - a < NEXT_WINDOW_MS).next().expect("something is shed");
        later += times.len() - first.len();
        first[first.len() - 1]
    };
    let times: Vec<_> =
        Load::on(&server).during(|_| ["5", "1"].repeat(5).into_iter().map(took_ms).collect());
    let worst = times.iter().copied().fold(0.0, f64::max);
    let measured = format!("median {:.0} ms; functions shed later: {later}", median(times));
    table::row("Time to get within budget, worst of 10", &measured, worst, "ms", AtMost(200.0));
}
