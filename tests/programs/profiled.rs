//! Workloads whose counts are known, and whose times are known roughly. Build it with the compiler's sleds.

use std::hint::black_box;
use std::panic::{catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use luge::instrument_sled;

#[inline(always)]
fn work(steps: u32) -> u64 {
    (0..steps).fold(1u64, |sum, _| black_box(sum.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 3))
}

#[inline(always)]
fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Repeats `step` until the thread has had its processor for that long. Returns how often.
#[inline(always)]
fn repeat_for(ms: u64, step: impl Fn() -> u64) -> u64 {
    let (end, mut steps) = (cpu_time() + Duration::from_millis(ms), 0);
    while cpu_time() < end {
        (0..1000).for_each(|_| _ = black_box(step()));
        steps += 1000;
    }
    steps
}

#[inline(never)]
fn leaf(number: u64) -> u64 {
    black_box(number) + 1
}

#[inline(never)]
fn ends_in_a_jump(number: u64) -> u64 {
    leaf(number ^ 5)
}

#[instrument_sled]
#[inline(never)]
fn annotated(number: u64) -> u64 {
    black_box(number) + 2
}

#[inline(never)]
fn stall() {
    unsafe { libc::usleep(20_000) };
    black_box(());
}

#[inline(never)]
fn seldom_stalls(number: u64) -> u64 {
    if number % 1_000_000 == 999_999 {
        stall();
    }
    leaf(number) + 1
}

#[inline(never)]
fn often() {
    (0..3_000_000).for_each(|number| _ = black_box(leaf(number)));
}

#[inline(never)]
fn seldom() {
    (0..500_000).for_each(|number| _ = black_box(ends_in_a_jump(number) + annotated(number)));
}

#[inline(never)]
fn light() -> u64 {
    work(100)
}

#[inline(never)]
fn heavy() -> u64 {
    work(400)
}

#[inline(never)]
fn sleeps() {
    black_box(unsafe { libc::usleep(400_000) });
}

#[inline(never)]
fn spins(ms: u64, then: fn()) {
    repeat_for(ms, || work(100));
    then();
    black_box(());
}

/// Is counted by the time that it ends the process.
#[inline(never)]
fn may_end(is_last: bool, end: fn()) {
    if is_last {
        end();
    }
    black_box(());
}

fn end_in_a_counted_call(end: fn()) {
    (1..=1_000_000).for_each(|call| may_end(black_box(call) == 1_000_000, black_box(end)));
}

/// Each path of calls to a depth of 17 is another context.
#[inline(never)]
fn recurse<const SIDE: u8>(depth: u32) -> u64 {
    if depth == 0 { SIDE.into() } else { black_box(recurse::<0>(depth - 1) + recurse::<1>(depth - 1)) }
}

/// The same with other functions at each depth, so that there is nothing to fold.
macro_rules! levels {
    ($last:ident) => {
        #[inline(never)]
        fn $last<const SIDE: u8>() -> u64 { black_box(SIDE.into()) }
    };
    ($level:ident $next:ident $($rest:ident)*) => {
        #[inline(never)]
        fn $level<const SIDE: u8>() -> u64 { black_box($next::<0>() + $next::<1>()) }
        levels!($next $($rest)*);
    };
}
levels!(top l1 l2 l3 l4 l5 l6 l7 l8 l9 l10 l11 l12 l13 l14 l15 bottom);

#[inline(never)]
fn falls(depth: u32, panics: bool) -> u64 {
    match depth {
        0 if panics => resume_unwind(Box::new(())),
        0 => 1,
        _ => black_box(falls(depth - 1, panics)) + 1,
    }
}

#[inline(never)]
fn catches() {
    for call in 1..=500_000 {
        _ = catch_unwind(|| falls(black_box(2), call % 5000 == 0));
        black_box(leaf(call));
    }
}

#[inline(never)]
fn sometimes_annotated(number: u64) -> u64 {
    black_box(if number % 1000 == 0 { annotated(number) } else { leaf(number) })
}

static SIGNALS: AtomicU64 = AtomicU64::new(0);

#[inline(never)]
extern "C" fn on_signal(_: i32) {
    SIGNALS.fetch_add(1, Relaxed);
}

fn set_timer(microseconds: i64) {
    let interval = libc::timeval { tv_sec: 0, tv_usec: microseconds };
    let timer = libc::itimerval { it_interval: interval, it_value: interval };
    unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &timer, 0) };
}

#[inline(never)]
fn earlier(number: u64) -> u64 {
    black_box(number) + work(20)
}

#[inline(never)]
fn later(number: u64) -> u64 {
    black_box(number) - work(20)
}

#[inline(never)]
fn burst() {
    (0..200).for_each(|_| _ = black_box(heavy()));
}

#[inline(never)]
fn varies(is_long: bool) -> u64 {
    work(if is_long { 200_000 } else { 1 })
}

#[inline(never)]
fn job() {
    (0..1000).for_each(|call| _ = black_box(varies(black_box(call == 700))));
}

#[inline(never)]
fn outlasts() {
    black_box(repeat_for(600, || earlier(u64::MAX / 2)));
}

fn main() {
    match std::env::args().nth(1).unwrap().as_str() {
        "hot" => _ = (often(), seldom()),
        "shares" => _ = repeat_for(800, || light() + heavy()),
        "bursts" => (0..2000).for_each(|_| _ = (burst(), unsafe { libc::usleep(100) })),
        "brief" => (0..100).for_each(|_| std::thread::spawn(job).join().unwrap()),
        "outlasting" => outlasts(),
        "waits" => {
            let sleeper = std::thread::spawn(sleeps);
            spins(100, || ());
            sleeper.join().unwrap();
        }
        "exit" => spins(200, || end_in_a_counted_call(|| std::process::exit(0))),
        "kill" => spins(200, || end_in_a_counted_call(|| _ = unsafe { libc::raise(libc::SIGKILL) })),
        "recursion" => _ = black_box(recurse::<0>(black_box(17))),
        "wide" => _ = black_box(top::<0>()),
        "panics" => catches(),
        "mixed" => (0..2_000_000).for_each(|number| _ = black_box(sometimes_annotated(number))),
        "stalls" => (0..4_000_000).for_each(|number| _ = black_box(seldom_stalls(number))),
        "threads" => (0..4).for_each(|_| std::thread::spawn(often).join().unwrap()),
        "signals" => {
            unsafe { libc::signal(libc::SIGALRM, on_signal as *const () as usize) };
            set_timer(200);
            (0..10).for_each(|_| often());
            set_timer(0);
            println!("{SIGNALS:?}");
        }
        "phases" => println!("{:?}", [repeat_for(500, || earlier(u64::MAX / 2)), repeat_for(500, || later(u64::MAX))]),
        other => panic!("no case {other}"),
    }
}
