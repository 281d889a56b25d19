//! Traced calls on stacks that a library switches, and calls that only look like that.

use std::hint::black_box;
use std::time::{Duration, Instant};

use corosensei::{Coroutine, Yielder};
use luge::instrument_sled;

#[instrument_sled]
fn leaf() {}

#[instrument_sled]
fn task(yielder: &Yielder<(), ()>, _: ()) {
    leaf();
    yielder.suspend(());
    leaf();
}

/// An optimised build may pass one sled before it makes room for the array, and the other after.
#[instrument_sled]
#[inline(never)]
fn large(depth: u8) -> u8 {
    if depth == 0 {
        return 0;
    }
    black_box(&[depth; 40_000])[7] ^ large(depth - 1)
}

fn main() {
    let [mut first, mut second] = [(); 2].map(|()| Coroutine::new(task));
    let outside = Instant::now();
    first.resume(());
    let inside = Instant::now();
    std::thread::sleep(Duration::from_millis(20));
    second.resume(());
    let inside = inside.elapsed();
    first.resume(());
    let outside = outside.elapsed();
    std::thread::sleep(Duration::from_millis(40));
    second.resume(());
    leaf();
    (0..100).for_each(|_| _ = black_box(large(black_box(2))));
    println!("[{}, {}]", inside.as_nanos(), outside.as_nanos());
}
