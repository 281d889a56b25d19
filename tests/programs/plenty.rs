//! Makes far more calls and messages than a small trace holds, in the way that its argument says.

use std::hint::black_box;
use std::io::BufRead;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

luge::channel!(LOG, size = 64 << 10);

#[luge::instrument_sled]
fn leaf(number: u64) -> u64 {
    black_box(number)
}

#[luge::instrument_sled]
fn batch(calls: u64) {
    for number in 0..calls {
        leaf(number);
    }
    luge::log!(LOG, "made {calls} calls");
}

#[luge::instrument_sled]
fn never_returns() {
    (0..1000).for_each(|_| batch(200));
    std::process::exit(0);
}

fn block_signals() {
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
    }
}

/// Makes a batch of calls for each line of input, and answers it.
fn answer_lines() {
    println!("ready");
    for line in std::io::stdin().lock().lines() {
        batch(line.unwrap().parse().unwrap());
        println!("done");
    }
}

fn main() {
    match &*std::env::args().nth(1).unwrap() {
        "calls" => (0..1000).for_each(|_| batch(200)),
        "threads" => (0..4000).for_each(|_| std::thread::spawn(|| batch(50)).join().unwrap()),
        "threads later" => {
            println!("ready");
            std::io::stdin().read_line(&mut String::new()).unwrap();
            (0..4000).for_each(|_| std::thread::spawn(|| batch(50)).join().unwrap());
        }
        "pause" => {
            // The pause is long enough for the unfinished block to be captured.
            (0..2).for_each(|_| batch(200));
            std::thread::sleep(std::time::Duration::from_secs(1));
            std::thread::spawn(|| (0..997).for_each(|_| batch(200))).join().unwrap();
            std::thread::sleep(std::time::Duration::from_millis(100));
            batch(200);
        }
        "forks" => {
            for _ in 0..20 {
                if unsafe { libc::fork() } == 0 {
                    return (0..50).for_each(|_| batch(200));
                }
            }
            while unsafe { libc::wait(&mut 0) } > 0 {}
        }
        "api" => {
            let builder = luge::Recording::builder().min_duration(std::time::Duration::ZERO);
            assert!(builder.clone().max_size(10).stream("trace.luge").is_err());
            let recording = builder.max_size(300_000).stream("trace.luge").unwrap();
            (0..1000).for_each(|_| batch(200));
            let summary = recording.stop().unwrap();
            assert!(summary.lost_events() > 0 && summary.warnings()[0].contains("size limit"));
        }
        "exit" => never_returns(),
        "input" => answer_lines(),
        "blocked" => {
            block_signals();
            answer_lines();
        }
        "busy" => {
            static IS_OVER: AtomicBool = AtomicBool::new(false);
            block_signals();
            let worker = std::thread::spawn(|| {
                let mut batches = 0u64;
                while !IS_OVER.load(Relaxed) {
                    batch(100);
                    batches += 1;
                }
                batches
            });
            answer_lines();
            IS_OVER.store(true, Relaxed);
            println!("{}", worker.join().unwrap());
        }
        other => panic!("{other}"),
    }
}
