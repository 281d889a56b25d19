//! Calls a leaf in batches of ten, with a `getppid` after each. The argument says which leaf, and how it is traced.

use std::hint::black_box;
use std::time::Duration;

#[inline(never)]
fn plain(x: u64) -> u64 {
    x.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ x >> 29
}

#[luge::instrument_sled]
#[inline(never)]
fn traced(x: u64) -> u64 {
    x.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ x >> 29
}

fn main() {
    let case = std::env::args().nth(1).unwrap();
    let min_duration = match case.as_str() {
        "stored" => Some(Duration::ZERO),
        "short" => Some(Duration::from_secs(1)),
        _ => None,
    };
    let builder = || luge::Recording::builder().timing(luge::Timing::All).budget(100);
    let _recording = min_duration.map(|least| builder().min_duration(least).flight().unwrap());
    let leaf: fn(u64) -> u64 = black_box(if case == "plain" { plain } else { traced });
    for _ in 0..500 {
        black_box((0..black_box(10)).fold(1, |x, _| leaf(x)));
        unsafe { libc::getppid() };
    }
}
