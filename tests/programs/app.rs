//! A small service. It works once, or with `serve` does so for each line of its input.

use std::io::BufRead;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use luge::{instrument_sled, log};

luge::channel!(NET);

static QUEUED: AtomicI64 = AtomicI64::new(-2);
luge::expose!(QUEUED);

struct Db;

impl Db {
    #[instrument_sled(args(key), ret)]
    fn get(&self, key: i64) -> Option<u64> {
        (key % 5 != 0).then_some(key.unsigned_abs())
    }
}

#[instrument_sled]
fn audit(key: i64) {
    log!(NET, Warn, "auditing {key} for {}", "admin");
    Db.get(-key);
    std::thread::sleep(Duration::from_millis(2));
}

#[instrument_sled(args(path), ret(len = ret.len()))]
fn handle(path: &str, key: i64) -> String {
    if path.starts_with("/admin") {
        audit(key);
    }
    "x".repeat(Db.get(key).unwrap_or(0) as usize)
}

#[instrument_sled(args(polls), ret)]
async fn fetch(mut polls: u32) -> u32 {
    std::future::poll_fn(|_| (polls -= 1, if polls == 0 { Poll::Ready(7) } else { Poll::Pending }).1).await
}

#[instrument_sled]
#[inline(never)]
fn spin() {}

/// 3 threads, each with 100 requests, of which 2 are an admin's; and 3 futures.
fn work() {
    let requests = || (1..=100).for_each(|key| _ = handle(if key % 50 == 1 { "/admin" } else { "/" }, key % 20));
    std::thread::scope(|scope| {
        (0..3).for_each(|at| _ = std::thread::Builder::new().name(format!("worker-{at}")).spawn_scoped(scope, requests));
    });
    QUEUED.fetch_add(1, Relaxed);
    for polls in 1..=3 {
        let mut future = std::pin::pin!(fetch(polls));
        while future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {}
    }
}

fn main() {
    if std::env::args().count() == 1 {
        return work();
    }
    luge::listen().unwrap();
    println!("done");
    for line in std::io::stdin().lock().lines().map(Result::unwrap) {
        match line.parse() {
            Ok(calls) => (0..calls).for_each(|_: u64| spin()),
            Err(_) => work(),
        }
        println!("done");
    }
}
