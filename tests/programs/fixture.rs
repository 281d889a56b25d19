//! Writes `fixture.luge`: a small trace with threads, recursion, values and futures. Run it to make
//! the fixture of a new format version. `version-2-counted.luge` is of `profiled hot`, with `luge record`.

use std::task::{Context, Waker};
use std::time::Duration;

use luge::instrument_sled;

#[instrument_sled(args(n, label), ret)]
fn count_down(n: u32, label: &str) -> f64 {
    if n == 0 { label.len() as f64 } else { count_down(n - 1, label) / 2.0 }
}

#[instrument_sled(args(is_ready))]
async fn wait(is_ready: bool) {
    if !is_ready {
        std::future::pending().await
    }
}

#[instrument_sled]
fn run(recording: luge::Recording) {
    std::thread::spawn(|| count_down(2, "thread")).join().unwrap();
    count_down(1, "main");
    for is_ready in [true, false] {
        let _ = std::pin::pin!(wait(is_ready)).poll(&mut Context::from_waker(Waker::noop()));
    }
    finish(recording);
}

#[instrument_sled]
fn finish(recording: luge::Recording) {
    recording.stop().unwrap();
}

fn main() {
    run(luge::Recording::builder().min_duration(Duration::ZERO).stream("fixture.luge").unwrap());
}
