//! Runs the case on each line of its input for a while, and prints the process's CPU time for one round.

use std::hint::black_box;
use std::time::{Duration, Instant};

use luge::instrument_sled;

#[inline(always)]
fn compute(steps: u64, x: u64) -> u64 {
    (0..black_box(steps)).fold(x, |x, _| x.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ (x >> 29))
}

#[instrument_sled]
#[inline(never)]
fn plain(steps: u64, x: u64) -> u64 {
    compute(steps, x)
}

#[instrument_sled(args(x), ret)]
#[inline(never)]
fn with_numbers(steps: u64, x: u64) -> u64 {
    compute(steps, x)
}

#[instrument_sled(args(text))]
#[inline(never)]
fn with_text(steps: u64, x: u64, text: &str) -> u64 {
    compute(steps, x) + text.len() as u64
}

#[instrument_sled(args(digest = compute(steps, x)))]
#[inline(never)]
fn with_a_computed_argument(steps: u64, x: u64) -> u64 {
    compute(steps, x + 1)
}

fn round(case: &str, steps: u64) {
    let repeat = |call: &dyn Fn(u64) -> u64| _ = black_box((0..1000).fold(1, |x, _| call(x)));
    match case {
        "plain" => repeat(&|x| plain(steps, x)),
        "numbers" => repeat(&|x| with_numbers(steps, x)),
        "text" => repeat(&|x| with_text(steps, x, "/a/path/of/some/length")),
        "computed" => repeat(&|x| with_a_computed_argument(steps, x)),
        "import" => repeat(&|x| compute(steps, x) + unsafe { libc::getenv(c"PATH".as_ptr()) }.is_null() as u64),
        "threads" => std::thread::spawn(move || _ = black_box(plain(steps, 1))).join().unwrap(),
        _ => panic!("no case {case}"),
    }
}

fn processor_ns() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

fn main() {
    luge::listen().unwrap();
    println!("ready");
    for line in std::io::stdin().lines() {
        let line = line.unwrap();
        let (case, steps) = line.split_once(' ').unwrap();
        let (began, began_ns, mut rounds) = (Instant::now(), processor_ns(), 0.0);
        while began.elapsed() < Duration::from_millis(600) {
            round(case, steps.parse().unwrap());
            rounds += 1.0;
        }
        println!("{}", (processor_ns() - began_ns) / rounds);
    }
}
