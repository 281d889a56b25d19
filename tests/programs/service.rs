//! Runs until its input closes. For each line, it makes that many requests and says "done".

use std::task::{Context, Poll, Waker};
use std::time::Duration;

use luge::instrument_sled;

#[instrument_sled]
fn step() {}

#[instrument_sled]
fn request() {
    step();
}

/// Stays open until one more line has come.
#[instrument_sled]
fn outer(lines: &mut dyn Iterator<Item = String>) {
    inner(lines);
}

#[instrument_sled]
fn inner(lines: &mut dyn Iterator<Item = String>) {
    println!("done");
    lines.next();
    request();
}

#[instrument_sled]
fn busy(n: u64) -> u64 {
    if n == 0 { 0 } else { n + std::hint::black_box(busy(n - 1)) }
}

#[instrument_sled]
fn stall() {
    std::thread::sleep(Duration::from_millis(30));
}

/// Its polls are quick; only the time between them is not.
#[instrument_sled]
async fn waits() {
    let mut polls = [Poll::Pending, Poll::Ready(())].into_iter();
    std::future::poll_fn(|_| polls.next().unwrap()).await;
}

fn main() {
    if std::env::var("LUGE_OPTIONS").is_err() {
        luge::listen().unwrap();
    }
    println!("done");
    let mut lines = std::io::stdin().lines().map(Result::unwrap);
    while let Some(line) = lines.next() {
        match line.as_str() {
            "nest" => outer(&mut lines),
            "stall" => stall(),
            "await" => {
                let mut future = std::pin::pin!(waits());
                let mut poll = || future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
                assert!(poll().is_pending());
                std::thread::sleep(Duration::from_millis(30));
                assert!(poll().is_ready());
            }
            "reuse" => {
                // The last socket is that of the client.
                let is_socket = |it: &i32| std::fs::read_link(format!("/proc/self/fd/{it}")).is_ok_and(|it| it.to_string_lossy().starts_with("socket:"));
                let own = std::os::fd::IntoRawFd::into_raw_fd(std::fs::File::create("own").unwrap());
                unsafe { libc::dup2(own, (3..64).rfind(is_socket).unwrap()) };
            }
            "ask" => luge::trigger("queue overflow"),
            "busy" => drop(std::thread::spawn(|| while busy(5) == 15 {})),
            count => (0..count.parse().unwrap()).for_each(|_: u32| request()),
        }
        println!("done");
    }
}
