//! Calls the program's logger, but never across a `fork`: the child would find its locks held.

use std::fmt::Arguments;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::Ring;
use crate::engine::os::{self, OwnCode, Pause};
use crate::messages::from_log::IS_FORWARDING;

/// The thread that forks may hold a lock that the logger waits for.
const FORK_PATIENCE: Duration = Duration::from_millis(200);

static FORKS: AtomicU32 = AtomicU32::new(0);
/// The thread that is in the logger, if any.
static IN_LOGGER: AtomicU32 = AtomicU32::new(0);

extern "C" fn before_fork() {
    FORKS.fetch_add(1, SeqCst);
    let (_own, began, mut pause) = (OwnCode::new(), Instant::now(), Pause::new());
    while ![0, os::thread_id()].contains(&IN_LOGGER.load(SeqCst)) && began.elapsed() < FORK_PATIENCE
    {
        pause.wait();
    }
}

extern "C" fn in_parent() {
    let _ = FORKS.fetch_update(SeqCst, SeqCst, |forks| forks.checked_sub(1));
}

extern "C" fn in_child() {
    FORKS.store(0, SeqCst);
    IN_LOGGER.store(0, SeqCst);
}

/// Call it before the first message is to be forwarded.
pub fn prepare() {
    static ONCE: Once = Once::new();
    // SAFETY: the functions take no arguments, and a library with a channel is never unloaded.
    ONCE.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
    });
}

pub fn forward(ring: &Ring, level: u8, place: Option<(&str, u32)>, text: Arguments) {
    let level = log::Level::iter().find(|&it| it as u8 == level).unwrap_or(log::Level::Info);
    let (mut record, (file, line), mut pause) =
        (log::Record::builder(), place.unzip(), Pause::new());
    let record = record.level(level).target(ring.name).file(file).line(line).args(text).build();
    loop {
        IN_LOGGER.store(os::thread_id(), SeqCst);
        if FORKS.load(SeqCst) == 0 {
            break;
        }
        IN_LOGGER.store(0, SeqCst);
        pause.wait();
    }
    IS_FORWARDING.set(true);
    // The panic is reported as any other, and the files' copies go on.
    let _ = catch_unwind(AssertUnwindSafe(|| log::logger().log(&record)));
    IN_LOGGER.store(0, SeqCst);
}
