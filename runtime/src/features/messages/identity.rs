//! What tells this process's black box from all others, and when it was made.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use luge_format::Anchor;
use luge_format::block::Source;
use luge_sys::memory::ForkFlag;
use luge_sys::{clock, process};

/// The black box's id, which is zero until there is a channel. A forked child takes a new one.
static ID: AtomicU64 = AtomicU64::new(0);
static PID: AtomicU32 = AtomicU32::new(0);
/// When the first channel was made.
pub static ORIGIN: OnceLock<Anchor> = OnceLock::new();

/// Whether the pages of the channels and the journal are this process's own. A child has its parent's if it ran
/// no fork handler, or could get no memory. Its messages are then dropped.
pub static OWNS_PAGES: ForkFlag = ForkFlag::cleared();

#[inline(always)]
pub fn owns_pages() -> bool {
    OWNS_PAGES.0.load(Relaxed)
}

/// Whether there is a black box, and its pages are those of another process.
pub fn is_borrowed() -> bool {
    id() != 0 && !owns_pages()
}

pub fn id() -> u64 {
    ID.load(Relaxed)
}

/// The source of the blocks of the `channel` with that number.
pub fn source(channel: u32) -> Source {
    Source { recording: id(), pid: PID.load(Relaxed), thread: channel, tid: 0 }
}

pub fn renew() {
    PID.store(process::id(), Relaxed);
    ID.store(process::unique_id(clock::now().0), Relaxed);
}
