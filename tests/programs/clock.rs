//! Runs on a faulty counter: each read of it traps, and a handler answers.

mod counter;

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use counter::true_count;
use luge::instrument_sled;

/// An hour or so.
const FAR: i64 = 10_000_000_000_000;

/// The counter advances by so much at a time.
static STEP: AtomicU64 = AtomicU64::new(1);
static OFFSET: AtomicI64 = AtomicI64::new(0);
/// From when it runs at half speed.
static SLOW_FROM: AtomicU64 = AtomicU64::new(u64::MAX);

fn answer(address: u64) -> u64 {
    let count = true_count();
    // The system's clock reads the counter too, and stays right.
    if !counter::is_in_program(address) {
        return count;
    }
    let count = count / STEP.load(Relaxed) * STEP.load(Relaxed);
    (count - count.saturating_sub(SLOW_FROM.load(Relaxed)) / 2).wrapping_add_signed(OFFSET.load(Relaxed))
}

#[instrument_sled]
fn call(inside: &dyn Fn()) {
    std::thread::sleep(Duration::from_millis(2));
    inside();
}

#[instrument_sled]
async fn future() {
    let mut polls = [Poll::Pending, Poll::Ready(())].into_iter();
    std::future::poll_fn(|_| polls.next().unwrap()).await;
}

#[instrument_sled]
fn still_open(inside: &dyn Fn()) {
    inside();
}

/// Spins until the counter, which is read here with no trap, has advanced by `counts`.
#[instrument_sled]
fn brief(counts: u64) {
    let began = true_count();
    while true_count() - began < counts {}
}

#[instrument_sled]
fn all_brief(counts: u64) {
    (0..2000).for_each(|_| brief(counts));
}

/// A trap takes far longer than a step of 42 ns, so the steps and the calls are all made longer in proportion.
fn with_coarse_counter() {
    counter::take_over(answer);
    let began = true_count();
    std::thread::sleep(Duration::from_millis(20));
    let step = (true_count() - began) / 20;
    STEP.store(step, Relaxed);
    let builder = luge::Recording::builder().min_duration(Duration::ZERO).timing(luge::Timing::All);
    let recording = builder.budget(100).flight().unwrap();
    all_brief(step / 4);
    recording.snapshot("trace.luge").unwrap();
}

fn main() {
    let case = std::env::args().nth(1).unwrap();
    if case == "coarse" {
        return with_coarse_counter();
    }
    let recording = luge::Recording::builder().min_duration(Duration::ZERO).budget(100).flight().unwrap();
    if case == "true" {
        call(&|| ());
        return recording.snapshot("trace.luge").unwrap();
    }
    counter::take_over(answer);
    let fault = || match case.as_str() {
        "back" => _ = OFFSET.fetch_sub(1_000_000_000, Relaxed),
        "ahead" => _ = OFFSET.fetch_add(FAR, Relaxed),
        "cores" => OFFSET.store(FAR - OFFSET.load(Relaxed), Relaxed),
        "slow" => _ = SLOW_FROM.fetch_min(true_count(), Relaxed),
        other => panic!("no case {other}"),
    };
    still_open(&|| {
        for _ in 0..2 {
            call(&|| (call(&fault), call(&|| ())).0);
            let mut future = std::pin::pin!(future());
            let mut poll = || future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            assert!(poll().is_pending());
            fault();
            assert!(poll().is_ready());
        }
        recording.snapshot("trace.luge").unwrap();
    });
}
