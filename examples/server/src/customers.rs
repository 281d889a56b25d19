//! `customers [PORT] [SECONDS]` loads the shop, and prints the latencies that they saw.

mod connection;

use std::io;
use std::time::{Duration, Instant};

use crate::connection::{Connection, WORDS};

const CUSTOMERS: usize = 8;
const REQUESTS_PER_ORDER: usize = 8;

fn browse(port: u16, until: Instant) -> io::Result<Vec<Duration>> {
    let (mut connection, mut waits) = (Connection::open(port)?, Vec::new());
    while Instant::now() < until {
        let (number, began) = (waits.len(), Instant::now());
        connection.ask(&match number % REQUESTS_PER_ORDER {
            0 => format!("/order/{}", number % 1000),
            _ => format!("/search/{}", WORDS[number % WORDS.len()]),
        })?;
        connection.answer()?;
        waits.push(began.elapsed());
    }
    Ok(waits)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument =
        |place, default| std::env::args().nth(place).map_or(Ok(default), |it| it.parse());
    let (port, seconds): (u16, u16) = (argument(1, 8080)?, argument(2, 5)?);
    let until = Instant::now() + Duration::from_secs(seconds.into());
    let mut waits = Vec::new();
    for customer in [(); CUSTOMERS].map(|()| std::thread::spawn(move || browse(port, until))) {
        waits.extend(customer.join().map_err(|_| "a customer panicked")??);
    }
    waits.sort();
    let at =
        |per_mille: usize| waits.get(waits.len() * per_mille / 1000).copied().unwrap_or_default();
    println!(
        "{} requests: p50 {:.2?}, p99 {:.2?}, p99.9 {:.2?}",
        waits.len(),
        at(500),
        at(990),
        at(999)
    );
    Ok(())
}
