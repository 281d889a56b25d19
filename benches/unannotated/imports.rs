//! Prints the best nanoseconds for each case of `import` in `main.rs`.

use std::hint::black_box;
use std::time::{Duration, Instant};

const CALLS: u32 = 100_000;
const ROUNDS: u32 = 20;

#[inline(never)]
fn best(call: impl Fn(i32) -> i32) -> f64 {
    let round = |_| {
        let began = Instant::now();
        black_box((0..CALLS).fold(black_box(1), |x, _| call(x)));
        began.elapsed().as_nanos() as f64 / f64::from(CALLS)
    };
    (0..ROUNDS).map(round).fold(f64::INFINITY, f64::min)
}

fn leaf() -> f64 {
    best(|x| unsafe { libc::toupper(x) })
}

fn pair() -> f64 {
    best(|x| (unsafe { libc::free(black_box(libc::malloc(32))) }, x).1)
}

fn traced(imports: &[&str], min_duration: Option<Duration>, case: fn() -> f64) -> f64 {
    let builder = imports.iter().fold(luge::Recording::builder().budget(100), |builder, &it| builder.import(it));
    let recording = min_duration.into_iter().fold(builder, luge::Builder::min_duration).flight().unwrap();
    let ns = case();
    assert_eq!(recording.stop().unwrap().calls(), u64::from(CALLS * ROUNDS) * imports.len() as u64);
    ns
}

fn main() {
    const LEAF: &[&str] = &["toupper(letter: i32) -> i32"];
    let floor = || best(|x| unsafe { (std::arch::asm!("rdtsc", "rdtsc", out("rax") _, out("rdx") _), x).1 });
    let never = (0..20).map(|_| leaf()).fold(f64::INFINITY, f64::min);
    let mut times = [f64::INFINITY; 7];
    for _ in 0..20 {
        let (kept, short) = (traced(LEAF, None, leaf), traced(LEAF, Some(Duration::from_secs(1)), leaf));
        let turn = [floor(), never, leaf(), kept, short, pair(), traced(&["malloc", "free"], None, pair)];
        times.iter_mut().zip(turn).for_each(|(best, time)| *best = best.min(time));
    }
    times.iter().for_each(|it| println!("{it}"));
}
