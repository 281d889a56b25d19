//! Calls a very hot function, until a budget has unpatched it or a second has passed.

use std::hint::black_box;
use std::time::{Duration, Instant};

use luge::instrument_sled;

#[instrument_sled]
#[inline(never)]
fn hot(depth: u64) -> u64 {
    if depth == 0 { 1 } else { black_box(hot(depth - 1)) + 1 }
}

#[instrument_sled]
fn request() {
    let began = Instant::now();
    while began.elapsed() < Duration::from_millis(1) {
        assert_eq!(hot(black_box(9)), 10);
    }
}

fn main() {
    let has = |word| std::env::args().any(|it| it == word);
    let recording = has("own").then(|| luge::Recording::builder().flight().unwrap());
    let code = || unsafe { (hot as *const [u8; 32]).read_volatile() };
    let (patched, began, mut requests) = (code(), Instant::now(), 0);
    let patience = Duration::from_secs(if has("briefly") { 1 } else { 30 });
    let mut serve = || {
        if has("threads") { std::thread::spawn(request).join().unwrap() } else { request() }
        requests += 1;
    };
    while code() == patched && began.elapsed() < patience {
        serve();
    }
    (0..20).for_each(|_| serve());
    println!("{requests}");
    if let Some(recording) = recording {
        recording.snapshot("trace.luge").unwrap();
        assert_eq!(recording.stop().unwrap().shed(), ["budget::hot"]);
    }
}
