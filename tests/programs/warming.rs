//! Calls a function ever more often, until a budget has unpatched it.

use std::hint::black_box;
use std::time::{Duration, Instant};

#[luge::instrument_sled]
#[inline(never)]
fn hot(steps: u32) -> u64 {
    (0..steps).fold(1u64, |sum, _| black_box(sum.wrapping_mul(3)))
}

fn main() {
    let code = || unsafe { (hot as *const [u8; 32]).read_volatile() };
    let (patched, began) = (code(), Instant::now());
    while code() == patched && began.elapsed() < Duration::from_secs(30) {
        // The calls get twice as short every 600 ms.
        let steps = 2000.0 * 0.5f64.powf(began.elapsed().as_secs_f64() / 0.6);
        (0..100).for_each(|_| _ = black_box(hot(steps as u32)));
    }
}
