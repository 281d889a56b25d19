//! Feeds the black box from `log` and `tracing`, and forwards to a logger that has a lock and a thread-local.

use std::cell::RefCell;
use std::sync::Mutex;

use log::LevelFilter::{Debug, Warn};
use luge::{Level, log};
use tracing_subscriber::{filter::LevelFilter, fmt, prelude::*};

luge::channel!(APP);

thread_local!(static LINE: RefCell<String> = RefCell::default());

struct Printer(Mutex<()>);

impl log::Log for Printer {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let _held = self.0.lock();
        LINE.set(format!("{} {} {}", record.level(), record.target(), record.args()));
        LINE.with_borrow(|line| line.ends_with("hush") || { println!("{line}"); true });
    }

    fn flush(&self) {}
}

fn main() {
    luge::Logger::new(Debug).beside(Printer(Mutex::new(())), Warn).install().unwrap();
    let printing = fmt::layer().without_time().with_filter(LevelFilter::ERROR);
    let subscriber = tracing_subscriber::registry().with(luge::TracingLayer::default()).with(printing);
    tracing::subscriber::set_global_default(subscriber).unwrap();
    log::trace!("too fine");
    log::debug!("kept {}", 1);
    log::warn!("printed {}", 2);
    tracing::debug_span!("request", id = 7).in_scope(|| tracing::info!(len = 3, "read {}", "x"));
    APP.forward(Level::Error).unwrap();
    log!(APP, Warn, "not forwarded");
    log!(APP, Error, "forwarded {:03}", 5);
    luge::dump("box.luge").unwrap();

    for _ in 0..if std::env::args().count() > 1 { 100 } else { 0 } {
        (0..5000).for_each(|_| log!(APP, Error, "hush"));
        let mut status = 0;
        unsafe {
            if libc::fork() == 0 {
                libc::alarm(20);
                log::warn!("hush");
                libc::_exit(0);
            }
            libc::wait(&mut status);
        }
        assert_eq!(status, 0);
    }
}
