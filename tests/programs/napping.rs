//! Sleeps very briefly between cheap calls, for a second. So the thread keeps reading its CPU clock.

use std::time::{Duration, Instant};

#[luge::instrument_sled]
fn request() {}

#[luge::instrument_sled]
fn early() {}

fn main() {
    std::thread::spawn(early).join().unwrap();
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1) };
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(1) {
        request();
        std::thread::sleep(Duration::from_micros(20));
    }
}
