//! Keeps a `fork` and the patching of code apart. Done together, they would leave the child with writable
//! code, or with a descriptor for its parent's memory.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use luge_sys::{OnlyThread, process, wait};

/// How long a `fork` waits for patching to end. A `fork` in a signal handler that interrupted the patching
/// would wait in vain.
const FORK_TIMEOUT: Duration = Duration::from_millis(200);
/// How long patching waits for a `fork`.
const PATCHING_TIMEOUT: Duration = Duration::from_secs(10);
/// Stands for whoever patches. No thread has this id.
const PATCHING: u32 = u32::MAX;

/// The thread that is forking, or [`PATCHING`], or zero.
static HOLDER: AtomicU32 = AtomicU32::new(0);

fn take(holder: u32, timeout: Duration) -> bool {
    wait::wait_until(timeout, &mut || HOLDER.compare_exchange(0, holder, Acquire, Relaxed).is_ok())
}

fn release(holder: u32) {
    let _ = HOLDER.compare_exchange(holder, 0, Release, Relaxed);
}

/// Holds off any `fork` until it is dropped.
pub struct NoFork {
    /// False if the wait timed out.
    is_held: bool,
}

impl NoFork {
    pub fn wait() -> Self {
        Self { is_held: take(PATCHING, PATCHING_TIMEOUT) }
    }

    /// Takes the guard without waiting; `None` while another thread is forking or patching.
    pub fn try_now() -> Option<Self> {
        take(PATCHING, Duration::ZERO).then(|| Self { is_held: true })
    }
}

impl Drop for NoFork {
    fn drop(&mut self) {
        if self.is_held {
            release(PATCHING);
        }
    }
}

pub fn before_fork() {
    take(process::thread_id(), FORK_TIMEOUT);
}

pub fn in_parent() {
    release(process::thread_id());
}

pub fn in_child(_: OnlyThread) {
    HOLDER.store(0, Relaxed);
}
