//! What tracing costs on this processor, where a traced call cannot time that itself.

use core::hint::black_box;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use luge_format::Ticks;
use luge_format::contexts::Calibration;
use luge_sys::arch::cpu::{self, SaveArea};
use luge_sys::arch::own_mark;
use luge_sys::clock;
use zerocopy::FromZeros;

/// The least cost of a thousand timed calls that has been measured.
static LEAST: AtomicU64 = AtomicU64::new(u64::MAX);

/// Estimates the cost of a thousand traced calls, as a tenth more than [imitations](cpu::imitate_event) of their events. Measuring
/// takes some 100 microseconds.
///
/// Other work on the same core slows a try down, so the least that the process has seen counts.
pub fn cost_of_1000_calls() -> Ticks {
    const TRIES: usize = 40;
    const PARTS: u64 = 10;
    for _ in 0..TRIES {
        let began = clock::now();
        let mut latest = began;
        for _ in 0..2200 / PARTS {
            latest = Ticks(black_box(cpu::imitate_event()));
        }
        LEAST.fetch_min(latest.since(began).0 * PARTS, Relaxed);
    }
    Ticks(LEAST.load(Relaxed))
}

/// The same for counted calls. Their `calibration` is of one moment, when other work may have slowed the core.
pub fn cost_of_1000_counted_calls(calibration: Calibration) -> Ticks {
    const MOST_PERCENT_OF_TIMED: u64 = 60;
    calibration.counted.min(Ticks(LEAST.load(Relaxed) / 100 * MOST_PERCENT_OF_TIMED))
}

/// What it costs to get from a trampoline into Rust.
#[derive(Clone, Copy)]
pub struct Overheads {
    /// One read of the clock.
    pub clock: Ticks,
    /// Entering Rust from a sled that is a C call.
    pub c_call: Ticks,
    /// Entering Rust from a sled at which every register is live.
    pub saving_everything: Ticks,
}

/// The least that one round of `work` takes.
fn time(work: &mut dyn FnMut()) -> Ticks {
    const TRIES: usize = 4;
    const ROUNDS: u64 = 8;
    let mut least = u64::MAX;
    for _ in 0..TRIES {
        let began = clock::now();
        (0..ROUNDS).for_each(|_| work());
        least = least.min(clock::now().since(began).0 / ROUNDS);
    }
    Ticks(least)
}

impl Overheads {
    /// Measures the overheads, which takes some 20 microseconds.
    pub fn measure() -> Self {
        let mut area = SaveArea::new_zeroed();
        // The program's code has no mark. On some processors setting the mark is slow only if that
        // changes it, so timing with the mark on would miss most of the cost.
        own_mark::without_mark(|| Self {
            clock: time(&mut || _ = black_box(clock::now())),
            c_call: time(&mut || area.enter_as_c_call()),
            saving_everything: time(&mut || area.save_and_restore()),
        })
    }
}
