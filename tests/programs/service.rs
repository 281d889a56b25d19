//! Runs until its input closes. For each line, it makes that many requests and says "done".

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

fn main() {
    if std::env::var("LUGE_OPTIONS").is_err() {
        luge::listen().unwrap();
    }
    println!("done");
    let mut lines = std::io::stdin().lines().map(Result::unwrap);
    while let Some(line) = lines.next() {
        match line.as_str() {
            "nest" => outer(&mut lines),
            "busy" => drop(std::thread::spawn(|| while busy(5) == 15 {})),
            count => (0..count.parse().unwrap()).for_each(|_: u32| request()),
        }
        println!("done");
    }
}
