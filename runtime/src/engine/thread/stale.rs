//! Calls whose function was patched or unpatched while they were open.
//!
//! Such a call may never pass an exit sled, and must not stay on the stack to be taken for the
//! caller of later ones. It is dropped as soon as it is innermost.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use luge_format::Ticks;
use luge_format::function::MAX_IDS;
use luge_format::record::ID_SHIFT;

use super::recorder::Recorder;
use super::{FRAME_BYTES, IDS_IN_USE, Thread};
use crate::engine::arch::cpu;
use crate::engine::session::SHARED;

/// Set in the key of a frame that lies on a stale one. The fast path then takes its exit for
/// another function's, and gives up.
pub(super) const ON_STALE: u32 = 1;

/// For each id, when its sleds last changed during a recording; [`WHILE_OFF`] unless all are on.
static CHANGED_AT: [AtomicU64; MAX_IDS] = [const { AtomicU64::new(0) }; MAX_IDS];
/// A thread may be preempted in a stub for any time, so no entry is trusted after an unpatching.
const WHILE_OFF: Ticks = Ticks(u64::MAX);
/// It is odd during a change.
static CHANGES: AtomicU64 = AtomicU64::new(0);

/// Makes stale every call of `ids` that began before `time`.
fn mark_changed(ids: &[u32], time: Ticks) {
    ids.iter().for_each(|&id| CHANGED_AT[id as usize % MAX_IDS].store(time.0, Relaxed));
    CHANGES.fetch_add(1, SeqCst);
    SHARED.bump_epoch();
}

/// The sleds of `ids` are about to change. They do not all at one instant, so no call of theirs is
/// followed until [`end_change`].
pub fn begin_change(ids: &[u32]) {
    mark_changed(ids, WHILE_OFF);
}

/// Of the functions that were changed, `ids` are on.
pub fn end_change(ids: &[u32]) {
    mark_changed(ids, cpu::now());
}

/// In a forked child, where the thread that was changing sleds is gone.
pub fn end_any_change() {
    if is_changing() {
        end_change(&[]);
    }
}

pub(super) fn is_changing() -> bool {
    CHANGES.load(SeqCst) % 2 == 1
}

/// For a new recording.
pub fn forget_changes() {
    let used = if CHANGES.load(SeqCst) == 0 { 0 } else { IDS_IN_USE.load(Relaxed) };
    CHANGED_AT.iter().take(used).for_each(|time| time.store(0, Relaxed));
}

/// Whether the function was unpatched, or is being switched.
pub fn is_off(key: u32) -> bool {
    CHANGED_AT[(key >> ID_SHIFT) as usize % MAX_IDS].load(Relaxed) == WHILE_OFF.0
}

impl Recorder<'_> {
    pub fn is_stale(self, offset: u64) -> bool {
        let id = (self.key(offset) >> ID_SHIFT) as usize;
        self.frame(offset).start.get() < CHANGED_AT[id % MAX_IDS].load(Relaxed)
    }

    pub fn drop_stale_calls(self) {
        while self.top.get() > 0 && self.is_stale(self.top.get()) {
            self.abandon_innermost();
        }
    }

    /// Catches up with any change of sleds.
    pub fn find_stale_calls(self) {
        let changes = CHANGES.load(SeqCst);
        // Entries without exits may have piled up while the sleds were half changed.
        let is_too_deep = self.too_deep.get() != 0;
        if self.changes.get() == changes || (is_too_deep && !self.is_stale(self.top.get())) {
            return;
        }
        self.too_deep.set(0);
        self.changes.set(changes);
        self.drop_stale_calls();
        for offset in Thread::frames_above(FRAME_BYTES, self.top.get()) {
            if self.is_stale(offset - FRAME_BYTES) {
                // The fast path copies the keys of unwritten frames into records.
                self.store_entries();
                self.frame(offset).key.store(self.key(offset) | ON_STALE, Relaxed);
            }
        }
    }
}
