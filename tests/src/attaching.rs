//! Attaches to busy programs again and again, and kills the client at random moments.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::{Built, Run, Running, tool};

/// The threads of `programs/attached.c` in each kind of round.
const THREADS: [&str; 10] = [
    "allocate allocate compute epoll read nap busy_epoll",
    "allocate",
    "compute",
    "epoll",
    "timed_epoll",
    "busy_epoll allocate",
    "read",
    "nap",
    "poll",
    "select timed_epoll allocate",
];

pub fn program() -> Built {
    Built::by_script("attached", "cc -O2 -pthread $P/attached.c -o attached")
}

/// Closes the input of `programs/attached.c`, and asserts that it ends well.
pub fn assert_unharmed(mut running: Running) {
    drop(running.0.stdin.take());
    let began = Instant::now();
    while running.0.try_wait().unwrap().is_none() {
        assert!(began.elapsed() < Duration::from_secs(60), "the program hangs");
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(
        (running.rest().as_str(), running.0.wait().unwrap().code()),
        ("unharmed\n", Some(0))
    );
}

/// Runs `command`, and kills it with its process group after `delay`.
fn kill_after(command: &mut Command, delay: Duration) {
    let mut client =
        command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    std::thread::sleep(delay);
    tool("kill").args(["-KILL", "--", &format!("-{}", client.id())]).run();
    client.wait().unwrap();
}

/// In each of so many `rounds`, attaches to a new process, probes all of it and its C library, and stops.
pub fn stress(luge: &dyn Fn(&[&str]) -> Command, rounds: usize) {
    let (program, mut random) = (program(), fastrand::Rng::with_seed(1));
    let mut usual = Duration::from_millis(100);
    for round in 0..rounds {
        let threads = Vec::from_iter(THREADS[round % THREADS.len()].split(' '));
        let running = Running::ready(&mut program.command(&threads));
        let pid = running.pid();
        let start = ["start", "-p", &pid, "--attach", "--probe", "*", "--budget", "100"];
        let began = Instant::now();
        if (round / THREADS.len()).is_multiple_of(2) {
            luge(&start).succeeds();
            usual = began.elapsed();
        } else {
            // Attaching is the first part of a start.
            kill_after(&mut luge(&start), usual.mul_f64(random.f64().powi(2)));
            luge(&start).succeeds();
            kill_after(&mut luge(&["stop", "-p", &pid]), Duration::from_micros(random.u64(..5000)));
            luge(&start).succeeds();
        }
        // A killed client's request may still be under way.
        let stopped = luge(&["stop", "-p", &pid]).run();
        assert!(stopped.status == Some(0) || stopped.stderr.contains("recording"), "{stopped}");
        assert_unharmed(running);
    }
}
