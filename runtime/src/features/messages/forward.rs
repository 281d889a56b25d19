//! Calls the program's logger, but never across a `fork`: the child would find its locks held.

use std::cell::Cell;
use std::fmt::Arguments;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use luge_sys::{process, wait};

/// The thread that forks may hold a lock that the logger waits for.
const FORK_TIMEOUT: Duration = Duration::from_millis(200);

static FORKS: AtomicU32 = AtomicU32::new(0);
/// The thread that is in the logger, if any.
static IN_LOGGER: AtomicU32 = AtomicU32::new(0);

thread_local!(static IS_FORWARDING: Cell<bool> = const { Cell::new(false) });

/// Whether the record in hand came out of the black box, and so must not go in again.
pub fn is_forwarding() -> bool {
    IS_FORWARDING.get()
}

pub fn before_fork() {
    FORKS.fetch_add(1, SeqCst);
    let thread = process::thread_id();
    wait::wait_until(FORK_TIMEOUT, &mut || [0, thread].contains(&IN_LOGGER.load(SeqCst)));
}

pub fn in_parent() {
    let _ = FORKS.fetch_update(SeqCst, SeqCst, |forks| forks.checked_sub(1));
}

pub fn in_child() {
    FORKS.store(0, SeqCst);
    IN_LOGGER.store(0, SeqCst);
}

pub fn forward(channel: &str, level: u8, place: Option<(&str, u32)>, text: Arguments) {
    let level = log::Level::iter().find(|&it| it as u8 == level).unwrap_or(log::Level::Info);
    let (mut record, (file, line)) = (log::Record::builder(), place.unzip());
    let record = record.level(level).target(channel).file(file).line(line).args(text).build();
    wait::wait_until(Duration::MAX, &mut || {
        IN_LOGGER.store(process::thread_id(), SeqCst);
        let is_forking = FORKS.load(SeqCst) != 0;
        if is_forking {
            IN_LOGGER.store(0, SeqCst);
        }
        !is_forking
    });
    IS_FORWARDING.set(true);
    // The panic is reported as any other, and the files' copies go on.
    let _ = catch_unwind(AssertUnwindSafe(|| log::logger().log(&record)));
    IN_LOGGER.store(0, SeqCst);
}
