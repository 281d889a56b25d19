//! Prints the nanoseconds of one span with an integer field: under a bare registry, with the layer, with the
//! layer without messages, and with that while a flight recorder is on. The cases take turns.

use std::hint::black_box;
use std::time::Instant;

use tracing_subscriber::{layer::Identity, prelude::*};

const CALLS: u32 = 20_000;

#[tracing::instrument]
#[inline(never)]
fn leaf(x: u64) -> u64 {
    x.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ (x >> 29)
}

fn best_under(subscriber: impl tracing::Subscriber + Send + Sync) -> f64 {
    let round = |_| {
        let began = Instant::now();
        black_box((0..CALLS).fold(black_box(1), |x, _| leaf(x)));
        began.elapsed().as_nanos() as f64 / f64::from(CALLS)
    };
    tracing::subscriber::with_default(subscriber, || (0..10).map(round).fold(f64::MAX, f64::min))
}

fn main() {
    let quiet = || tracing_subscriber::registry().with(luge::TracingLayer::default().without_messages());
    let recorded = || {
        let recording = luge::Recording::builder().budget(100).flight().unwrap();
        let ns = best_under(quiet());
        assert_eq!(recording.stop().unwrap().calls(), u64::from(10 * CALLS));
        ns
    };
    let mut best = [f64::MAX; 4];
    for _ in 0..20 {
        let times = [
            // A registry with no layer at all never frees its spans.
            best_under(tracing_subscriber::registry().with(Identity::new())),
            best_under(tracing_subscriber::registry().with(luge::TracingLayer::default())),
            best_under(quiet()),
            recorded(),
        ];
        best = std::array::from_fn(|case| best[case].min(times[case]));
    }
    println!("{best:?}");
}
