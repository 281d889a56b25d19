//! A service with something for each screen of the viewer. Request 7 waits for a lock that `audit` holds.
//!
//! With an argument, it listens, and serves when it is given a line.

use std::sync::Arc;
use std::time::{Duration, Instant};

use luge::instrument_sled;
use tokio::sync::Mutex;

luge::channel!(APP, values(queue = "requests"));

const MARKUP: &str = "</script><img src=x onerror=alert(1)>";

fn spin(time: Duration) {
    let began = Instant::now();
    while began.elapsed() < time {}
}

#[instrument_sled(name = "<b>codec</b>::parse", args(text))]
fn parse(text: &str) {
    spin(Duration::from_micros(200));
}

#[instrument_sled]
fn render() {
    spin(Duration::from_micros(600));
}

#[instrument_sled]
fn audit() {
    spin(Duration::from_millis(300));
}

#[instrument_sled(args(id))]
async fn handle(id: u32, ledger: Arc<Mutex<()>>) {
    parse(MARKUP);
    luge::log!(APP, Warn, "request {id} says {MARKUP}");
    APP.queue.set(id % 5);
    let _guard = ledger.lock().await;
    render();
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let prompt = || _ = (println!("ready"), std::io::stdin().read_line(&mut String::new()));
    let is_live = std::env::args().len() > 1;
    if is_live {
        luge::listen().unwrap();
        prompt();
    }
    let ledger = Arc::new(Mutex::new(()));
    for id in 0..20 {
        if id == 7 {
            let guard = ledger.clone().lock_owned().await;
            let auditor = std::thread::Builder::new().name("auditor".into());
            auditor.spawn(move || _ = (audit(), drop(guard))).unwrap();
        }
        tokio::spawn(handle(id, ledger.clone())).await.unwrap();
    }
    if is_live {
        prompt();
    }
}
