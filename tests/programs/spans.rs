//! A service that has only `tracing`'s spans, and the layer. The argument is a case.

use std::time::Duration;

use tracing::field::Empty;
use tracing::{Instrument, Span, info_span, instrument};
use tracing_subscriber::prelude::*;

const SLOW: Duration = Duration::from_millis(200);

#[instrument(fields(http.status = Empty))]
async fn get(id: u32, path: &str) {
    tokio::time::sleep(if id == 3 { SLOW } else { Duration::from_millis(1) }).await;
    parse(-1, &[path.len()]);
    Span::current().record("http.status", 200 + id);
}

#[instrument]
fn parse(offset: i64, lens: &[usize]) {}

#[luge::instrument_sled]
#[instrument]
fn both() {}

#[instrument(name = "renamed")]
#[luge::instrument_sled]
async fn both_async() {
    tokio::task::yield_now().await;
}

/// The child's span keeps this one open long after it has returned.
#[instrument]
async fn parent() -> tokio::task::JoinHandle<()> {
    tokio::spawn(tokio::time::sleep(SLOW).instrument(info_span!("child")))
}

struct Panics;

impl std::fmt::Debug for Panics {
    fn fmt(&self, _: &mut std::fmt::Formatter) -> std::fmt::Result {
        std::panic::resume_unwind(Box::new(()))
    }
}

#[instrument]
fn large(body: &[u8]) {}

struct Cache;
struct Disk;

impl Cache {
    #[instrument]
    fn read() {}
}

impl Disk {
    #[instrument]
    fn read() {}
}

/// Leaves the first of two spans before the second, as guards that are held across an `.await` do.
fn overlapping() {
    let request = |id: u32| info_span!("request", id).entered();
    let first = request(0);
    std::thread::sleep(SLOW);
    let second = request(1);
    drop(first);
    drop(second);
}

fn awkward() {
    let (first, second) = (info_span!("first").entered(), info_span!("second").entered());
    drop((first, second));
    let shared = info_span!("shared");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..10_000).for_each(|_| shared.in_scope(|| shared.in_scope(|| parse(0, &[])))));
        }
    });
    drop(info_span!("never_entered"));
    let poisoned = info_span!("poisoned", field = Empty);
    let records = || poisoned.in_scope(|| _ = poisoned.record("field", tracing::field::debug(Panics)));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(records)).is_err());
}

async fn requests() {
    for id in 0..5 {
        tokio::spawn(get(id, "/items")).await.unwrap();
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let layer = luge::TracingLayer::default().without_messages();
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer)).unwrap();
    match std::env::args().nth(1).unwrap().as_str() {
        "requests" => {
            requests().await;
            both();
            both_async().await;
            parent().await.await.unwrap();
        }
        "awkward" => awkward(),
        "overlapping" => overlapping(),
        "namesakes" => _ = (Cache::read(), Disk::read(), Disk::read()),
        "large" => {
            let body = vec![7; 1 << 20];
            for _ in 0..200 {
                large(&body);
                std::thread::sleep(Duration::from_millis(2));
            }
        }
        "serve" => {
            luge::listen().unwrap();
            requests().await;
            println!("ready");
            loop {
                requests().instrument(info_span!("round")).await;
            }
        }
        other => panic!("no case {other}"),
    }
}
