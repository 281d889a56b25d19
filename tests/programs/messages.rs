//! Logs in the way that its argument names.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::BufRead;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use luge::{instrument_sled, log};

luge::channel!(APP, size = 32 << 20, values(queue = "requests", heat = "°C"));
luge::channel!(FLOOD, size = 256 << 10);

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);
static LOGS_ALLOCATIONS: AtomicBool = AtomicBool::new(false);
static SIGNALS: AtomicU64 = AtomicU64::new(0);

struct Counting;

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, SeqCst);
        if LOGS_ALLOCATIONS.load(SeqCst) {
            log!(APP, "allocating {}", layout.size());
        }
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Farewell;

impl Drop for Farewell {
    fn drop(&mut self) {
        log!(APP, "in a destructor");
    }
}

thread_local!(static FAREWELL: Farewell = const { Farewell });

extern "C" fn on_alarm(_: i32) {
    log!(APP, "signal {}", SIGNALS.fetch_add(1, SeqCst));
}

fn awkward_places() {
    let before = ALLOCATIONS.load(SeqCst);
    unsafe { libc::signal(libc::SIGALRM, on_alarm as *const () as usize) };
    let every = |micros| {
        let time = libc::timeval { tv_sec: 0, tv_usec: micros };
        let timer = libc::itimerval { it_interval: time, it_value: time };
        unsafe { libc::setitimer(libc::ITIMER_REAL, &timer, std::ptr::null_mut()) };
    };
    every(50);
    (0..100_000).for_each(|number| log!(APP, "main {number}"));
    while SIGNALS.load(SeqCst) == 0 {}
    every(0);
    assert_eq!(ALLOCATIONS.load(SeqCst), before);
    LOGS_ALLOCATIONS.store(true, SeqCst);
    std::hint::black_box(vec![1u8; 12345]);
    LOGS_ALLOCATIONS.store(false, SeqCst);
    std::thread::spawn(|| FAREWELL.with(|_| ())).join().unwrap();
    println!("{}", SIGNALS.load(SeqCst));
}

/// Each message is logged after the one before, by whichever thread, in whichever channel.
fn turns() {
    let next = std::sync::Mutex::new(0);
    let take_turns = || {
        for _ in 0..500 {
            let mut next = next.lock().unwrap();
            if *next % 3 == 0 { log!(FLOOD, Warn, "{}", *next) } else { log!(APP, "{}", *next) }
            *next += 1;
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(take_turns)));
}

#[instrument_sled]
fn inner() {
    log!(APP, Warn, "inside <\"inner\">");
    APP.queue.set(-3);
    APP.heat.set(21.5);
}

#[instrument_sled]
fn outer() {
    log!(APP, "before");
    inner();
    log!(APP, "after");
}

fn forked() {
    log!(APP, "before the fork");
    match unsafe { libc::fork() } {
        0 => {
            log!(APP, "in the child");
            luge::dump("child.luge").unwrap();
            unsafe { libc::_exit(0) }
        }
        _ => _ = unsafe { libc::wait(std::ptr::null_mut()) },
    }
    log!(APP, "in the parent");
}

fn with_a_ring_file() {
    extern "C" fn in_child() {
        (0..1000).for_each(|_| outer());
    }
    let mappings = || std::fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    let before = mappings();
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    let recording = luge::Recording::builder().min_duration(Duration::ZERO).ring_file("ring").flight().unwrap();
    inner();
    forked();
    inner();
    recording.snapshot("filed.luge").unwrap();
    recording.stop().unwrap();
    println!("{}", mappings() - before);
}

fn main() {
    match std::env::args().nth(1).unwrap().as_str() {
        "awkward" => awkward_places(),
        "turns" => turns(),
        "calls" => {
            log!(APP, "outside");
            outer();
        }
        "fork" => forked(),
        "filed" => with_a_ring_file(),
        "long" => log!(APP, "{} {:?} {}", "é".repeat(5000), vec![7u8; 9000], 1),
        "flood" => {
            std::thread::spawn(|| log!(APP, "started")).join().unwrap();
            std::thread::sleep(Duration::from_millis(100));
            (0..100_000).for_each(|number| log!(FLOOD, "{number} of many"));
        }
        "echo" => {
            println!("done");
            for line in std::io::stdin().lock().lines().map(Result::unwrap) {
                log!(APP, Debug, "quietly {line}");
                log!(APP, Warn, "loudly {line:>4}\x1b");
                println!("done");
            }
        }
        other => panic!("{other}"),
    }
    luge::dump("box.luge").unwrap_or_else(|error| println!("{error}"));
}
