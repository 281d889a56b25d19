//! For each line of its input, times the calls that it names, and prints what each took.

use std::hint::black_box;
use std::time::Instant;

#[luge::instrument_sled]
#[inline(never)]
fn leaf(x: u64) -> u64 {
    x.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ (x >> 29)
}

#[luge::instrument_sled(args(key = x % 64))]
#[inline(never)]
fn keyed(x: u64) -> u64 {
    x.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ (x >> 29)
}

#[unsafe(no_mangle)]
#[inline(never)]
fn probed(x: u64) -> u64 {
    // The kernel emulates this, where it would have to step over most instructions.
    unsafe { std::arch::asm!("nop", options(nomem, nostack)) };
    x.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ (x >> 29)
}

fn two_clock_reads(x: u64) -> u64 {
    unsafe { std::arch::asm!("rdtsc", "rdtsc", out("rax") _, out("rdx") _, options(nomem, nostack)) };
    x
}

/// The best of 50 rounds.
#[inline(never)]
fn time(calls: u32, call: impl Fn(u64) -> u64) -> f64 {
    let round = |_| {
        let began = Instant::now();
        black_box((0..calls).fold(black_box(1), |x, _| call(x)));
        began.elapsed().as_nanos() as f64 / f64::from(calls)
    };
    (0..50).map(round).fold(f64::INFINITY, f64::min)
}

fn main() {
    luge::listen().unwrap();
    println!("ready");
    for line in std::io::stdin().lines() {
        let ns = match line.unwrap().as_str() {
            "floor" => time(50_000, two_clock_reads),
            "leaf" => time(50_000, leaf),
            "keyed" => time(50_000, keyed),
            _ => time(1_000, probed),
        };
        println!("{ns}");
    }
}
