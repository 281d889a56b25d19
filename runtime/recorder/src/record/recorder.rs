//! Tokens which prove that a thread may change its own state.
#![allow(unsafe_code)]

use core::sync::atomic::Ordering::{Acquire, Relaxed};

use luge_format::block::HEADER_BYTES;
use luge_format::checkpoint::Mishap;

use crate::session::Session;
use crate::shared::{self, SHARED};
use crate::thread::{Thread, attach};

/// The calling thread's state, while the thread is busy and part of a session.
#[derive(Clone, Copy)]
pub(super) struct Recorder<'a>(&'a Thread);

impl core::ops::Deref for Recorder<'_> {
    type Target = Thread;

    #[inline(always)]
    fn deref(&self) -> &Thread {
        self.0
    }
}

/// The calling thread's state, while the thread is busy. The thread may have yet to catch up with the epoch.
#[derive(Clone, Copy)]
pub(crate) struct Busy<'a>(&'a Thread);

impl<'a> Busy<'a> {
    /// # Safety
    /// `thread` is the caller's own, and stays busy for `'a`.
    #[inline(always)]
    pub unsafe fn assume(thread: &'a Thread) -> Self {
        Self(thread)
    }

    pub(super) fn thread(self) -> &'a Thread {
        self.0
    }

    /// The thread's recorder, if there is a session.
    #[inline(always)]
    pub(super) fn recorder(self) -> Option<Recorder<'a>> {
        if self.0.is_scratch.load(Relaxed) {
            return None;
        }
        let is_current = self.0.epoch.get() == SHARED.epoch.load(Acquire);
        (is_current || self.catch_up()).then_some(Recorder(self.0))
    }

    /// Makes the active session the thread's, if there is one. The thread must have been registered.
    pub(super) fn adopt_session(self) -> Option<Recorder<'a>> {
        let active = SHARED.active.load(Acquire);
        (!active.is_null()).then(|| {
            self.0.session.store(active, Relaxed);
            Recorder(self.0)
        })
    }
}

impl<'a> Recorder<'a> {
    /// Runs `record` if the calling thread can record now.
    #[inline(always)]
    pub fn with(record: impl FnOnce(Recorder)) {
        if !shared::notice_fork() {
            return;
        }
        let Some(thread) = attach::current_or_new() else { return };
        if !thread.handshake.enter() {
            return thread.totals().count_mishap(Mishap::Reentered, 1);
        }
        if let Some(recorder) = Busy(thread).recorder() {
            record(recorder);
        }
        thread.handshake.leave();
    }

    #[inline(always)]
    pub fn session(self) -> &'a Session {
        // SAFETY: the session was active after this thread became busy. Stopping bumps the epoch,
        // passes a barrier, and frees the session only once it has seen each thread not busy.
        unsafe { &*self.0.session.load(Relaxed) }
    }

    pub fn count(self, mishap: Mishap, amount: u64) {
        self.totals().count_mishap(mishap, amount);
    }

    /// Passes the bytes of the thread's block to `use_block`, which must not record.
    pub fn with_block_bytes<T>(self, use_block: impl FnOnce(&[u8]) -> T) -> T {
        let words = self.block.payload_words().min(self.block.payload.len());
        let start = (&raw const self.block).cast();
        // SAFETY: the header, commit word and payload lie in a row. Only this thread writes them, and it
        // is busy, so not even a signal handler can.
        use_block(unsafe { core::slice::from_raw_parts(start, HEADER_BYTES + words * 8) })
    }
}
