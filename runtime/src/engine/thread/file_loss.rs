//! What a thread does when its ring file has been [truncated](truncation).
//!
//! Its block and open calls are gone. Its epoch lay beside them, so its next event takes the slow path,
//! whatever the file now holds. Its counts and the number of its block were never in the file.
#![allow(unsafe_code)]

use std::time::Duration;

use luge_format::Sink;
use luge_format::block::MAGIC;

use super::Thread;
use super::recorder::Recorder;
use crate::engine::arch::cpu;
use crate::engine::evidence::truncation;
use crate::engine::os::lock::Lock;
use crate::engine::os::memory::Scratch;

/// Another thread holds a [`SavedTotals`] for two system calls at most.
const PATIENCE: Duration = Duration::from_secs(1);

/// Pairs of an id and its total time, from the moment of a fault. Its holder may replace the thread's pages.
pub(super) type SavedTotals = Lock<Scratch>;

impl Thread {
    /// Whether its block and open calls are in a file that has been lost.
    pub fn has_lost_file(&self) -> bool {
        self.room.get() != 0 && truncation::check()
    }

    /// For the thread's own handler of SIGBUS. An exit that the fault interrupted is about to set its
    /// function's total from a frame that is now zeros.
    pub fn save_totals(&self) {
        let is_at_risk = self.room.get() != 0 && self.handshake.is_busy();
        if let Some(mut saved) = self.saved_totals.try_lock().filter(|_| is_at_risk)
            && saved.written().is_empty()
        {
            for (id, counts) in self.totals.counts() {
                saved.put([u64::from(id), counts.total.0].map(u64::to_le_bytes).as_flattened());
            }
        }
    }

    /// Gives a total that has fallen since it was saved what it had before.
    pub fn restore_totals(&self) {
        if let Some(mut saved) = self.saved_totals.try_lock() {
            self.restore_from(&mut saved);
        }
    }

    fn restore_from(&self, saved: &mut Scratch) {
        let mut saved = std::mem::take(saved);
        for &[id, total] in saved.written().as_chunks::<8>().0.as_chunks().0 {
            let (id, total) = (u64::from_le_bytes(id) as u32, u64::from_le_bytes(total));
            let counter = self.totals.counter(id);
            if counter.total.get() < total {
                counter.total.add(total);
            }
        }
    }

    /// Takes its pages out of the lost file, so that it does not fault: it may have SIGBUS blocked.
    pub fn detach_if_idle(&self) {
        if let Some(_turn) = self.saved_totals.try_lock()
            && self.room.get() != 0
            && !self.handshake.is_busy()
        {
            // SAFETY: the epoch has been bumped, so the thread recovers before it records again, and
            // waits for the lock to do that.
            unsafe { self.wipe_filed_pages() };
        }
    }
}

impl Recorder<'_> {
    /// Starts over with no open calls, if the thread's ring file has been lost.
    pub fn recover_from_file_loss(self) {
        if self.room.get() == 0 {
            return;
        }
        if self.label[0].get() != u64::from_le_bytes(MAGIC) {
            truncation::report_damage();
        }
        if !truncation::is_lost() {
            return;
        }
        let mut saved = self.saved_totals.lock_within(PATIENCE);
        if let Some(saved) = &mut saved {
            self.restore_from(saved);
        }
        truncation::leave_room(self.room.get() as usize - 1);
        // SAFETY: this is the thread.
        unsafe { self.leave_file() };
        drop(saved);
        self.too_deep.set(0);
        self.block.last.set(cpu::now().0);
        self.begin_block();
        self.label_stack();
    }
}
