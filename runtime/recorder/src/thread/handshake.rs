//! How the collector gets a consistent copy of a thread's state without ever making it wait.
//!
//! The collector [requests](Handshake::request) a capture, bumps the epoch, and makes every thread
//! pass a barrier. From then on a thread that is not busy will [answer](Handshake::answer) before
//! it changes anything. Whoever moves `stage` off `REQUESTED` first has made the capture:
//!
//! ```text
//! IDLE -> REQUESTED -> CAPTURING -> CAPTURED -> IDLE    the thread ran first, and copied itself
//!                   -> COPIED -> IDLE                   the collector copied an idle thread
//! ```

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use super::sync::{AtomicBool, AtomicU8, owner_fence};

const IDLE: u8 = 0;
const REQUESTED: u8 = 1;
const CAPTURING: u8 = 2;
const CAPTURED: u8 = 3;
const COPIED: u8 = 4;

/// One thread's side of the handshake.
#[derive(Default)]
#[repr(C)]
pub struct Handshake {
    /// Whether the thread is inside the recorder.
    pub busy: AtomicBool,
    stage: AtomicU8,
}

/// How far the collector got with one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// No capture is owed.
    Nothing,
    /// The thread is busy. Try again.
    Pending,
    /// What `copy` just made is consistent.
    Copied,
    /// The thread has made its own capture, which stays as it is until the next request.
    Captured,
}

impl Handshake {
    /// Marks the thread as busy, and returns `false` if it already was. The thread must read the epoch only
    /// after this.
    #[inline(always)]
    pub fn enter(&self) -> bool {
        if self.busy.load(Relaxed) {
            return false;
        }
        self.busy.store(true, Relaxed);
        // The collector's barrier makes this a full fence, at no cost here.
        owner_fence(SeqCst);
        true
    }

    /// Marks the thread as no longer busy.
    #[inline(always)]
    pub fn leave(&self) {
        self.busy.store(false, Release);
    }

    /// Answers any request, once the thread has seen a new epoch. Returns whether the thread's present state
    /// has been captured.
    pub fn answer(&self, capture: impl FnOnce()) -> bool {
        let next = |stage| match stage {
            REQUESTED => Some(CAPTURING),
            COPIED => Some(IDLE),
            _ => None,
        };
        let before = self.stage.fetch_update(AcqRel, Acquire, next);
        if before == Ok(REQUESTED) {
            capture();
            self.stage.store(CAPTURED, Release);
        }
        before.is_ok()
    }

    /// Asks for a capture. Unless `afresh`, a capture that is still good or uncollected is enough. Returns
    /// whether anything is to be collected.
    pub fn request(&self, afresh: bool) -> bool {
        let next = |stage| match stage {
            IDLE => Some(REQUESTED),
            CAPTURED | COPIED if afresh => Some(REQUESTED),
            _ => None,
        };
        self.stage.fetch_update(AcqRel, Acquire, next) != Err(COPIED)
    }

    /// Tries to get the capture that was requested before the last barrier.
    pub fn collect(&self, copy: impl FnOnce()) -> Progress {
        match self.stage.load(Acquire) {
            CAPTURED => {
                self.stage.store(IDLE, Release);
                Progress::Captured
            }
            REQUESTED if !self.is_busy() => {
                copy();
                match self.stage.compare_exchange(REQUESTED, COPIED, AcqRel, Acquire) {
                    Ok(_) => Progress::Copied,
                    Err(_) => Progress::Pending,
                }
            }
            REQUESTED | CAPTURING => Progress::Pending,
            _ => Progress::Nothing,
        }
    }

    /// Whether the thread is inside the recorder.
    pub fn is_busy(&self) -> bool {
        self.busy.load(Acquire)
    }

    /// Forgets any request. Call this only while no collector is at work.
    pub fn reset(&self) {
        self.stage.store(IDLE, Release);
    }
}
