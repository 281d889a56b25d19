//! Threads, recursion, early returns and panics. It prints how long its own clock says that the
//! calls of known duration took, from inside and from outside.

use std::hint::black_box;
use std::time::{Duration, Instant};

use luge::instrument_sled;

#[instrument_sled]
fn fibonacci(n: u64) -> u64 {
    if n < 2 {
        return n;
    }
    fibonacci(n - 1) + fibonacci(n - 2)
}

#[instrument_sled]
fn parse(text: &str) -> Result<u32, std::num::ParseIntError> {
    Ok(text.parse::<u32>()? + 1)
}

#[instrument_sled]
fn fail(depth: u32) {
    if depth == 0 {
        std::panic::resume_unwind(Box::new(()));
    }
    fail(depth - 1);
}

#[instrument_sled]
fn identity<T>(value: T) -> T {
    value
}

#[instrument_sled]
fn worker() -> u64 {
    let parsed = ["1", "x", "3"].map(|text| parse(black_box(text)).unwrap_or(0));
    assert!(std::panic::catch_unwind(|| fail(black_box(4))).is_err());
    fibonacci(black_box(15)) + u64::from(identity(parsed[2])) + identity("ab").len() as u64
}

#[instrument_sled]
fn spin(duration: Duration) -> Duration {
    let began = Instant::now();
    while began.elapsed() < duration {}
    began.elapsed()
}

#[instrument_sled]
fn nest(depth: u32) -> Duration {
    if depth == 0 { spin(Duration::from_millis(20)) } else { nest(depth - 1) }
}

macro_rules! computes {
    ($name:ident, $inline:meta) => {
        #[instrument_sled]
        #[$inline]
        fn $name(rounds: u64) -> u64 {
            (0..rounds).fold(1, |x: u64, n| x.wrapping_mul(x) ^ (x >> 7) ^ n)
        }
    };
}
computes!(computes_inlined, inline(always));
computes!(computes_apart, inline(never));

fn main() {
    let workers: Vec<_> = (0..4).map(|_| std::thread::spawn(worker)).collect();
    let sum: u64 = workers.into_iter().map(|worker| worker.join().unwrap()).sum();
    let began = Instant::now();
    let inside = nest(3).as_nanos();
    let outside = began.elapsed().as_nanos();
    let computed = computes_inlined(black_box(5_000_000)) ^ computes_apart(black_box(5_000_001));
    println!(r#"{{"sum": {sum}, "computed": {computed}, "inside": {inside}, "outside": {outside}}}"#);
}
