//! Prints the nanoseconds of a call of a leaf function, and of two reads of the clock, in the best round of each.

use std::hint::black_box;
use std::time::Instant;

const CALLS_PER_ROUND: u32 = 100_000;
const ROUNDS: usize = 200;

#[inline(never)]
fn leaf(x: u64) -> u64 {
    x.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ (x >> 29)
}

#[inline(always)]
fn two_clock_reads(x: u64) -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::asm!("rdtsc", "rdtsc", out("rax") _, out("rdx") _, options(nomem, nostack)) };
    x
}

#[inline(always)]
fn best(call: impl Fn(u64) -> u64) -> f64 {
    let mut best = f64::INFINITY;
    for _ in 0..ROUNDS {
        let began = Instant::now();
        black_box((0..CALLS_PER_ROUND).fold(black_box(1), |x, _| call(x)));
        best = best.min(began.elapsed().as_nanos() as f64 / f64::from(CALLS_PER_ROUND));
    }
    best
}

fn main() {
    println!("[{}, {}]", best(leaf), best(two_clock_reads));
}
