//! A program with no attribute, for the compiler's sleds. Its first argument says what it does.

use std::hint::black_box;
use std::io::BufRead;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

#[inline(never)]
fn leaf(x: u64) -> u64 {
    black_box(x) ^ x >> 3
}

#[inline(never)]
fn ends_in_a_jump(x: u64) -> u64 {
    leaf(x + 1)
}

#[inline(never)]
fn nested<T: Default>(inner: &dyn Fn()) -> T {
    black_box(inner)();
    black_box(T::default())
}

#[inline(never)]
fn falls(depth: u32) -> u32 {
    if depth == 0 {
        std::panic::resume_unwind(Box::new(()));
    }
    black_box(falls(depth - 1)) + 1
}

#[inline(never)]
fn goes_on() {
    black_box(());
}

#[inline(never)]
fn catches() {
    for _ in 0..10 {
        assert!(std::panic::catch_unwind(|| falls(black_box(3))).is_err());
        goes_on();
    }
}

#[inline(never)]
#[luge::instrument_sled]
fn annotated() {
    black_box(());
}

fn calls() {
    for x in 0..1000 {
        black_box(ends_in_a_jump(black_box(x)));
    }
    let sleeps = || std::thread::sleep(std::time::Duration::from_millis(50));
    nested::<u8>(&|| _ = nested::<u16>(&sleeps));
    annotated();
}

/// Switches everything on and off under running threads, with and without a handler.
fn toggles() {
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    static HANDLED: AtomicU64 = AtomicU64::new(0);
    let work = || {
        while !IS_OVER.load(Relaxed) {
            let x = black_box(77);
            assert_eq!(ends_in_a_jump(x), 78 ^ 78 >> 3);
            drop(black_box(Box::new(x)));
        }
    };
    let threads = [(); 2].map(|()| std::thread::spawn(work));
    for round in 0..100 {
        let count = |_: &luge::Event| _ = HANDLED.fetch_add(1, Relaxed);
        let handler = (round % 2 == 0).then(|| unsafe { luge::Handler::install("*::leaf", count) }.unwrap());
        let builder = luge::Recording::builder().only("*::leaf").only("*jump").import("malloc").import("free");
        let recording = if round < 90 { builder } else { builder.proc_mem() }.budget(100).flight().unwrap();
        ends_in_a_jump(black_box(1));
        let summary = recording.stop().unwrap();
        assert!(summary.calls() >= 2 && summary.warnings().is_empty() && summary.lost_events() == 0, "{summary:?}");
        drop(handler);
    }
    IS_OVER.store(true, Relaxed);
    threads.into_iter().for_each(|it| it.join().unwrap());
    assert!(HANDLED.load(Relaxed) >= 100);
}

/// For each line, allocates that many blocks of 1,000 bytes.
#[inline(never)]
fn serves() {
    luge::listen().unwrap();
    println!("ready");
    for line in std::io::stdin().lock().lines() {
        (0..line.unwrap().parse().unwrap()).for_each(|_| allocates(1000));
        println!("done");
    }
}

#[inline(never)]
fn allocates(size: usize) {
    unsafe { libc::free(black_box(libc::malloc(size))) };
    black_box(());
}

#[inline(never)]
fn reads() {
    let mut byte = 0u8;
    unsafe {
        let file = libc::open(c"/dev/zero".as_ptr(), libc::O_RDONLY);
        assert_eq!(libc::read(file, (&raw mut byte).cast(), 1), 1);
        assert_eq!(libc::read(-1, (&raw mut byte).cast(), 7), -1);
        assert_eq!(*libc::__errno_location(), libc::EBADF);
        assert_eq!(libc::open(black_box(8usize) as _, libc::O_RDONLY), -1);
        assert_eq!(*libc::__errno_location(), libc::EFAULT);
    }
}

/// Records all that luge itself could call, and makes a few such calls of its own.
fn records_itself(is_stream: bool) {
    let builder = luge::Recording::builder().only("*::allocates").import("*").on_full(luge::OnFull::Wait).buffer(64_000).budget(100);
    let recording = if is_stream { builder.stream("trace.luge") } else { builder.flight() }.unwrap();
    (0..20_000).for_each(|_| allocates(8));
    if !is_stream {
        recording.snapshot("other.luge").unwrap();
        recording.snapshot("trace.luge").unwrap();
    }
    drop(recording);
}

#[inline(never)]
fn sleeps() {
    std::thread::sleep(std::time::Duration::from_millis(100));
    black_box(());
}

#[inline(never)]
fn spins() {
    let used_ns = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
        time.tv_sec * 1_000_000_000 + time.tv_nsec
    };
    let began_ns = used_ns();
    while used_ns() - began_ns < 50_000_000 {}
}

#[inline(never)]
fn request() {
    sleeps();
    spins();
    black_box(());
}

include!("forbid.rs");

fn main() {
    match std::env::args().nth(1).unwrap().as_str() {
        "calls" => calls(),
        "panics" => catches(),
        "toggles" => toggles(),
        "serves" => serves(),
        "reads" => reads(),
        "allocates" => {
            (0..300).for_each(|_| allocates(1 << 20));
            drop(black_box(vec![1u8; 100 << 20]));
        }
        "stream" => records_itself(true),
        "flight" => records_itself(false),
        "request" => std::thread::scope(|scope| _ = (scope.spawn(request), request())),
        "forbidden" => {
            forbid(libc::SYS_perf_event_open);
            let _recording = luge::Recording::builder().switches().stream("trace.luge").unwrap();
            request();
        }
        other => panic!("{other}"),
    }
}
