//! Luge's cases. Each gives nanoseconds a call, and checks that every call was counted.

use std::future::poll_fn;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::sync::{Arc, Barrier};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use luge::{Builder, OnFull, Recording, instrument_sled};

use crate::{CALLS_PER_ROUND, ROUNDS_PER_TURN, best, best_of, mix, time};

pub const KEEP_ALL: Duration = Duration::ZERO;
pub const KEEP_NONE: Duration = Duration::from_secs(1);
const CALLS_PER_TURN: u64 = CALLS_PER_ROUND as u64 * ROUNDS_PER_TURN as u64;

#[instrument_sled]
#[inline(never)]
fn traced(x: u64) -> u64 {
    mix(x)
}

#[instrument_sled(args(x, y))]
#[inline(never)]
fn traced_with_arguments(x: u64, y: u64) -> u64 {
    mix(x) ^ y
}

fn in_flight(min_duration: Duration, calls: u64, run: impl FnOnce() -> f64) -> f64 {
    in_flight_of(Recording::builder().min_duration(min_duration), calls, run)
}

fn in_flight_of(builder: Builder, calls: u64, run: impl FnOnce() -> f64) -> f64 {
    let recording = builder.budget(100).flight().unwrap();
    let ns = run();
    let summary = recording.stop().unwrap();
    assert_eq!((summary.calls(), summary.lost_events()), (calls, 0));
    ns
}

pub fn off() -> f64 {
    best(traced)
}

pub fn leaf(min_duration: Duration) -> f64 {
    in_flight(min_duration, CALLS_PER_TURN, || best(traced))
}

pub fn with_arguments(min_duration: Duration) -> f64 {
    let y = black_box(7);
    in_flight(min_duration, CALLS_PER_TURN, || best(|x| traced_with_arguments(x, y)))
}

async fn never_ready() {
    let mut x = 1;
    poll_fn(|_| {
        x = black_box(mix(x));
        Poll::Pending
    })
    .await
}

#[instrument_sled]
async fn traced_never_ready() {
    never_ready().await;
}

fn polls(mut future: Pin<&mut dyn Future<Output = ()>>) -> f64 {
    let mut context = Context::from_waker(Waker::noop());
    best(|x| x + u64::from(future.as_mut().poll(&mut context).is_ready()))
}

pub fn plain_poll() -> f64 {
    polls(black_box(pin!(never_ready())))
}

pub fn poll() -> f64 {
    in_flight(KEEP_ALL, 1, dormant_poll)
}

pub fn short_poll() -> f64 {
    in_flight_of(Recording::builder().min_duration(KEEP_NONE).no_waits(), 1, dormant_poll)
}

pub fn dormant_poll() -> f64 {
    polls(black_box(pin!(traced_never_ready())))
}

/// A task that costs next to nothing to wake.
struct Task;

impl Wake for Task {
    fn wake(self: Arc<Self>) {}

    fn wake_by_ref(self: &Arc<Self>) {
        black_box(self);
    }
}

/// Wakes a task, once a traced future has shown its waker.
pub fn plain_wake() -> f64 {
    let waker = black_box(Waker::from(Arc::new(Task)));
    assert!(pin!(traced_never_ready()).poll(&mut Context::from_waker(&waker)).is_pending());
    best(|x| {
        waker.wake_by_ref();
        mix(x)
    })
}

pub fn wake() -> f64 {
    in_flight(KEEP_NONE, 1, plain_wake)
}

/// From before the start until the file is closed.
pub fn streamed() -> f64 {
    const CALLS: u32 = 10_000_000;
    let file = tempfile::NamedTempFile::new().unwrap();
    let began = Instant::now();
    let recording = Recording::builder().min_duration(KEEP_ALL).on_full(OnFull::Wait);
    let recording = recording.stream(file.path()).unwrap();
    time(CALLS, traced);
    let summary = recording.stop().unwrap();
    let took = began.elapsed();
    assert_eq!((summary.calls(), summary.lost_events()), (CALLS.into(), 0));
    assert!(file.path().metadata().unwrap().len() > u64::from(CALLS) * 16);
    took.as_nanos() as f64 / f64::from(CALLS)
}

/// From the first thread's start to the last one's end, over the calls of all.
pub fn on_threads(threads: u32) -> f64 {
    const CALLS: u32 = 4 * CALLS_PER_ROUND;
    let round = || {
        let ready = Barrier::new(threads as usize);
        let run = || {
            ready.wait();
            (Instant::now(), time(CALLS, traced), Instant::now())
        };
        let spans: Vec<_> = thread::scope(|scope| {
            let running: Vec<_> = (0..threads).map(|_| scope.spawn(run)).collect();
            running.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        let took =
            spans.iter().map(|it| it.2).max().unwrap() - spans.iter().map(|it| it.0).min().unwrap();
        took.as_nanos() as f64 / f64::from(CALLS * threads)
    };
    in_flight(KEEP_ALL, 4 * CALLS_PER_TURN * u64::from(threads), || best_of(round))
}
