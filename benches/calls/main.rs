//! What one call costs, beside two bare reads of the clock and beside other tracers.
//!
//! Every case is timed in many short rounds, in turn with the others, and its best round counts:
//! a neighbour on the same core can only make a round slower.

mod ours;
mod peers;
#[path = "../table.rs"]
mod table;

use std::hint::black_box;
use std::time::Instant;

use table::Target::{self, AtLeast, AtMost};

/// Enough to fill and hand over dozens of blocks.
const CALLS_PER_ROUND: u32 = 100_000;
const ROUNDS_PER_TURN: usize = 20;
const TURNS: usize = 20;

/// The work of every traced leaf.
#[inline(always)]
fn mix(x: u64) -> u64 {
    x.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ (x >> 29)
}

/// Nanoseconds for each of `calls` calls, each of which needs the last one's result.
#[inline(never)]
fn time(calls: u32, mut call: impl FnMut(u64) -> u64) -> f64 {
    let began = Instant::now();
    black_box((0..calls).fold(black_box(1), |x, _| call(x)));
    began.elapsed().as_nanos() as f64 / f64::from(calls)
}

fn best_of(mut round: impl FnMut() -> f64) -> f64 {
    (0..ROUNDS_PER_TURN).map(|_| round()).fold(f64::INFINITY, f64::min)
}

fn best(mut call: impl FnMut(u64) -> u64) -> f64 {
    best_of(|| time(CALLS_PER_ROUND, &mut call))
}

#[inline(never)]
fn plain(x: u64) -> u64 {
    mix(x)
}

fn two_clock_reads(x: u64) -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    #[allow(unsafe_code)]
    unsafe {
        std::arch::asm!("rdtsc", "rdtsc", out("rax") _, out("rdx") _, options(nomem, nostack));
    }
    x
}

fn main() {
    let xray = peers::XRay::build();
    let cases: [&dyn Fn() -> f64; 20] = [
        &|| best(two_clock_reads),
        &|| best(plain),
        &ours::off,
        &|| ours::leaf(ours::KEEP_ALL),
        &|| ours::leaf(ours::KEEP_NONE),
        &|| ours::with_arguments(ours::KEEP_ALL),
        &ours::plain_poll,
        &ours::poll,
        &ours::short_poll,
        &ours::dormant_poll,
        &ours::plain_wake,
        &ours::wake,
        &ours::streamed,
        &|| ours::on_threads(1),
        &|| ours::on_threads(2),
        &|| xray.added(),
        &peers::tracing,
        &|| peers::fastrace(false),
        &|| peers::fastrace(true),
        &peers::puffin,
    ];
    let mut times = [f64::INFINITY; 20];
    for _ in 0..TURNS {
        times.iter_mut().zip(cases).for_each(|(best, case)| *best = best.min(case()));
    }
    let [floor, plain, off, kept, short, arguments, plain_poll, kept_poll, short_poll, rest @ ..] =
        times;
    let [dormant_poll, plain_wake, wake, rest @ ..] = rest;
    let [streamed, one_thread, two_threads, xray, tracing, fastrace, collected, puffin] = rest;

    table::heading();
    let on = |measure, added: f64, target| {
        table::row(measure, &format!("{added:.1} ns"), added / floor, "× floor", target)
    };
    on("The floor: two `rdtsc`", floor, Target::None);
    table::row(
        "Off",
        &format!("{off:.2} ns against {plain:.2}"),
        off - plain,
        "ns added",
        AtMost(0.5),
    );
    on("Flight, every call kept", kept - plain, AtMost(1.15));
    on("Flight, every call short", short - plain, AtMost(1.15));
    on("Two integer arguments, kept", arguments - plain, AtMost(1.6));
    let measured = format!("{dormant_poll:.2} ns against {plain_poll:.2}");
    table::row("One poll, off", &measured, dormant_poll - plain_poll, "ns added", Target::None);
    on("One poll that suspends", kept_poll - plain_poll, AtMost(1.3));
    on("One short poll, with `no_waits`", short_poll - plain_poll, AtMost(1.3));
    on("One wake", wake - plain_wake, AtMost(1.0));
    on("Streaming every call, whole run", streamed - plain, AtMost(2.0));
    let rates = format!("{:.0} against {:.0} M calls/s", 1e3 / two_threads, 1e3 / one_thread);
    table::row(
        "Two threads against one",
        &rates,
        one_thread / two_threads,
        "× the calls",
        AtLeast(1.8),
    );
    for (peer, added) in [
        ("LLVM XRay 19, flight mode", xray),
        ("`tracing`, bare registry", tracing - plain),
        ("`fastrace`, calling thread only", fastrace - plain),
        ("`fastrace`, with its collector", collected - plain),
        ("`puffin`", puffin - plain),
    ] {
        table::row(peer, &format!("{added:.0} ns"), added / (kept - plain), "× luge", AtLeast(3.0));
    }
}
